"""From the options of `calibrate` and `shadow --log` to a station's log."""

from collections.abc import Iterable, Mapping

from plc_programs.scaling import UNITS
from plc_programs.tags import Tag, TagMap
from pumptwin.api.export import tags_for
from pumptwin.api.inputs import Columns
from twin.errors import InputError
from twin.estimation.columns import Source, signal_name
from twin.estimation.station_log import StationLog
from twin.estimation.station_reader import read_station
from twin.files import PathLike
from twin.logs import LogOptions
from twin.model.plant import Plant
from twin.model.schema import suggest

# The SI units that each signal may have. All others are states.
_UNITS = {"level": ("m",), "flow": ("m3/s",), "power": ("kW",), "energy": ("kWh",), "current": ("A",)}
_RUNNING_BY_UNIT = {"A": "current", "kW": "power", "m3/s": "flow", "Hz": "applied"}


def _given_headers(column: Columns) -> Mapping[str, str]:
    if isinstance(column, Mapping):
        return column
    texts = [column] if isinstance(column, str) else column or []
    for text in (text for text in texts if "=" not in text):
        raise InputError(f"Say which tank or pump {text!r} belongs to, as in --column NAME={text!r}.")
    return {name.strip(): header.strip() for name, _, header in (text.partition("=") for text in texts)}


def _source(name: str, tag: Tag, header: str) -> Source:
    if not (tag.unit or tag.valid) and (tag.scale, tag.offset) == (1, 0):
        return Source(header)
    units = _UNITS.get(name.rpartition(".")[2], ("", "Hz"))
    if tag.unit and tag.si_unit not in units:
        raise InputError(f"Tag {name} cannot be in {tag.unit}. Give a unit such as {units[0] or '%'}.")
    size = float(UNITS[tag.unit][1])
    return Source(header, tag.si_unit or units[0], tag.scale * size, tag.offset * size, tag.valid_si)


def _tagged(plant: Plant, tags: TagMap) -> dict[str, Source]:
    """A map may also serve a PLC, so tags without a column are left alone."""
    sources = {}
    for name, tag in tags.tags.items():
        signal = signal_name(plant, name)
        if signal and tag.column:
            if signal.endswith(".running") and tag.si_unit in _RUNNING_BY_UNIT:
                signal = signal.removesuffix("running") + _RUNNING_BY_UNIT[tag.si_unit]
            sources[signal] = _source(signal, tag, tag.column)
        elif tag.column and not (tag.point or tag.node or tag.variable):
            known = [f"{tank}.level" for tank in plant.tanks] + [f"{flow}.flow" for flow in plant.flows]
            known += [
                f"{pump}.{word}"
                for pump in plant.actuators
                for word in ("running", "applied", "flow", "power")
            ]
            raise InputError(f"Tag {name} is no signal that a log can give. {suggest(name, known)}")
    return sources


def station_log(
    plant: Plant,
    path: PathLike,
    column: Columns,
    tags: PathLike | TagMap | None,
    level_unit: str,
    options: LogOptions,
    unwanted: Iterable[str],
) -> StationLog:
    """`column` goes before `tags`, and both before the headers' own words. `unwanted` signals are not looked for."""
    given = dict.fromkeys(unwanted, Source(""))
    given |= _tagged(plant, tags_for(plant, tags)) if tags else {}
    given |= {name: Source(header) for name, header in _given_headers(column).items()}
    return read_station(plant, path, given, level_unit, options)
