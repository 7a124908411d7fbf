"""An EPANET model as a plant and a log: its tanks, zones, tariff and controls."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise

import numpy as np

from twin.engines.importing import epanet_runs
from twin.engines.importing.draft import Draft, Figures, Keys, Log, Notes, Reading, network_digest, timing
from twin.engines.importing.epanet_runs import Area, Run
from twin.engines.importing.epanet_zones import ZoneProbes, areas_of
from twin.engines.importing.switching import Change, grant_seen_ranges, switch_keys
from twin.engines.models import Model
from twin.errors import InputError
from twin.series import Floats, Rows
from twin.units import DAY_S, GRAVITY

NETWORK = ("PIPES", "VALVES", "CURVES")
FIRST_DAY = datetime(2024, 1, 1)  # EPANET has no dates
STEP_S = 60
READINGS, STEP_FACTORS = [Reading()], (1 / 6,)
DEAD_SHARE = 1e-5  # of a tank's volume, for the water under its least level, which EPANET never draws


def _tank(model: Model, at: int, shape: epanet_runs.TankShape) -> Keys:
    node = model.layout.nodes[at]
    keys = {"height_m": node.height_m, "floor_m": node.floor_m, "reserve_m": shape.least_m}
    keys["initial_level_m"] = min(shape.initial_m, node.height_m)
    if not (shape.curve or shape.least_m):
        return keys | {"diameter_m": math.sqrt(4 * shape.area_m2 / math.pi)}
    curve = shape.curve or [(0.0, 0.0), (node.height_m, node.height_m * shape.area_m2)]
    inner_m = [level_m for level_m, _ in curve if shape.least_m + 1e-4 < level_m < node.height_m - 1e-4]
    levels_m = [shape.least_m, *inner_m, node.height_m]
    volumes_m3 = np.interp(levels_m, *np.transpose(curve))
    volumes_m3 += (DEAD_SHARE * volumes_m3[-1] if shape.least_m else 0) - volumes_m3[0]
    points = list(zip(levels_m, volumes_m3.tolist(), strict=True))
    return keys | {"volume_curve": [(0.0, 0.0)] * bool(shape.least_m) + points}


class _Builder:
    def __init__(self, model: Model) -> None:
        self.model, self.notes, self.doubts, self.obstacle = model, Notes(), list[str](), ""
        self.nodes, self.links = model.layout.nodes, model.layout.links
        self.start = datetime.combine(FIRST_DAY, model.layout.start.time())
        self.tables: dict[str, Keys] = defaultdict(dict)
        with model.process() as process:
            self.survey = survey = process.call(epanet_runs.survey)
            if not survey.tanks:
                raise InputError(f"{model.path} has no tank, so there is no level to control.")
            self.tanks, self.drives = list(survey.tanks), sorted(survey.controls)
            areas = areas_of(model, survey)
            self.run: Run = process.call(epanet_runs.watch, model.duration_s, self.tanks, self.drives, areas)
            self.spans_s = np.diff(self.run.edges_s)
            self._note_changes()
            row_s = math.gcd(survey.pattern_s, survey.pattern_start_s, round(model.duration_s) // 2, 3600)
            row_s = max(row_s, 60)
            self.log = Log(
                self.start, row_s, math.ceil(model.duration_s / row_s), {link.name for link in self.links}
            )
            self.tables["tanks"] = {
                self.nodes[at].name: _tank(model, at, own) for at, own in survey.tanks.items()
            }
            zones = ZoneProbes(model, process, survey, self.run)
            self.obstacle = zones.obstacle(areas)
            for number, area in enumerate(areas):
                found = zones.sampled(area) if self.obstacle else zones.tabulated(number, area)
                self._add_zone(number, area, zones.usual_m3s(number), *found)
        grant_seen_ranges(self.tables, self.run.levels_m, overshoots=True)

    def _note_changes(self) -> None:
        names = [self.nodes[at].name for at in self.tanks]
        for at, settings in zip(self.drives, self.run.settings.T, strict=True):
            control = self.survey.controls[at]
            control.changes = [
                Change(
                    self.run.edges_s[step],
                    float(settings[step]),
                    dict(zip(names, self.run.levels_m[step].tolist(), strict=True)),
                )
                for step in np.flatnonzero(np.diff(settings, prepend=-1))
            ]
            if (on := settings > 0).any():
                control.mean_setting = float(np.average(settings[on], weights=self.spans_s[on] + 1e-9))

    def _add_zone(
        self, number: int, area: Area, usual_m3s: float, on: Rows, usual: Floats, states: Floats | None
    ) -> None:
        names = [self.nodes[at].name for at in area.tanks]
        shares = np.ones(len(names)) if states is None else np.maximum(-usual[0, : len(names)], 0)
        drawn_m3 = np.append(0, np.cumsum(self.run.demands_m3s[:, number] * self.spans_s))
        edges_s = np.arange(self.log.rows + 1) * self.log.row_s
        demand_m3s = np.diff(np.interp(edges_s, self.run.edges_s, drawn_m3)) / self.log.row_s
        shares = shares / shares.sum() if shares.sum() > 0 else np.eye(len(names))[0]
        demands = [
            self.log.add(
                self.tables["demands"],
                f"out_of_{name}",
                own_m3s,
                {"from": name} | self.log.usual_day(own_m3s),
            )
            for name, own_m3s in zip(names, np.outer(shares, demand_m3s), strict=True)
            if own_m3s.any()
        ]
        for place in range(len(area.drives)):
            self._add_drive(area, place, on[:, place], usual)
        if states is not None:
            self.tables["zones"][f"zone{number + 1}"] = {
                "tanks": names,
                "links": [self.links[at].name for at in area.drives],
                "demands": demands,
                "demand_m3s": usual_m3s or 1.0,
                "hydraulic_step_s": self.model.layout.step_s,
                "states": states.tolist(),
            }

    def _add_drive(self, area: Area, place: int, on: Rows, usual: Floats) -> None:
        """`usual` has the zone's rows in some combinations of its drives, and `on` says in which this one runs."""
        at, count = area.drives[place], len(area.tanks)
        link, control = self.links[at], self.survey.controls[at]
        gains_m3s = usual[on, :count].mean(axis=0) - usual[~on, :count].mean(axis=0)
        tank, fills = self.nodes[area.tanks[int(np.argmax(gains_m3s))]], True
        if control.triggers:
            first = control.triggers[0]
            tank, fills = self.nodes[self.model.node(first.tank) or 0], first.above != (first.setting > 0)
        source, to = (None, tank.name) if fills else (tank.name, None)
        keys: Keys = {"from": source, "to": to}
        keys |= switch_keys(control, {tank.name: tank.height_m}, source, to, self.start)
        if "schedule" in keys:
            keys["schedule"] = {time: float(setting > 0) for time, setting in keys["schedule"].items()}
            least_m = self.survey.tanks[self.model.node(tank.name) or 0].least_m
            # Stand-ins, which must lie in the water that can be drawn.
            for key in ("start_level_m", "stop_level_m"):
                keys[key] += least_m * (1 - keys[key] / tank.height_m)
        column, working = (
            self.drives.index(at),
            usual[on][:, [count + place, count + len(area.drives) + place]],
        )
        seen = np.column_stack((self.run.flows_m3s[:, column], self.run.powers_kw[:, column]))
        weights = self.spans_s * (seen[:, 0] > 1e-5)
        flow_m3s, power_kw = (
            np.average(seen, 0, weights) if weights.any() else working[np.argmax(working[:, 0])]
        )
        keys |= {"flow_m3s": max(float(flow_m3s), 1e-4), "on_setting": 1.0}
        if not control.plain:
            self.notes.leave_out(
                "control that is neither two levels of one tank nor a daily schedule.", link.name
            )
            self.doubts.append(f"the controls of {link.name} are more than two levels or a schedule")
        if at not in self.survey.pumps:
            self.tables["valves"][link.name] = keys | {"positions": "binary"}
            return
        energy = self.survey.pumps[at]
        curve = [(flow, min(max(share, 0.01), 1.0)) for flow, share in energy.curve]
        efficiency = float(np.interp(flow_m3s, *np.transpose(curve))) if curve else energy.efficiency
        head_m = max(float(power_kw), 0.0) * efficiency / GRAVITY / keys["flow_m3s"]
        surface_m = tank.floor_m + tank.height_m / 2
        keys |= {"source_m": surface_m - head_m} if fills else {"outlet_m": surface_m + head_m}
        self.tables["pumps"][link.name] = keys | {
            "efficiency": efficiency,
            "efficiency_curve": (curve[1:] and curve) or None,
        }
        if abs(control.mean_setting - 1) > 0.01:
            self.notes.assume(
                "on the twin it runs at the mean of the speeds that the model gives it.", link.name
            )

    def _prices(self, pump: int, times_s: Floats) -> Floats:
        survey = self.survey
        if not any(any(own.prices) for own in survey.pumps.values()):
            return np.ones(len(times_s))
        steps = (times_s + survey.pattern_start_s) // survey.pattern_s
        return np.take(survey.pumps[pump].prices, steps.astype(int), mode="wrap")

    def _tariff(self) -> Keys:
        """The first day's prices. Where pumps pay differently, their mean by energy."""
        pumps, minutes = self.survey.pumps, np.arange(DAY_S // 60)
        if not any(any(own.prices) for own in pumps.values()):
            self.notes.assume(
                "The model has no price, so a kWh costs 1, and cost equals energy. Set [tariff]."
            )
            return {"price_per_kwh": 1.0}
        times_s = (minutes - self.start.hour * 60 - self.start.minute) % len(minutes) * np.float64(60)
        own = np.array([self._prices(at, times_s) for at in pumps])
        prices = np.average(
            own, 0, [self.spans_s @ self.run.powers_kw[:, self.drives.index(at)] + 1e-9 for at in pumps]
        )
        if np.ptp(own, axis=0).any():
            self.notes.assume("Its pumps pay different prices. The tariff is their mean, weighted by energy.")
            self.doubts.append("its pumps pay different prices")
        edges = [0, *np.flatnonzero(abs(np.diff(prices)) > 1e-12) + 1, len(minutes)]
        bands = [
            {
                "from": "{:02}:{:02}".format(*divmod(start, 60)),
                "to": "{:02}:{:02}".format(*divmod(end, 60)),
                "price_per_kwh": prices[start],
            }
            for start, end in pairwise(edges)
        ]
        charge = {"price_per_kw": self.survey.demand_charge} if self.survey.demand_charge > 0 else None
        if charge:
            self.notes.assume("The demand charge is taken to be for a month.")
        return ({"bands": bands} if bands[1:] else {"price_per_kwh": prices[0]}) | {"demand_charge": charge}

    def _pump_figures(self, at: int) -> Figures:
        own, powers_kw = (
            self.run.totals["pumps"][self.links[at].name],
            self.run.powers_kw[:, self.drives.index(at)],
        )
        cost = (powers_kw * self._prices(at, self.run.edges_s[:-1])) @ self.spans_s / 3600
        return Figures(own["pumped_m3"], 0.0, own["starts"], float(cost))

    def draft(self, reading: Reading) -> Draft:
        self.notes.assume(f"EPANET has no dates, so the run begins on {self.start:%Y-%m-%d at %H:%M} UTC.")
        keys = {"model": {"network": network_digest(self.model, NETWORK)}, "tariff": self._tariff()}
        pumps = {self.links[at].name: self._pump_figures(at) for at in self.survey.pumps}
        pumped_m3, _, starts, cost = np.sum([Figures(0, 0, 0, 0), *pumps.values()], axis=0).tolist()
        engine = Figures(pumped_m3, self.run.spilled_m3, round(starts), cost)
        doubts = [
            *dict.fromkeys(self.doubts),
            *(f"EPANET warns: {own}" for own in self.run.totals["warnings"]),
        ]
        return Draft(
            keys | timing(round(STEP_S * reading.step_factor)) | self.tables,
            self.log,
            self.notes,
            engine,
            pumps,
            tuple(doubts),
            self.obstacle,
        )


def drafter(model: Model) -> Callable[[Reading], Draft]:
    """Run and probe the engine. What is returned gives the draft at any step."""
    return _Builder(model).draft
