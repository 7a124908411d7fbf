"""A whole model as a plant, a log of its inflows, and a list of all that differs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from twin.errors import InputError
from twin.files import first_fault
from twin.parts import Tank
from twin.plant import Plant
from twin.swmm import openings, pumps, storage
from twin.swmm.inflows import Inflows
from twin.swmm.model import LINKS, NODES, Model, Note, Part, hours
from twin.swmm.rules import Rules, Switch
from twin.swmm.sewers import Route, Sewers, travel_time_s

LONGEST_STEP_S = 60
CONTROL_INTERVAL_S = 300
READ = {*NODES, *LINKS, "OPTIONS", "XSECTIONS", "LOSSES", "CURVES", "PATTERNS", "CONTROLS", "TIMESERIES"}
READ |= {"INFLOWS", "DWF"}
RAIN = {"SUBCATCHMENTS": "runoff", "RDII": "infiltration after rain", "GROUNDWATER": "groundwater"}

Keys = dict[str, Any]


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


class _Converter:
    def __init__(self, model: Model) -> None:
        self.model, self.sewers, self.rules = model, Sewers(model), Rules(model)
        if not self.sewers.tanks:
            raise InputError(f"{model.path} has no storage unit, pump, orifice or weir, so no tank to model.")
        self.tanks: dict[str, Tank] = {}
        for name, node in self.sewers.tanks.items():
            with model.reading(f"node {model.spelt(name)}"):
                self.tanks[name] = self._checked(
                    Tank, storage.tank(self.sewers, node), f"{model.spelt(name)}: "
                )
        self.tables: dict[str, dict[str, Keys]] = {
            table: {} for table in ("inflows", "demands", "pumps", "valves", "orifices", "weirs")
        }
        self.routes: dict[str, Route] = {}

    def _checked(self, table: Any, keys: Keys, subject: str = "") -> Any:
        try:
            return table.model_validate(_tidy(keys))
        except ValidationError as error:
            raise InputError(
                f"{self.model.path} gives no sound plant: {subject}{first_fault(error)}"
            ) from None

    def add_inflows(self) -> pl.DataFrame | None:
        model, inflows = self.model, Inflows(self.sewers)
        times, flows = inflows.log()
        columns = {}
        for tank, flow_m3s in flows.items():
            # A negative inflow draws water off.
            for table, end, sign, word in (("inflows", "to", 1, "into"), ("demands", "from", -1, "out_of")):
                part_m3s = np.maximum(sign * flow_m3s, 0).round(9)
                if mean_m3s := float(part_m3s.mean()):
                    name = f"{word}_{tank}"
                    header = f"{word}_{model.spelt(tank)}"
                    while name.upper() in model.links:
                        name, header = f"{name}_", f"{header}_"
                    columns[f"{header} (m3/s)"] = part_m3s
                    keys = {end: model.spelt(tank), "flow_m3s": mean_m3s, "column": f"{header} (m3/s)"}
                    self.tables[table][header] = keys | (
                        inflows.daily_pattern(tank, mean_m3s) if sign > 0 else {}
                    )
        if not columns:
            model.leave_out(
                "Any inflow: none that can be imported reaches a tank. Add [inflows] to the plant file."
            )
            return None
        self.peak_m3s = float(sum(column.max() for column in columns.values()))
        return pl.DataFrame({"time": times, **columns})

    peak_m3s = 1.0

    def _levels(self, link: Part, switch: Switch) -> Keys:
        tank, model = self.tanks[switch.tank], self.model
        if max(switch.start_m, switch.stop_m) > tank.height_m + 0.001:
            model.assume("a switch level above the top of its tank is lowered to the top.", link.name)
        start_m, stop_m = min(switch.start_m, tank.height_m), min(switch.stop_m, tank.height_m)
        if switch.tank != link.from_node:  # it is their order that says which tank works the link
            start_m = min(start_m, stop_m - 0.001)
        between = min(start_m, stop_m) <= tank.initial_level_m <= max(start_m, stop_m)
        if between and start_m != stop_m and getattr(link, "status", "ON") == "ON":
            model.assume("it begins off, as everything does in the twin.", link.name)
        return {"start_level_m": max(start_m, 0.0), "stop_level_m": stop_m}

    def _pump(self, pump: Part, route: Route) -> Keys:
        model, well = self.model, self.tanks[pump.from_node]
        outlet_m = pumps.outlet_m(self.sewers, pump, route)
        top_m = self.tanks[route.tank].floor_m + self.tanks[route.tank].height_m if route.tank else outlet_m
        if pump.curve_name == "*":
            keys = {"flow_m3s": self.peak_m3s, "variable_speed": True}
            model.assume("an ideal pump is given the model's whole peak inflow. Set its flow_m3s.", pump.name)
        else:
            keys = pumps.delivery(model, pump, well, max(outlet_m, top_m) - well.floor_m)
        switch = self.rules.switch(pump, route.tank) or self.rules.own_switch(pump, well.height_m)
        return (
            keys
            | self._levels(pump, switch)
            | {"outlet_m": outlet_m if route.pipes or not route.tank else None}
        )

    def _opening(self, link: Part, route: Route) -> tuple[str, Keys]:
        model, tank = self.model, self.tanks[link.from_node]
        if link.section == "ORIFICES" and (switch := self.rules.switch(link, route.tank)):
            return "valves", openings.gate(model, link, tank) | self._levels(link, switch)
        if link.section == "WEIRS":
            table, keys = "weirs", openings.weir(model, link, tank)
        elif link.section == "CONDUITS":
            table, keys = "orifices", openings.conduit(model, self.sewers.pipes[link.name], tank)
        elif link.section == "OUTLETS":
            table, keys = "orifices", openings.outlet(model, link, tank)
        else:
            table, keys = "orifices", openings.orifice(model, link)
        sill = "crest_m" if table == "weirs" else "invert_m"
        if keys[sill] > tank.height_m:
            keys[sill] = tank.height_m
            model.assume("it lies above the top of its tank, so nothing passes it.", link.name)
        flap = getattr(model.losses.get(link.name, link), "has_flap_gate", False)
        if flap and link.section != "CONDUITS":
            model.leave_out("the head that a flap gate loses.", link.name)
        self._mind_tailwater(link, route, keys, tank.floor_m + keys[sill])
        return table, keys | {"flap_gate": bool(route.tank) and (flap or not model.dynamic)}

    def _mind_tailwater(self, link: Part, route: Route, keys: Keys, sill_m: float) -> None:
        model = self.model
        if route.tank:
            lower = self.tanks[route.tank]
            if not model.dynamic and lower.floor_m + lower.height_m > sill_m:
                model.assume(
                    "the level downstream holds it back, which the model's routing ignores.", link.name
                )
        elif model.dynamic and (stage_m := self.sewers.stage_m(route.end)) > sill_m:
            if "invert_m" in keys:
                keys["outlet_m"] = stage_m
            model.leave_out(
                "flow back from an outfall that stands above the sill, or a weir that it drowns.", link.name
            )

    def add_link(self, link: Part) -> None:
        model = self.model
        route = self.routes[link.name] = self.sewers.route(link.to_node)
        if route.tank == link.from_node:
            model.leave_out("a link that leads back to its own tank.", link.name)
            return
        table, keys = (
            ("pumps", self._pump(link, route)) if link.section == "PUMPS" else self._opening(link, route)
        )
        pipes = route.pipes[len(pumps.rising_main(route)) if table == "pumps" else 0 :]
        if pipes and link.section == "CONDUITS":
            pipes = (self.sewers.pipes[link.name], *pipes)
        ends = {"from": model.spelt(link.from_node), "to": route.tank and model.spelt(route.tank)}
        self.tables[table][link.name] = (
            ends | keys | {"travel_time_s": travel_time_s(pipes) if route.tank else 0}
        )

    def plant(self) -> Plant:
        model = self.model
        mains = pumps.add_friction(model, self.tables["pumps"], self.routes)
        with model.reading("ROUTING_STEP"):
            written = model.options.get("ROUTING_STEP", "20")
            step_s = min(
                max(round(3600 * hours(written) if ":" in written else float(written)), 1), LONGEST_STEP_S
            )
        tables = {
            table: {model.spelt(name) if name in self.routes else name: keys for name, keys in parts.items()}
            for table, parts in self.tables.items()
        }
        own = {
            "name": model.path.stem[:200],
            "step_s": step_s,
            "control_interval_s": step_s * round(CONTROL_INTERVAL_S / step_s),
            "tanks": {model.spelt(name): tank for name, tank in self.tanks.items()},
            "mains": mains,
            "tariff": {"price_per_kwh": 1.0},
        }
        plant: Plant = self._checked(Plant, own | tables)
        return plant


def _note_the_rest(model: Model, sewers: Sewers) -> None:
    for section, lines in list(model.lines.items()):
        if lines and section in RAIN:
            model.leave_out(
                f"{RAIN[section]}, from [{section}]. Export the total inflow at each tank from SWMM, and replay that.",
                *(words[0] for _, words in lines),
            )
        elif lines and section not in READ:
            model.leave_out("sections that the twin has no use for.", f"[{section}]")
    if passing := [name for name in sewers.pipes if model.links[name].from_node not in sewers.tanks]:
        model.assume(
            "these conduits only carry water on: they store none, limit no flow and never flood.", *passing
        )
    model.assume("SWMM has no efficiencies, so each pump has 0.75. Set efficiency.")
    model.assume("SWMM has no tariff, so a kWh costs 1, and cost equals energy. Set [tariff].")
    model.assume(
        "SWMM has no time zone, so its clock is taken as UTC. Set timezone before you use real logs."
    )


def convert(path: Path) -> Conversion:
    model = Model(path)
    converter = _Converter(model)
    log = converter.add_inflows()
    for name, link in model.links.items():
        if link.from_node in converter.tanks:
            with model.reading(f"link {model.spelt(name)}"):
                converter.add_link(link)
    converter.rules.report_unused()
    plant = converter.plant()
    _note_the_rest(model, converter.sewers)
    return Conversion(plant, log, model.notes())
