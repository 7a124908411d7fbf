"""Cells as numbers: decimal marks, units beside the number, states and quality words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twin.errors import InputError
from twin.logs.records import Quantity
from twin.logs.stamps import spread
from twin.logs.units import Unit, parse_unit
from twin.series import Floats

_BAD = (
    r"bad.*|uncertain.*|questionable|doubtful|suspect|invalid|not good|err|0x[48]\w{7}|missing|"
    r"stale|offline|((comm?s?|communication|device|sensor|signal)[ _]?)?(error|fail).*|"
    r"no ?(data|sample|result|value)|.*no good data.*|i/o timeout|not connect.*|shutdown|"
    r"scan off|pt created|calc failed|intf shut|configure|out of serv.*|(over|under) ?range|schlecht|ungültig|lücke"
)
MISSING = rf"^(|-+|\?+|\*+|nan|n/?a|#n/a|#-1|\(?null\)?|none|nil|eqp|ice|{_BAD})$"
RAISED_IF_BAD = r"questionable|(is_?)?(bad|invalid)|error"  # as a header
_GOOD = r"^(good.*|g|ok|okay|valid|gut|gültig|y|yes|true)$"
# In a column that says good, any other word says that a reading is not, but for these.
_USABLE = (
    r"^[\W\d]*$|estimat|^e$|check|provis|approv|substit|interpol|manual|fair|raw|^normal"
    r"|alarm|warn|^hi|^lo(lo|w|$)"
)
_ON = "on true run running start started open yes active ein an wahr läuft marche marcha aan drift"
_OFF = "off false stop stopped closed no inactive idle aus falsch steht arrêt paro uit stopp"
_STATES = dict.fromkeys(_ON.split(), "1") | dict.fromkeys(_OFF.split(), "0")
# A selector switch is 1 in auto. Elsewhere these words do not say whether a pump runs.
_MODES = {
    **dict.fromkeys(["auto", "automatic", "automatik", "remote"], "1"),
    **dict.fromkeys(["hand", "manual", "local"], "0"),
}
_GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 and 1.234 read both ways
_POINTED = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")  # these read one way only
_LARGEST = 1e15  # beyond this lie loggers' error codes, such as 3.4e38
_OPC_GOOD = 192


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Floats  # NaN where missing or unreadable
    unreadable: NDArray[np.bool_]
    unit: Unit | None = None  # written beside the numbers


def read_numbers(cells: pl.Series, quantity: Quantity, decimal: str, selector: bool = False) -> Numbers:
    unreadable, unit = np.zeros(len(cells), bool), None
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        values = cells.cast(pl.Float64).to_numpy(writable=True)
    else:
        cells = cells.cast(pl.String)
        simple = cells if decimal == "." else cells.str.replace_many([",", "."], [".", ","])
        numbers = simple.cast(pl.Float64, strict=False)
        values = numbers.to_numpy(writable=True)
        rest = (numbers.is_null() & cells.is_not_null()).arg_true()
        if len(rest):
            unit = _unit_beside(cells, quantity)
            words = {} if quantity not in ("state", "number") else _STATES | _MODES if selector else _STATES
            values[rest], unreadable[rest] = _read_untidy(cells.gather(rest), unit, words, decimal)
    unreadable |= np.abs(values) > _LARGEST
    values[unreadable] = np.nan
    return Numbers(values, unreadable, unit)


def _read_untidy(
    texts: pl.Series, unit: Unit | None, words: dict[str, str], decimal: str
) -> tuple[Floats, NDArray[np.bool_]]:
    """The values of cells that are no plain numbers, and which of those cells cannot be read."""
    spellings = texts.unique()
    tidy = spellings.str.normalize("NFKC").str.strip_chars(' \t"\0').str.replace("\u2212", "-")
    if unit:
        tidy = tidy.str.strip_suffix(unit.text).str.strip_chars()
    tidy = tidy.str.to_lowercase()
    # Of two words, the one beside a word for running means stopped.
    used = set(tidy.filter(~tidy.str.contains(MISSING))) if words else set()
    others = {word for word in used if words.get(word) != "1"}
    if (
        len(used) == 2
        and len(others) == 1
        and not others & _MODES.keys()
        and not re.search(r"\d", min(others))
    ):
        words = words | dict.fromkeys(others, "0")
    parsed = _grouped_numbers(tidy.replace(words) if words else tidy, decimal)
    unreadable = spellings.filter(parsed.is_null() & ~tidy.str.contains(MISSING))
    return texts.replace_strict(spellings, parsed).to_numpy(), _among(texts, unreadable)


def _grouped_numbers(texts: pl.Series, decimal: str) -> pl.Series:
    thousands = r"[ '\u2019,]" if decimal == "." else r"[ '\u2019.]"
    pattern = rf"^[-+]?(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{decimal}]\d*)?(e[-+]?\d+)?$"
    numbers = texts.str.replace_all(thousands, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    return pl.select(pl.when(texts.str.contains(pattern)).then(numbers)).to_series()


def _unit_beside(cells: pl.Series, quantity: Quantity) -> Unit | None:
    sample = spread(cells, 200).str.normalize("NFKC")
    endings = Counter(sample.str.extract(r"^\s*[-+]?[\d., ]*\d\s*([\pL%]\S*)\s*$").drop_nulls())
    for ending, count in endings.most_common(1):
        unit = parse_unit(ending)
        if (
            unit
            and (quantity in (unit.quantity, "number", "state"))
            and 2 * count > sample.str.contains(r"\d").sum()
        ):
            return unit
    return None


def plainly_pointed(cells: Sequence[str]) -> bool:
    """Whether some cells of a column prove a decimal point, and need no tidying."""
    return any(map(_POINTED.fullmatch, cells)) and not re.search(r"[^-+.\deE]", "".join(cells))


def decimal_mark(cells: pl.Series, neighbours: Iterable[str], separator: str, given: str | None) -> str:
    """The mark that a column's numbers prove, or else those in the columns beside it."""
    if given is not None:
        return "." if given == "point" else ","
    if cells.dtype != pl.String:
        return "."
    sample = spread(cells.drop_nulls(), 5000).str.strip_chars()
    for texts in (sample, pl.Series(list(neighbours), dtype=pl.String)):
        texts = texts.str.extract(r"^([-+\u2212]?[\d.,\s']*\d)(?:\s*[\pL%]\S*)?$")
        texts = texts.filter(~texts.str.contains(_GROUPED))
        points = texts.str.contains(r"^[^.]*\.\d+$|^[^.]*,\d{3},\d{3}$").sum()
        commas = texts.str.contains(r"^[^,]*,\d+$|^[^,]*\.\d{3}\.\d{3}$").sum()
        if points or commas:
            return "," if commas > points else "."
        if not sample.str.contains(r"\d[.,]\d").any():
            return "," if separator == ";" else "."
    doubtful = sample.filter(sample.str.contains(_GROUPED))
    mark = "," if doubtful.str.contains(",").any() else "."
    # Semicolons separate the cells where the comma is the decimal mark; 987 beside 1,234 speaks against it.
    hundreds = sample.str.contains(r"^\d{3}$").any()
    if (mark == "." and not (separator == ";" and hundreds)) or (separator == ";" and not hundreds):
        return mark
    raise InputError(
        f"{doubtful[0]!r} may have a decimal mark or a thousands separator. "
        "Pass --decimal point or --decimal comma to say which mark the file uses for decimals."
    )


def bad_quality(cells: pl.Series, header: str) -> NDArray[np.bool_]:
    """Rows that a historian marks as not to be trusted, in words or in OPC's codes."""
    cells = cells.cast(pl.String)
    spellings = cells.unique().drop_nulls()
    words = spellings.str.strip_chars().str.to_lowercase()
    codes = words.cast(pl.Float64, strict=False)
    bad = words.str.contains(f"^({_BAD})$") | (codes >= 2**30).fill_null(False)
    if re.fullmatch(RAISED_IF_BAD, header := header.lower()):
        return _among(cells, spellings.filter(bad | words.is_in(["1", "true", "y", "yes"])))
    good = words.str.contains(_GOOD)
    if re.search("valid|good|qual", header) and good.any():
        bad |= ~good & ~words.str.contains(_USABLE)
    elif words.is_in(["good", "valid", "gut", *(["ok"] if header == "status" else [])]).any():
        bad |= ~good & ~words.str.contains(_USABLE) & ~words.is_in([*_STATES, *_MODES])
    if (codes == _OPC_GOOD).any() or ("opc" in header and codes.is_between(_OPC_GOOD, 255).any()):
        bad |= ((codes < _OPC_GOOD) | (codes > 255)).fill_null(False)
    elif re.search("valid|good", header) or (header.endswith("quality") and {0, 100} == set(codes)):
        bad |= (codes == 0).fill_null(False)
    elif header.endswith("quality") and {0} < set(codes) <= {0, 1, 16, 133}:
        # Historians disagree on whether 0 or 1 is good, but most readings are.
        zero_is_good = 2 * _among(cells, spellings.filter(codes == 0)).sum() >= cells.count()
        bad |= codes.is_in([1.0, 16.0] if zero_is_good else [0.0])
    if re.search("valid|good|quality$", header):  # a flag that is false is not raised
        bad |= words == "false"
    return _among(cells, spellings.filter(bad))


def _among(cells: pl.Series, spellings: pl.Series) -> NDArray[np.bool_]:
    return cells.is_in(spellings.implode()).fill_null(False).to_numpy()
