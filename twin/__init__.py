"""The plant model, its physics and timeline, inflows, logs, faults and results."""
