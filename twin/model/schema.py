"""The base of every table that users write in TOML."""

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator


def suggest(word: str, known: list[str]) -> str:
    """The remedy for a name that is not among the `known` ones."""
    close = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known[:30]) or 'none'}."


def _other_unit(key: str, known: list[str]) -> str | None:
    """To rename flow_m3h is not enough."""
    for name in known:
        quantity, _, unit = name.rpartition("_")
        if unit in ("m", "m2", "m3s", "s") and quantity == key.rpartition("_")[0]:
            return f"Did you mean {name}? Convert the value to that unit."
    return None


def _known_format(version: int) -> int:
    if version != 1:
        raise ValueError(f"this version of pumptwin reads format 1, not {version}. Upgrade pumptwin.")
    return version


Format = Annotated[int, AfterValidator(_known_format)]


class Table(BaseModel):
    """Frozen, finite, and with a suggestion for each unknown key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known and key not in cls.model_fields:
                    raise ValueError(f"unknown key {key}. {_other_unit(key, known) or suggest(key, known)}")
        return given
