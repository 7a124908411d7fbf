"""Units as headers and users spell them."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from twin.logs.records import Quantity
from twin.units import FOOT_M, INCH_M, UK_GALLON_M3, US_GALLON_M3

_VOLUMES_M3 = {
    "m3|cbm|cum|mc|kl|cubicmet(?:er|re)s?": 1.0,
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
    r"m|met(?:er|re)s?|mh2o|mwc|mws|m(?:a?od|a\.?m?s\.?l\.?|ahd|\+?nap|(?:ü\.?|\+)?nh?n|ü\.?m\.?|ngf|slm)": 1.0,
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
    r"°?[cf]|deg[cf]|[mk]?[av]|[mk]?wh?|m?bar|k?pa|psi|amps?|hz|rpm|db|ntu|ph|mg/l|(m|mm|ft)/[sh]"
)
_SCALES = {"thousand": 1e3, "million": 1e6, "mio": 1e6, "tsd": 1e3}
_SCALED = re.compile(
    rf"(?i)(?:[x\u00d7*] ?)?(10+|0[.,]0*1|1e-?\d|{'|'.join(_SCALES)})(?!\d)[ .*x\u00d7\u00b7]*(\D.*)"
)
_MULTIPLIER = re.compile(
    r"(?i)(?<![a-z\d])(?:[x\u00d7*\u00f7] ?(?:10+|0[.,]0*1|1e-?\d)|10+ ?[x\u00d7]|1e-?\d|'000s?|thousands?|millions?|"
    r"hundreds?|mio|tsd|imperial)(?![a-z\d])|[ (\[]/ ?10+\b|[(\[](?:1,?000s?|k)[)\]]|\b1,?000+ (?=[a-z])"
    r"|\bk (?=m3|gal)|\b[km](?:gp[mhd]|cfs)\b|(?<=/[hsd])[x*/]10+\b"
    r"|(?:[\u00d7*]|(?<!\S)(?-i:x)(?= ?[\d.,]+[\s)\]]*$)|(?:scale|factor|multiplier)\W*)"
    r" ?(?!1(?:\.0+)?(?![\d.,]))\d[\d.,]*|\b(?:ten|hundred|thousand)ths\b|[(\[][\d.,]+ [)\]]"
)
_ISO_CODES = (
    "eur usd gbp dkk sek nok chf pln czk huf ron bgn aud nzd cad jpy cny krw inr sgd zar brl mxn clp isk"
)
_MORE_CODES = (  # only as part of a unit, since some are also words
    "AED ALL AMD ARS AZN BAM BDT BHD BOB BWP BYN COP CRC DOP DZD EGP ETB FJD GEL GHS GTQ HKD HNL HRK IDR ILS IQD IRR "
    "JMD JOD KES KWD KZT LKR MAD MDL MKD MUR MYR NAD NGN NPR OMR PAB PEN PHP PKR PYG QAR RMB RSD RUB SAR THB TND TRY "
    "TWD TZS UAH UGX UYU UZS VND XAF XOF ZMW"
)
_MINOR_CODES = {"GBp": "GBP", "GBX": "GBP", "USc": "USD", "ZAc": "ZAR"}  # as exchanges write hundredths
_CURRENCIES: dict[str, str | None] = {
    **{code: code.upper() for code in _ISO_CODES.split()},
    **{"€": "EUR", "euro": "EUR", "euros": "EUR", "£": "GBP", "zł": "PLN", "kč": "CZK", "us$": "USD"},
    **dict.fromkeys(
        ["", "$", "a$", "r$", "nz$", "c$", "¥", "kr", "kr.", "fr.", "yen", "dollars", "currency"]
    ),
}
_CENTS = re.compile(r"c(?:ent|t|nt)?s?\.?|p|pence|¢|snt|[øöo]re|rp\.?|rappen|gr|paise")
_MODIFIER = re.compile(r"(?i)(?<![a-z\d])(x? ?10{2,6}|10\^\d|k|thousand|million|mio\.?|imp(erial)?\.?|uk)$")
EXAMPLES: dict[Quantity, str] = {
    "flow": "m3/s, m3/h, m3/d, l/s, l/min, Ml/d, ft3/s, gpm or mgd, or m3 for a volume in each interval",
    "level": "m, cm, mm, ft or in",
    "state": "%",
    "price": "EUR/kWh or EUR/MWh",
}
SCALED_EXAMPLES = {
    "flow": "'1000 m3/d' or '0.1 l/s'",
    "level": "0.1 m",
    "state": "%",
    "price": "EUR/MWh or c/kWh",
}


@dataclass(frozen=True)
class Unit:
    quantity: Quantity | None  # None for units of other things, such as bar
    factor: float  # to m3/s or m3, m, a fraction, or a price per kWh
    text: str = field(compare=False)
    # A bare volume may be that of each interval or a meter's running total.
    volume: Literal["bare", "interval", "total"] | None = None
    currency: str | None = None


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form."""
    return re.sub(r"[\s\ufeff\0]+", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=4096)
def parse_unit(text: str) -> Unit | None:
    text = text.strip().strip("()[]").strip()
    if (scaled := _SCALED.fullmatch(_powers_spelled(text))) and (unit := parse_unit(scaled[2])):
        scale = _SCALES.get(scaled[1].lower()) or float(scaled[1].replace(",", "."))
        return replace(unit, factor=scale * unit.factor, text=text)
    spelling = re.sub(r"[\^*]", "", plain(re.sub(r"(?i)(^|[ _])per[ _]|_", "/", text)))
    spelling = re.sub(r"[.·]?(s|h|d|min)[-\u2212]1$", r"/\1", spelling)
    spelling = _SHORT_FORMS.get(spelling, spelling)
    amount, _, period = spelling.partition("/")
    if period in ("kwh", "mwh"):
        code = text[:3] if len(amount) == 3 else ""
        money: tuple[float, str | None] | None = (1, code) if code in _MORE_CODES.split() else _money(amount)
        money = (0.01, _MINOR_CODES[code]) if code in _MINOR_CODES else money
        kwh = 1000 if period == "mwh" else 1
        return Unit("price", money[0] / kwh, text, currency=money[1]) if money else None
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


def _powers_spelled(text: str) -> str:
    """10^3 and 10³ as 1e3, before Unicode's normal form makes 103 of them."""
    power = r"10(?:\^(-?\d)|(⁻?[²³⁴⁶]))"
    return re.sub(power, lambda it: "1e" + plain(it[1] or it[2]).replace("\u2212", "-"), text).replace(
        "1,000", "1000"
    )


def _money(word: str) -> tuple[float, str | None] | None:
    """The share of a whole unit of money that a word means, and its currency if it tells."""
    if word in _CURRENCIES:
        return 1, _CURRENCIES[word]
    for name, code in _CURRENCIES.items():  # cents, eurocent, c€
        if name in word and _CENTS.fullmatch(word.replace(name, "", 1).strip("-")):
            return 0.01, code
    return None


def unhonoured(header: str, unit: Unit) -> str | None:
    """A word in a header that changes what its numbers mean, and that `unit` leaves out."""
    name = _powers_spelled(split_header(header)[0])
    if parse_unit(header):
        return None
    if multiplier := _MULTIPLIER.search(name):
        return multiplier[0].strip()
    # An amount that is not known, over a period or an energy
    if unknown := re.search(
        r"(?i)(?:^|[(\[\s])([a-z]{1,4}3?/(?:s|h|d|day)|[^\s(\[]+/[\d ]*[kmg]?wh)(?:[)\]]|$)", name
    ):
        return unknown[1]
    for word in re.findall(r"[A-Z]{3}(?![a-z])|[^\W\d_A-Z]{3,}|[A-Z][a-z]{2,}|[€£¢]", name):
        if unit.quantity == "price" and (money := _money(word.lower())):
            per_mwh = "mwh" in unit.text.lower()
            cents_lost = money[0] < 1 and unit.factor * (1000 if per_mwh else 1) > 0.5
            if cents_lost or (money[1] and unit.currency and money[1] != unit.currency):
                return word
    return None


@lru_cache(maxsize=4096)
def split_header(header: str) -> tuple[str, Unit | None]:
    """`Flow (l/s)`, `Flow, l/s` and `flow_l_s` are each a name and a unit."""
    header = unicodedata.normalize("NFKC", _powers_spelled(header)).strip()[:300]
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
            plain(ending) in ("in", "l", "af", "cf", "cum", "cmd", "ls", "lt", "meter")
            or "/" in name[: cut.end()][-1:]
        ):
            continue
        # "FT 100 m3/h" may be a tag and its unit.
        if (
            not _SCALED.match(ending)
            and (unit := parse_unit(ending))
            and (len(ending) > 2 or (unit.quantity and cut.end()) or "3" in ending)
        ):
            return name[: cut.start()], unit
    for word in re.finditer(r"(?<![^\s(\[])[^\s(\[,/]+/[^\s)\],]+", header):  # "Flow l/s mean"
        if (
            (unit := parse_unit(word[0]))
            and unit.quantity
            and not _MODIFIER.search(header[: word.start()].rstrip())
        ):
            return header.replace(word[0], ""), unit
    return header, None


def _look_up(table: dict[str, float] | dict[str, int], spelling: str) -> float | None:
    return next((size for pattern, size in table.items() if re.fullmatch(pattern, spelling)), None)
