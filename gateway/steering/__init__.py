"""Control without touching the program: an agent steers a PLC by moving its start and stop levels.

These hold after every single write, so that the agent may die at any moment:

- A level that was moved lies within the operating range.
- Each start level is a safe gap from its stop level. Writes that widen a band go first, and are read back.
- The levels of a duty group keep their order.
- The original levels are on disk.

Inside this package a level is multiplied by its station's sign, which is -1 for pumps that fill a tank. A start
level then always lies above its stop level.
"""
