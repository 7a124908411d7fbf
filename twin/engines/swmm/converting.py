"""A whole model as a plant, a log of its inflows, and a list of all that differs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from twin.engines.swmm import storage
from twin.engines.swmm.inflows import Inflows
from twin.engines.swmm.links import Links
from twin.engines.swmm.model import LINKS, NODES, Keys, Model, Note, hours
from twin.engines.swmm.sewers import Sewers
from twin.errors import InputError
from twin.files import Model as Checked
from twin.files import first_fault
from twin.model.parts import Tank
from twin.model.plant import Plant
from twin.series import Floats

LONGEST_STEP_S = 60
CONTROL_INTERVAL_S = 300
READ = {*NODES, *LINKS, "OPTIONS", "XSECTIONS", "LOSSES", "CURVES", "PATTERNS", "CONTROLS", "TIMESERIES"}
READ |= {"INFLOWS", "DWF"}
# What each section brings, and which word of its lines names the node that it brings it to.
RAIN = {"SUBCATCHMENTS": ("runoff", 2), "RDII": ("infiltration", 0), "GROUNDWATER": ("groundwater", 2)}


@dataclass(frozen=True, eq=False)
class Conversion:
    plant: Plant
    log: pl.DataFrame | None  # None if no inflow reaches a tank
    notes: list[Note]


def _tidy(value: Any) -> Any:
    """Seven digits are more than any drawing has, and spare the reader 1.5240000000000002."""
    if isinstance(value, dict):
        return {key: _tidy(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return [_tidy(inner) for inner in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _checked(model: Model, table: type[Checked], keys: Keys, subject: str = "") -> Checked:
    try:
        return table.model_validate(_tidy(keys))
    except ValidationError as error:
        raise InputError(f"{model.path} gives no sound plant: {subject}{first_fault(error)}") from None


def _tanks(model: Model, sewers: Sewers) -> dict[str, Tank]:
    if not sewers.tanks:
        raise InputError(f"{model.path} has no storage unit, pump, orifice or weir, so no tank to model.")
    tanks = {}
    for name, node in sewers.tanks.items():
        with model.reading(f"node {model.spelt(name)}"):
            tanks[name] = _checked(model, Tank, storage.tank(sewers, node), f"{model.spelt(name)}: ")
    return tanks


def _flow_name(model: Model, prefix: str, tank: str) -> str:
    name = f"{prefix}_{model.spelt(tank)}"
    while name.upper() in model.links:
        name += "_"
    return name


def _flows(model: Model, inflows: Inflows, flows_m3s: dict[str, Floats]) -> tuple[Keys, dict[str, Floats]]:
    """The plant file's tables and the log's columns. A negative inflow is a demand."""
    tables: Keys = {"inflows": {}, "demands": {}}
    columns = {}
    for tank, flow_m3s in flows_m3s.items():
        for table, end, sign, prefix in (("inflows", "to", 1, "into"), ("demands", "from", -1, "out_of")):
            part_m3s = np.maximum(sign * flow_m3s, 0).round(9) + 0.0  # adding clears the sign of a zero
            if mean_m3s := float(part_m3s.mean()):
                name = _flow_name(model, prefix, tank)
                columns[header := f"{name} (m3/s)"] = part_m3s
                pattern = inflows.daily_pattern(tank, mean_m3s) if sign > 0 else {}
                tables[table][name] = {
                    end: model.spelt(tank),
                    "flow_m3s": mean_m3s,
                    "column": header,
                } | pattern
    return tables, columns


def _rain_inflows(model: Model, sewers: Sewers) -> Keys:
    """An inflow of nothing at each tank that rain reaches, for a log to feed."""
    inflows = {}
    for section, (water, place) in RAIN.items():
        for _, words in model.lines[section]:
            model.leave_out(
                f"{water}, from [{section}]. Export what reaches each tank from SWMM, and replay that "
                "with --column rain_TANK=HEADER.",
                words[0],
            )
            for node in model.nodes.keys() & words[place : place + 1]:
                if tank := sewers.route(node).tank:
                    inflows[_flow_name(model, "rain", tank)] = {"to": model.spelt(tank)}
    return inflows


def _timing(model: Model) -> Keys:
    with model.reading("ROUTING_STEP"):
        written = model.options.get("ROUTING_STEP", "20")
        routing_s = 3600 * hours(written) if ":" in written else float(written)
        step_s = min(max(round(routing_s), 1), LONGEST_STEP_S)
    if abs(step_s - routing_s) > 1e-6:
        model.assume(f"The step is {step_s} s, where SWMM's is {routing_s:g} s.")
    return {"step_s": step_s, "control_interval_s": step_s * round(CONTROL_INTERVAL_S / step_s)}


def _note_the_rest(model: Model, sewers: Sewers) -> None:
    for section, lines in list(model.lines.items()):
        if lines and section not in READ and section not in RAIN:
            model.leave_out("sections that are not read.", f"[{section}]")
    if passing := [name for name in sewers.pipes if model.links[name].from_node not in sewers.tanks]:
        model.assume("these conduits only carry water on: they store none and never flood.", *passing)
    for name, node in model.nodes.items():
        if isinstance(getattr(node, "route_to", None), str):
            model.leave_out("an outfall's flow on to a subcatchment.", name)
    model.assume("SWMM has no efficiencies, so each pump has 0.75. Set efficiency.")
    model.assume("SWMM has no tariff, so a kWh costs 1, and cost equals energy. Set [tariff].")
    model.assume(
        "SWMM has no time zone, so its clock is taken as UTC. Set timezone before you use real logs."
    )


def convert(path: Path) -> Conversion:
    model = Model(path)
    with model.reading("its nodes, links or inflows"):
        return _convert(model)


def _convert(model: Model) -> Conversion:
    sewers = Sewers(model)
    tanks, inflows = _tanks(model, sewers), Inflows(sewers)
    times, flows_m3s = inflows.log()
    flows, columns = _flows(model, inflows, flows_m3s)
    flows["inflows"] |= _rain_inflows(model, sewers)
    if not columns:
        model.assume("No direct or dry-weather inflow reaches a tank, so there is no log.")
    peak_m3s = sum(float(column.max()) for column in columns.values()) or 1.0
    keys = {
        "name": model.path.stem[:200],
        "tanks": {model.spelt(name): tank for name, tank in tanks.items()},
        "tariff": {"price_per_kwh": 1.0},
    }
    plant = _checked(model, Plant, keys | _timing(model) | flows | Links(sewers, tanks, peak_m3s).tables())
    _note_the_rest(model, sewers)
    return Conversion(plant, pl.DataFrame({"time": times, **columns}) if columns else None, model.notes())
