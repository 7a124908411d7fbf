"""Units as headers and users spell them."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Literal

from twin.logs.records import Quantity
from twin.units import FOOT_M, INCH_M, UK_GALLON_M3, US_GALLON_M3

_VOLUMES_M3 = {
    "m3|cbm|cum|kl|cubicmet(?:er|re)s?": 1.0,
    "l|lt|ltr|dm3|lit(?:er|re)s?": 1e-3,
    "ml|tcm|megalit(?:er|re)s?": 1e3,
    "ft3|cf|cuft|cubicf(?:ee|oo)t": FOOT_M**3,
    "(?:us)?gal(?:lons?)?": US_GALLON_M3,
    "kgal": 1e3 * US_GALLON_M3,
    "mgal": 1e6 * US_GALLON_M3,
    "(?:imp|uk|i)gal(?:lons?)?": UK_GALLON_M3,
    "af|acre-?f(?:ee)?t|ac-?ft": 43_560 * FOOT_M**3,
}
_PERIODS_S = {
    "s|se[ckg]|seconds?": 1,
    "m|min|minutes?": 60,
    "h|hr|hours?|std|u|t": 3600,
    "d|days?|j|tag": 86_400,
}
_LENGTHS_M = {
    "m|met(?:er|re)s?|mh2o|mwc|mws": 1.0,
    "cm": 0.01,
    "mm": 0.001,
    "ft|feet|foot": FOOT_M,
    "in|inch|inches": INCH_M,
}
_SHORT_FORMS = {
    **{"m3s": "m3/s", "cms": "m3/s", "cumec": "m3/s", "cumecs": "m3/s", "m3h": "m3/h", "cmh": "m3/h"},
    **{"m3hr": "m3/h", "m3ph": "m3/h", "m3d": "m3/d", "cmd": "m3/d", "ls": "l/s", "lps": "l/s"},
    **{"lpm": "l/min", "lph": "l/h", "mld": "ml/d", "tcmd": "ml/d", "cfs": "ft3/s", "ft3s": "ft3/s"},
    **{"cfm": "ft3/min", "gpm": "gal/min", "usgpm": "gal/min", "gph": "gal/h", "gpd": "gal/d"},
    **{"mgd": "mgal/d", "igpm": "igal/min"},
}
_OTHER_UNITS = re.compile(
    r"°?[cf]|deg[cf]|[mk]?[av]|[mk]?wh?|m?bar|k?pa|psi|hz|rpm|ntu|ph|mg/l|(m|mm|ft)/[sh]"
)
_MODIFIER = re.compile(r"(?i)(?<![a-z\d])(x? ?10{2,6}|10\^\d|k|thousand|million|mio\.?|imp(erial)?\.?|uk)$")
EXAMPLES: dict[Quantity, str] = {
    "flow": "m3/s, m3/h, m3/d, l/s, l/min, Ml/d, ft3/s, gpm or mgd, or m3 for a volume in each interval",
    "level": "m, cm, mm, ft or in",
    "state": "%",
    "price": "EUR/kWh or EUR/MWh",
}


@dataclass(frozen=True)
class Unit:
    quantity: Quantity | None  # None for units of other things, such as bar
    factor: float  # to m3/s or m3, m, a fraction, or a price per kWh
    text: str = field(compare=False)
    # A bare volume may be that of each interval or a meter's running total.
    volume: Literal["bare", "interval", "total"] | None = None


def plain(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form."""
    return re.sub(r"[\s\ufeff\0]+", "", unicodedata.normalize("NFKC", text).casefold())


def parse_unit(text: str) -> Unit | None:
    text = text.strip().strip("()[]").strip()
    spelling = re.sub(r"[\^*]", "", plain(re.sub(r"(?i)[ _]per[ _]|_", "/", text)))
    spelling = re.sub(r"[.·]?(s|h|d|min)[-\u2212]1$", r"/\1", spelling)
    spelling = _SHORT_FORMS.get(spelling, spelling)
    amount, _, period = spelling.partition("/")
    if period in ("kwh", "mwh"):
        cents = amount in ("c", "ct", "cent", "cents", "p", "pence", "¢", "øre", "öre", "rp")
        return Unit("price", (0.01 if cents else 1) / (1000 if period == "mwh" else 1), text)
    if spelling in ("%", "pct", "percent"):
        return Unit("state", 0.01, text)
    if length_m := _look_up(_LENGTHS_M, spelling):
        return Unit("level", length_m, text)
    if volume_m3 := _look_up(_VOLUMES_M3, amount.removesuffix("total")):
        if amount.endswith("total") or period == "total":
            return Unit("flow", volume_m3, text, "total")
        if period in ("", "interval"):
            return Unit("flow", volume_m3, text, "interval" if period else "bare")
        count, name = re.findall(r"([1-9]\d{0,5})?(.*)", period)[0]
        period_s = _look_up(_PERIODS_S, name)
        millilitres = amount == "ml" and period_s != 86_400 and not text.startswith("M")
        if period_s and not millilitres:
            return Unit("flow", volume_m3 / (period_s * int(count or 1)), text)
    return Unit(None, 1, text) if _OTHER_UNITS.fullmatch(spelling) else None


def split_header(header: str) -> tuple[str, Unit | None]:
    """`Flow (l/s)`, `Flow, l/s` and `flow_l_s` are each a name and a unit."""
    header = unicodedata.normalize("NFKC", header).strip()[:300]
    for brackets in re.finditer(r"[(\[{]([^()\[\]{}]+)[)\]}]", header):
        if unit := parse_unit(brackets[1].removeprefix("in ")):
            return header[: brackets.start()] + header[brackets.end() :], unit
    name = re.sub(r"(?i)\s*\(.*\)$|[ _](avg|mean)$", "", header)
    for cut in re.finditer(r"^|[\s_,:/-]+", name):
        if _MODIFIER.search(name[: cut.start()]):
            break
        ending = name[cut.end() :]
        # Without brackets, these are more often a word or a pump's letter: "Flow in", "Pump A".
        if (
            plain(ending) in ("in", "l", "af", "cf", "cum", "cmd", "ls", "lt")
            or "/" in name[: cut.end()][-1:]
        ):
            continue
        if (unit := parse_unit(ending)) and (
            len(ending) > 2 or (unit.quantity and cut.end()) or "3" in ending
        ):
            return name[: cut.start()], unit
    return header, None


def _look_up(table: dict[str, float] | dict[str, int], spelling: str) -> float | None:
    return next((size for pattern, size in table.items() if re.fullmatch(pattern, spelling)), None)
