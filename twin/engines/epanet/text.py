"""The edits that make a copy of an EPANET model ready to run in a scratch folder."""

from twin.engines.sections import edited


def movable(text: str) -> str:
    """It solves its own hydraulics, and writes no file but its warnings."""
    text = edited(text, "OPTIONS", lambda words: [] if words[0].upper().startswith(("HYDR", "MAP")) else None)
    return edited(text, "REPORT", lambda words: [])
