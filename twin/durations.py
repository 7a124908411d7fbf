"""Durations as users write them."""

import re

from twin.errors import InputError

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "y": 365 * 86_400}
MAX_DURATION_S = 1000 * SECONDS["y"]


def seconds(duration: str | float) -> float:
    """`"90min"`, `"1.5 h"` or a number of seconds."""
    if isinstance(duration, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d{1,2})?|\.\d+)\s*(s|min|h|d|y)\s*", duration.lower())
        if not match:
            raise InputError(
                f"{duration!r} is not a duration. Give a number and s, min, h, d or y, as in 30d."
            )
        duration = float(match[1]) * SECONDS[match[2]]
    if not 0 <= duration <= MAX_DURATION_S:
        raise InputError(f"A duration must lie between 0 and 1000 years, not {duration:g} s.")
    return duration
