"""Faults in a program or a tag map."""


class ProgramError(ValueError):
    """A program or tag map is wrong. The message names the file, the place and the cause."""


class ScanError(RuntimeError):
    """A running program stopped: a runaway loop, a bad index or a division by zero."""
