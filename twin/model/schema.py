"""The base of every table that users write in TOML."""

import re
from difflib import SequenceMatcher, get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from twin.model.key_units import in_si

_UNITS = ("m", "m2", "m3", "m3s", "s", "h", "hz", "kw", "kwh")


def suggest(word: str, known: list[str]) -> str:
    """The remedy for a name that is not among the `known` ones."""
    close = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known[:30]) or 'none'}."


def _misspells(word: str, meant: str) -> bool:
    return word == meant or (word[:1] == meant[:1] and SequenceMatcher(None, word, meant).ratio() >= 0.75)


def _key_remedy(key: str, known: list[str]) -> str:
    """Only a key with the same words is offered: max_speed is spelt much like min_speed, and is not it."""
    words = re.findall(r"[^\W_]+", key.lower())
    close = get_close_matches("_".join(words), known, n=len(known) or 1)
    for name in close:
        meant = name.split("_")
        unit = meant[-1:] if meant[-1] in _UNITS else []
        alike = len(words) == len(meant) and all(map(_misspells, words, meant))
        if "".join(words) == "".join(meant) or (alike and unit in ([], words[-1:])):
            return f"Did you mean {name}?"
        if unit and words == meant[:-1]:
            return f"Did you mean {name}? Give the value in that unit."
    return "Remove it, or look up this table's keys in the manual." if close else suggest(key, known)


def _known_format(version: int) -> int:
    if version != 1:
        raise ValueError(f"this version of pumptwin reads format 1, not {version}. Upgrade pumptwin.")
    return version


Format = Annotated[int, AfterValidator(_known_format)]


class Table(BaseModel):
    """Frozen, finite, in SI units, and with a remedy for each unknown key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys() <= cls.model_fields.keys():
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        given = in_si(given, known)
        for key in given:
            if key not in known and key not in cls.model_fields:
                raise ValueError(f"unknown key {key}. {_key_remedy(str(key), known)}")
        return given
