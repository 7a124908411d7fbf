"""From a file to a station's log."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from twin.durations import seconds
from twin.errors import InputError
from twin.estimation import signals
from twin.estimation.columns import STATES, Source, pumps_of, station_columns, unit_text
from twin.estimation.pump_logs import add_pumps
from twin.estimation.signals import Signal
from twin.estimation.station_log import Meter, StationLog
from twin.logs import Column, Log, LogOptions, log_units, read_log
from twin.logs.hold import logged_on_change
from twin.logs.units import parse_unit, plain
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant

_SPANS = ("%", "pct", "percent", "ma")


def _column(word: str, source: Source, unit: str) -> Column:
    """The reader converts flows and lengths. All else comes as it is written."""
    if source.unit is None and word == "flow":
        return Column(source.header, "flow")
    if source.unit is None and word == "level" and plain(unit) not in _SPANS:
        return Column(source.header, "level", unit)
    if word in ("level", "flow", "energy"):
        return Column(source.header, "number")
    return Column(
        source.header, "state", selector=word == "auto", raw=word not in STATES or source.unit is not None
    )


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
        signal = signal.with_values(np.where((values >= low) & (values <= high), values, np.nan))
        signal = (
            signal.with_values(signal.values.clip(0))
            if name.endswith("flow") and len(signal.values)
            else signal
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
    columns, units = {}, {}
    for name, source in sources.items():
        word = name.rpartition(".")[2]
        spelled = next((h for h in offered if plain(h).startswith(plain(source.header))), source.header)
        spelled = source.header if source.header in offered else spelled
        units[name] = unit_text(spelled, offered.get(spelled)) if source.unit is None else source.unit
        if word == "level" and source.unit is None and plain(units[name]) not in _SPANS:
            is_length = getattr(offered.get(spelled), "quantity", None) == "level" and units[name] != "FT"
            units[name] = units[name] if is_length else level_unit
        columns[name] = _column(word, source, units[name])
    read = read_log(path, columns, options, plant.timezone)
    found = {name: _signal(read, name, source, columns[name]) for name, source in sources.items()}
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
                signal = signals.power_of_energy(
                    signal, options.stamps, (options.max_gap and seconds(options.max_gap)) or None
                )
            quantity, guessed = "flow" if word == "flow" else "power", sources[name].guessed and not owner
            log.meters.append(Meter(quantity, pumps_of(plant, owner), signal, header, guessed))
    add_pumps(plant, log, found, units)
    return log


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
