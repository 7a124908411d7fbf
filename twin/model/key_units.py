"""Keys in a datasheet's units, such as flow_ls and head_curve_gpm_ft, as the SI keys that they stand for."""

from collections.abc import Collection
from typing import Any

from twin.durations import SECONDS
from twin.logs.units import parse_unit

# The SI units of the two numbers in each point. A curve's own name does not show them.
CURVES = {
    "head_curve": ("m3s", "m"),
    "level_flow_curve": ("m", "m3s"),
    "efficiency_curve": ("m3s", None),
    "volume_curve": ("m", "m3"),
}
_EXAMPLES = {"m3s": "ls", "m": "ft", "m3": "gal"}


def _size(word: str, si: str) -> float | None:
    """How many of the unit `si` make the unit `word`, if they measure the same thing."""
    if si == "s":
        return SECONDS.get(word)
    if si == "kwh":  # of a price
        return {"mwh": 0.001}.get(word)
    if si == "m2":
        side_m = _size(word[:-1], "m") if word.endswith("2") else None
        return side_m and side_m**2
    unit = parse_unit(word)
    kind = {"m3s": ("flow", None), "m3": ("flow", "bare"), "m": ("level", None)}.get(si)
    return unit.factor if unit and (unit.quantity, unit.volume) == kind else None


def _si_units(name: str) -> tuple[str, list[str]]:
    """A key without its unit, and the units of its numbers."""
    if name in CURVES:
        return name, [si for si in CURVES[name] if si]
    quantity, _, si = name.rpartition("_")
    return quantity, [si]


def _meaning(key: str, known: Collection[str]) -> tuple[str, list[float]] | None:
    """The known key that differs only in its units, and their sizes."""
    for name in known:
        quantity, units = _si_units(name)
        if quantity and key.startswith(f"{quantity}_"):
            words = key[len(quantity) + 1 :].split("_", len(units) - 1)
            sizes = [size for word, si in zip(words, units, strict=False) if (size := _size(word, si))]
            if len(sizes) == len(units):
                return name, sizes
    return None


def _times(value: Any, size: float) -> Any:
    """Anything that is no number is left for the key's own check."""
    if isinstance(value, dict):
        return {key: _times(each, size) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_times(each, size) for each in value]
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100:
        return float(f"{value * size:.12g}")  # so that 70 l/s is the same plant as 0.07 m3/s
    return value


def _points(value: Any, sizes: list[float]) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return [
        list(map(_times, point, [*sizes, 1]))
        if isinstance(point, list | tuple) and len(point) == 2
        else point
        for point in value
    ]


def in_si(given: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`given`, with each key that stands for a `known` one converted. Raises ValueError if that is ambiguous."""
    converted: dict[str, Any] = {}
    written: dict[str, str] = {}
    foreign: dict[str, str] = {}  # for an SI unit, a key that is not in it
    for key, value in given.items():
        name = key
        if key not in known and (meaning := _meaning(str(key), known)):
            name, sizes = meaning
            value = _points(value, sizes) if name in CURVES else _times(value, sizes[0])
            foreign |= {si: key for si, size in zip(_si_units(name)[1], sizes, strict=True) if size != 1}
        if name in written:
            raise ValueError(f"{written[name]} and {key} say the same thing. Remove one.")
        converted[name], written[name] = value, key
    for curve in CURVES.keys() & given.keys():
        units = _si_units(curve)[1]
        for si in foreign.keys() & set(units):
            raise ValueError(
                f"beside {foreign[si]}, the units of {curve} are unclear. Put them in its name, as in "
                f"{'_'.join([curve, *units])} or {'_'.join([curve, *(_EXAMPLES[each] for each in units)])}."
            )
    return converted
