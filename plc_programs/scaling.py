"""From the number in a register to an SI value and back, with a single rounding."""

from fractions import Fraction
from math import lcm
from typing import NamedTuple

_FOOT_M = Fraction("0.3048")
_LITRE_M3 = Fraction(1, 1000)
_US_GALLON_M3 = Fraction("0.003785411784")

# Units by their SI unit, with their sizes in it. A fraction has the unit "".
_SIZES: dict[str, dict[str, int | str | Fraction]] = {
    "": {"": 1, "fraction": 1, "%": "0.01"},
    "m": {"m": 1, "cm": "0.01", "mm": "0.001", "ft": _FOOT_M, "in": _FOOT_M / 12},
    "s": {"s": 1, "ms": "0.001", "min": 60, "h": 3600},
    "m3": {"m3": 1, "l": _LITRE_M3},
    "Hz": {"Hz": 1},
    "A": {"A": 1},
    "kW": {"kW": 1, "W": "0.001", "MW": 1000},
    "kWh": {"kWh": 1, "Wh": "0.001", "MWh": 1000},
    "m3/s": {
        "m3/s": 1,
        "m3/min": "1/60",
        "m3/h": "1/3600",
        "m3/d": "1/86400",
        "l/s": _LITRE_M3,
        "l/min": _LITRE_M3 / 60,
        "l/h": _LITRE_M3 / 3600,
        "Ml/d": "1000/86400",
        "cfs": _FOOT_M**3,
        "gpm": _US_GALLON_M3 / 60,
        "mgd": _US_GALLON_M3 * 1_000_000 / 86_400,
    },
}
UNITS = {unit: (si, Fraction(size)) for si, sizes in _SIZES.items() for unit, size in sizes.items()}


class Scaling(NamedTuple):
    """SI value = (raw * gain + bias) / divisor.

    Whole numbers, because 12345 * 0.001 is not 12345 / 1000 in floating point, and a controller must see
    the same level in process and over the wire.
    """

    gain: int
    bias: int
    divisor: int

    def to_si(self, raw: float) -> float:
        return (raw * self.gain + self.bias) / self.divisor

    def to_raw(self, value: float) -> float:
        return (value * self.divisor - self.bias) / self.gain


def scaling(scale: float, offset: float, unit: str) -> Scaling:
    """The scaling for `raw * scale + offset` in `unit`, taking both numbers as the decimals written."""
    size = UNITS[unit][1]
    gain, bias = Fraction(repr(scale)) * size, Fraction(repr(offset)) * size
    divisor = lcm(gain.denominator, bias.denominator)
    return Scaling(int(gain * divisor), int(bias * divisor), divisor)
