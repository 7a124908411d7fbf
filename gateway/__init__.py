"""Modbus and OPC UA links, lock-step and the soft-PLC."""
