"""Modbus TCP, on the framer and messages of pymodbus, which only `wire` imports."""
