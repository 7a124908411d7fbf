"""From a file to a station's log."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from twin.durations import seconds
from twin.errors import InputError
from twin.estimation import signals
from twin.estimation.capacities import without_copies
from twin.estimation.columns import (
    STATES,
    Offered,
    Source,
    is_spare,
    pumps_of,
    spelled,
    station_columns,
    unit_text,
)
from twin.estimation.pump_logs import add_pumps
from twin.estimation.signals import SPANS, Signal
from twin.estimation.station_log import Meter, StationLog
from twin.logs import Column, Log, LogOptions, log_units, read_log
from twin.logs.hold import logged_on_change
from twin.logs.units import parse_unit, plain
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant


def _column(name: str, source: Source, offered: Offered, level_unit: str) -> tuple[Column, str]:
    """What to ask of the reader, and the unit that then remains. It converts only flows and lengths."""
    word, header = name.rpartition(".")[2], spelled(source.header, offered)
    unit = unit_text(header, offered.get(header)) if source.unit is None else source.unit
    if source.unit is None and word == "flow":
        return Column(source.header, "flow"), "m3/s"
    if source.unit is None and word == "level":
        stated = plain(unit) in SPANS or (
            unit != "FT" and getattr(offered.get(header), "quantity", None) == "level"
        )
        unit = unit if stated else level_unit
        if plain(unit) not in SPANS:
            return Column(source.header, "level", unit), unit
    if word in ("level", "flow", "energy"):
        return Column(source.header, "number"), unit
    raw = word not in STATES or source.unit is not None
    return Column(source.header, "state", selector=word == "auto", raw=raw), unit


def _signal(log: Log, name: str, source: Source, column: Column) -> Signal:
    times_ms, values = log.samples[name]
    polled = any(
        np.array_equal(times_ms, log.samples[key][0]) for key in log.samples if key.endswith(".level")
    )
    on_change = column.quantity == "state" and not polled and logged_on_change(times_ms, values)
    signal = Signal(times_ms, values, log.series[name], on_change)
    if source.unit is not None and len(values):
        low, high = source.valid or (-np.inf, np.inf)
        values = values * source.scale + source.offset
        valid = (values >= low) & (values <= high)
        signal = signal.with_values(
            np.where(valid, values.clip(0) if name.endswith("flow") else values, np.nan)
        )
    if not len(signal.values):
        raise InputError(
            f"Column {source.header!r} has no valid value in this period. Check its tag, and --from."
        )
    return signal


def read_station(
    plant: Plant,
    path: str | os.PathLike[str],
    given: Mapping[str, Source],
    level_unit: str,
    options: LogOptions,
) -> StationLog:
    """`given` names columns by part or by signal. The others are found by their headers."""
    offered = log_units(path, options)
    sources, remarks = station_columns(plant, offered, given, bool(options.unit or options.true_unit))
    while True:
        try:
            return _read(plant, path, sources, offered, level_unit, options, list(remarks))
        except InputError as error:
            # A fault in a column that only helps must not cost the whole log.
            named = [name for name, source in sources.items() if repr(source.header) in str(error)]
            if not named or not is_spare(plant, sources, named[0]) or named[0].endswith(tuple(STATES)):
                raise
            remarks.append(f"Column {sources.pop(named[0]).header!r} was not used. {error}")


def _read(
    plant: Plant,
    path: str | os.PathLike[str],
    sources: dict[str, Source],
    offered: Offered,
    level_unit: str,
    options: LogOptions,
    remarks: list[str],
) -> StationLog:
    asked = {name: _column(name, source, offered, level_unit) for name, source in sources.items()}
    read = read_log(path, {name: column for name, (column, _) in asked.items()}, options, plant.timezone)
    found = {name: _signal(read, name, sources[name], column) for name, (column, _) in asked.items()}
    # A unit may also stand beside the numbers, where only the reader sees it.
    units = {
        name: unit or (read.notes[name].unit if sources[name].unit is None else "")
        for name, (_, unit) in asked.items()
    }
    max_gap_s = None if options.max_gap is None else seconds(options.max_gap)
    log = StationLog(read.file, _by_part(read.summary()["columns"]), remarks)
    for name, signal in found.items():
        (owner, _, word), header = name.rpartition("."), read.notes[name].column
        if word == "level":
            levels_m, remark = signals.levels_m(owner, plant.tanks[owner], signal.values, units[name], header)
            log.levels[owner] = signal.with_values(levels_m)
            remarks += filter(None, [remark])
        elif word == "flow" and owner in plant.flows:
            log.flows[owner] = signal
        elif word in STATES:
            log.states[name] = signal
            if sources[name].guessed:
                _check_guess(name, header, signal)
        elif word in ("flow", "power", "energy"):
            if word == "flow":
                _refuse_state_as_flow(plant, owner, signal, read.notes[name].unit)
            else:
                signal = signals.power_kw(signal, units[name], header)
            if word == "energy":
                signal = signals.power_of_energy(signal, options.stamps, max_gap_s)
            quantity, guessed = "flow" if word == "flow" else "power", sources[name].guessed and not owner
            log.meters.append(Meter(quantity, pumps_of(plant, owner), signal, header, guessed))
    add_pumps(plant, log, found, units, {name: source.header for name, source in sources.items()})
    return without_copies(plant, log)


def _by_part(columns: dict[str, Any]) -> dict[str, Any]:
    """The first column of each part goes by the part's own name."""
    named: dict[str, Any] = {}
    for name, notes in columns.items():
        owner, _, word = name.rpartition(".")
        named[name if owner in (*named, "") or word in STATES else owner] = notes
    return named


def _check_guess(name: str, header: str, signal: Signal) -> None:
    """A header alone cannot show that a number has the meaning that was assumed."""
    pump, _, state = name.rpartition(".")
    mean = signal.series.integral() * 1000 / np.diff(signal.series.spans()).sum()
    if (mean > 0.5) != (state in ("auto", "available")):
        raise InputError(
            f"By column {header!r}, {pump} is mostly not in automatic service. If that is so, pass "
            f"--column {name}=HEADER; if not, pass --column {name}= to ignore the column."
        )


def _refuse_state_as_flow(plant: Plant, name: str, signal: Signal, unit_text: str) -> None:
    unit, part = parse_unit(unit_text), plant.actuators.get(name)
    binary = unit and signal.values.any() and np.isin(signal.values, (0, unit.factor)).all()
    if unit and part and binary and not 0.5 < unit.factor / (rated_flow_m3s(plant, part) or 1) < 2:
        raise InputError(f"The column of {name} holds only 0 and 1, like a state. Drop --unit.")
