"""Modbus and OPC UA behind one interface."""
