"""The two ways in which work ends early."""


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """The input was sound, but the run could not finish."""
