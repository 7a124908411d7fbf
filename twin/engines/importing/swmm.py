"""A SWMM model as a plant and a log, from what the engine was measured to do."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from twin.engines.importing import fits
from twin.engines.importing.draft import Draft, Figures, Keys, Log, Notes, Reading, network_digest, timing
from twin.engines.importing.switching import grant_seen_ranges, switch_keys
from twin.engines.importing.swmm_measures import Measures
from twin.engines.importing.swmm_pumps import Pumps
from twin.engines.models import Model
from twin.model.parts import Pump
from twin.series import Floats

NETWORK = ("JUNC", "OUTFALL", "DIVIDER", "CONDUIT", "ORIFICE", "WEIR", "OUTLET", "XSECT", "CURVE")
LONGEST_STEP_S = 60
FLOODING_WIDTH_M = 10.0  # manholes that a tank backs up to flood like a weir this wide
SLOT_M = 0.05  # the height of an orifice that stands for a pipe between two tanks
NAMED_FLOODS = 20  # with more flooding nodes than this, the log has one column for each tank
SLIGHT = 0.01  # of a tank's throughput
UNSOUND_PERCENT = 2.0
CHATTER = 10  # times as many starts as its controls make: its flow flickers because its well is dry
READINGS = [
    Reading(fitted, rated, balanced)
    for balanced in (False, True)
    for rated in (False, True)
    for fitted in (True, False)
]
STEP_FACTORS = (0.5, 0.01, 1.5, 2)  # SWMM's own step varies, and its levels answer half a step late


def _misfit(flows_m3s: Floats, fitted_m3s: Floats, spans_s: Floats) -> float:
    return float(abs(flows_m3s - fitted_m3s) @ spans_s / (abs(flows_m3s) @ spans_s + 1e-12))


def _without_backflow(volumes_m3: Floats) -> Floats:
    """Water that runs back for a moment is taken from what comes next."""
    return np.diff(np.maximum.accumulate(np.append(0, np.cumsum(volumes_m3))))


class _Builder:
    def __init__(self, measures: Measures, reading: Reading) -> None:
        self.measures, self.sewers, self.run = measures, measures.sewers, measures.run
        self.notes, self.doubts = Notes(), list[str]()
        self.names = [node.name for node in self.sewers.nodes]
        self.heights_m = {self.names[tank]: height_m for tank, height_m in measures.heights_m.items()}
        model, rows = measures.model, len(self.run.flows_m3)
        self.log = Log(model.layout.start, measures.row_s, rows, {link.name for link in self.sewers.links})
        self.tables: dict[str, Keys] = defaultdict(dict)
        # In each row, by tank or outfall: what the log brings it, and what its links and flooding bring or take
        self.logged_m3 = dict(zip(measures.boundaries, self.run.gains_m3.T.copy(), strict=True))
        self.moved_m3 = {tank: np.zeros(rows) for tank in self.sewers.tanks}
        self.step_s = min(max(round(reading.step_factor * self._step_s()), 1), LONGEST_STEP_S)
        self.pumps = Pumps(measures, reading.rated_pumps)
        for link in self.sewers.exits:
            self._add_link(link)
        self._add_flooding()
        for tank in self.sewers.tanks:
            self._add_tank(tank, reading)
        self._add_flows()
        grant_seen_ranges(self.tables, self.run.levels_m)

    def _step_s(self) -> float:
        """SWMM's own, unless some small chamber would then fill in a few steps."""
        measures, step_s = self.measures, min(self.measures.model.layout.step_s, LONGEST_STEP_S)
        for link, (_, flows_m3s) in measures.ratings_m3s.items():
            volumes_m3 = measures.volumes_m3[self.sewers.pool[self.sewers.links[link].source]][1]
            step_s = min(step_s, volumes_m3[-1] / max(flows_m3s[-1], 1e-9) / 2)
        return step_s

    def _add_link(self, at: int) -> None:
        sewers, link = self.sewers, self.sewers.links[at]
        source, end = sewers.pool[link.source], sewers.end(link.target)
        moved_m3 = self.run.flows_m3[:, self.measures.link_column[at]]
        keys: Keys = {"from": self.names[source]}
        if end in self.moved_m3 and end != source:
            keys["to"] = self.names[end]
            keys["travel_time_s"] = round(sewers.travel_time_s(at) / self.step_s) * self.step_s
        elif end is not None and end != source:
            keys["outfall"] = self.names[end]
        if end == source:  # it comes back, so the log has it
            self.logged_m3[source] += moved_m3
            self.notes.assume(
                "its water comes back to the same tank as it did in the model's run.", link.name
            )
        if at in self.measures.controls:
            self._add_drive(at, keys)
        elif not self._add_opening(at, keys):
            self.logged_m3[source] -= moved_m3
            if end is not None and end != source:
                self.logged_m3[end] += moved_m3
            return
        self.moved_m3[source] -= moved_m3
        if "to" in keys and end is not None:
            rows = np.arange(len(moved_m3))
            self.moved_m3[end] += np.interp(
                rows - keys["travel_time_s"] / self.log.row_s, rows, moved_m3, left=0
            )

    def _rating(self, at: int) -> Keys:
        measures = self.measures
        samples = measures.levels_m(at), measures.flows_m3s(at) * self.run.step_s, measures.open_s(at)
        return {
            "level_flow_curve": fits.rating(measures.ratings_m3s[at], measures.sill_level_m(at), *samples)
        }

    def _add_drive(self, at: int, keys: Keys) -> None:
        link, control = self.sewers.links[at], self.measures.controls[at]
        keys |= switch_keys(control, self.heights_m, keys["from"], keys.get("to"), self.log.start)
        settings = {keys.get("on_setting", 1.0), *keys.get("schedule", {}).values()}
        if link.kind == "pump":
            keys |= self.pumps.keys(at)
            keys["variable_speed"] = keys.get("variable_speed") or not settings <= {0, 1}
            if keys["outlet_m"] is None and "to" not in keys:
                keys["outlet_m"] = self.sewers.summit_m(at)
        else:
            keys |= self._rating(at) | {"positions": "binary" if link.kind == "conduit" else "continuous"}
            keys |= self._widest(at, keys, settings) if link.kind != "conduit" else {}
        self.tables["pumps" if link.kind == "pump" else "valves"][link.name] = keys
        if not control.plain:
            self.notes.leave_out(
                "control that is neither two levels of its own tank nor a daily schedule.", link.name
            )
            self.doubts.append(f"the rules of {link.name} are more than two levels or a schedule")

    def _widest(self, at: int, keys: Keys, settings: set[float]) -> Keys:
        """The twin has no sewers, so it cannot see a gate flood them. What the model's controls use is granted."""
        most_m3s = max(flow_m3s for _, flow_m3s in keys["level_flow_curve"])
        used = (*settings, *(change.setting for change in self.measures.controls[at].changes))
        widest = max(round(self.sewers.carried_m3s(at) / (most_m3s or 1e-9), 3), *used, 0.001)
        if widest >= 1:
            return {}
        self.notes.assume(
            "opened beyond its widest_setting, it would flood the sewer below.", self.sewers.links[at].name
        )
        return {"widest_setting": widest}

    def _add_opening(self, at: int, keys: Keys) -> bool:
        """False if the tank's level does not work it, so that it belongs in the log."""
        measures, link = self.measures, self.sewers.links[at]
        rating, sill_m, flows_m3s = self._rating(at), measures.sill_level_m(at), measures.flows_m3s(at)
        fitted_m3s = np.interp(measures.levels_m(at), *np.transpose(rating["level_flow_curve"]))
        misfit = _misfit(flows_m3s, fitted_m3s, self.run.step_s)
        if link.source not in measures.tank_column and misfit > 0.3:
            return False
        if "to" in keys and misfit > 0.003 and (drowned := self._drowned_orifice(at, misfit)):
            keys["travel_time_s"] = 0
            self.tables["orifices"][link.name] = keys | drowned | {"invert_m": sill_m}
            return True
        if misfit > 0.3:
            self.doubts.append(f"the flow through {link.name} does not follow the level in {keys['from']}")
        table, sill = ("weirs", "crest_m") if link.kind == "weir" else ("orifices", "invert_m")
        self.tables[table][link.name] = keys | rating | {sill: sill_m}
        return True

    def _drowned_orifice(self, at: int, misfit: float) -> Keys:
        """The orifice that explains its flow with a smaller misfit, since the tank below holds it back. Or nothing."""
        measures, sewers, spans_s = self.measures, self.sewers, self.run.step_s
        upper_m, lower_m = (
            sewers.nodes[tank].floor_m
            + self.run.step_levels_m[:, measures.tank_column[tank]]
            - sewers.sill_m(at)
            for tank in (sewers.pool[sewers.links[at].source], sewers.end(sewers.links[at].target) or 0)
        )
        found: Keys = {}
        for opening_m in (max(float(sewers.survey.depth_m[at]), SLOT_M), SLOT_M):
            area_m2, fitted_m3s = fits.orifice(opening_m, upper_m, lower_m, measures.flows_m3s(at), spans_s)
            if area_m2 > 1e-6 and (own := _misfit(measures.flows_m3s(at), fitted_m3s, spans_s)) < misfit:
                misfit, found = (
                    own,
                    {"sides_m": (area_m2 / opening_m, opening_m), "discharge_coefficient": 1.0},
                )
        return found

    def _near(self, node: int) -> str:
        """The tank at which water that is lost there is counted."""
        end = self.sewers.end(node)
        feeding = (
            self.sewers.pool[self.sewers.links[at].source]
            for at in self.sewers.exits
            if self.sewers.end(self.sewers.links[at].target) == end
        )
        return self.names[
            end if end in self.moved_m3 and end is not None else next(feeding, self.sewers.tanks[0])
        ]

    def _add_flooding(self) -> None:
        """A manhole floods with its tank where that has backed up to its rim. Other flooding goes in the log."""
        sewers, floods_m3 = self.sewers, defaultdict[tuple[str, str], Floats](lambda: np.zeros(self.log.rows))
        for tank, (nodes, _) in sewers.pools.items():
            rims_m = [
                sewers.rim_m(node) for node in nodes if node != tank and not sewers.survey.pond_m2[node]
            ]
            crest_m = max(min(rims_m, default=np.inf) - sewers.nodes[tank].floor_m, 0.0)
            if crest_m < self.heights_m[name := self.names[tank]] - 0.01:
                self.tables["weirs"][f"{name}_flooding"] = {
                    "from": name,
                    "crest_m": crest_m,
                    "width_m": FLOODING_WIDTH_M,
                }
        for node, flooded_m3 in self.run.flooding_m3.items():
            if node in sewers.pool:
                tank = sewers.pool[node]
                levels_m = self.run.levels_m[:, self.measures.tank_column[tank]]
                backed = (
                    np.maximum(levels_m[1:], levels_m[:-1]) + sewers.nodes[tank].floor_m
                    > sewers.rim_m(node) - 0.1
                )
                self.moved_m3[tank] -= (own_m3 := flooded_m3 * (backed | (node == tank)))
                flooded_m3 = flooded_m3 - own_m3
            if flooded_m3.any():
                if node in sewers.reach:
                    self.logged_m3[sewers.reach[node]] -= flooded_m3
                near = self._near(node)
                place = self.names[node] if len(self.run.flooding_m3) <= NAMED_FLOODS else f"near_{near}"
                floods_m3[place, near] += flooded_m3
                self.notes.assume(
                    "it floods as in the model's run, whatever the controller does.", self.names[node]
                )
        for (place, near), flooded_m3 in floods_m3.items():
            self.log.add(
                self.tables["spills"], f"flooding_{place}", flooded_m3 / self.log.row_s, {"at": near}
            )

    def _add_tank(self, tank: int, reading: Reading) -> None:
        node, (grid_m, volumes_m3) = self.sewers.nodes[tank], self.measures.volumes_m3[tank]
        levels_m, height_m = self.run.levels_m[:, self.measures.tank_column[tank]], self.heights_m[node.name]
        conduits = (
            self.sewers.links[at].kind == "conduit"
            for at in self.sewers.leaving[tank] + self.sewers.entering[tank]
        )
        if reading.fitted_storage and self.sewers.dynamic and (any(conduits) or node.kind != "storage"):
            volumes_m3 = fits.storage(
                grid_m, volumes_m3, levels_m, self.logged_m3[tank] + self.moved_m3[tank]
            )
        if reading.balanced_inflow:
            gains_m3 = np.diff(np.interp(levels_m, grid_m, volumes_m3)) - self.moved_m3[tank]
            lost_m3 = np.maximum(-self.logged_m3[tank], 0)
            self.logged_m3[tank] = _without_backflow(gains_m3 + lost_m3) - lost_m3
            self.notes.assume(
                "Each inflow is what explains its tank's level and outflows in the model's run."
            )
        curve = fits.thinned(grid_m, volumes_m3)
        curve[-1] = max(curve[-1][0], height_m), curve[-1][1]
        keys: Keys = {"area_m2": volumes_m3[-1] / height_m} if len(curve) == 2 else {"volume_curve": curve}
        keys |= {"height_m": height_m, "floor_m": node.floor_m, "initial_level_m": min(levels_m[0], height_m)}
        self.tables["tanks"][node.name] = keys

    def _add_flows(self) -> None:
        for end, logged_m3 in self.logged_m3.items():
            name, row_s = self.names[end], self.log.row_s
            lost_m3 = np.maximum(-logged_m3, 0)
            if end in self.moved_m3 and lost_m3.sum() > SLIGHT * (
                abs(logged_m3).sum() + abs(self.moved_m3[end]).sum()
            ):
                keys = {"from": name} | self.log.usual_day(lost_m3 / row_s)
                self.log.add(self.tables["demands"], f"out_of_{name}", lost_m3 / row_s, keys)
                self.notes.assume(
                    "water leaves its sewers as in the model's run, whatever the controller does.", name
                )
                logged_m3 = logged_m3 + lost_m3
            flow_m3s = _without_backflow(logged_m3) / row_s
            if end in self.moved_m3 and flow_m3s.any():
                self.log.add(
                    self.tables["inflows"],
                    f"into_{name}",
                    flow_m3s,
                    {"to": name} | self.log.usual_day(flow_m3s),
                )
            elif flow_m3s.any():
                self.log.add(
                    self.tables["spills"],
                    f"straight_to_{name}",
                    flow_m3s,
                    {"at": self._near(end), "outfall": name},
                )

    def _pump_figures(self, at: int) -> Figures:
        own = self.run.totals["pumps"][name := self.sewers.links[at].name]
        cost = own["energy_kwh"] / Pump.model_fields["efficiency"].default
        starts, switched = own["starts"], self.run.starts[self.measures.link_column[at]]
        if starts > CHATTER * max(switched, 1):
            self.notes.assume(
                "its flow chatters in SWMM, so only the starts that its controls make are counted.", name
            )
            starts = switched
        return Figures(own["pumped_m3"], 0.0, starts, cost)

    def draft(self) -> Draft:
        model, sewers, notes = self.measures.model, self.sewers, self.notes
        notes.assume("SWMM has no efficiencies, so each pump has 0.75. Set efficiency.")
        notes.assume("SWMM has no tariff, so a kWh costs 1, and cost equals energy. Set [tariff].")
        notes.assume(
            "SWMM has no time zone, so its clock is taken as UTC. Set timezone before you use real logs."
        )
        ours = set(sewers.drives)
        if others := [
            link.name for at, link in enumerate(sewers.links) if link.kind == "pump" and at not in ours
        ]:
            notes.leave_out(
                "a pump that draws from an outfall. Its water is in the log, and its energy nowhere.", *others
            )
        if abs(error := self.run.totals["continuity_error_percent"]) > UNSOUND_PERCENT:
            self.doubts.insert(0, f"SWMM's own continuity error is {error:.1f}%")
        keys = {
            "model": {"network": network_digest(model, NETWORK)},
            "outfalls": {
                self.names[at]: "brook" if at in self.measures.brooks else "works" for at in sewers.outfalls
            },
            "mains": self.pumps.mains,
            "tariff": {"price_per_kwh": 1.0},
        }
        pumps = {sewers.links[at].name: self._pump_figures(at) for at in self.measures.pumps}
        pumped_m3, _, starts, cost = np.sum([Figures(0, 0, 0, 0), *pumps.values()], axis=0).tolist()
        spilled_m3 = self.run.brooks_m3 + sum(float(each.sum()) for each in self.run.flooding_m3.values())
        engine = Figures(pumped_m3, spilled_m3, round(starts), cost)
        return Draft(
            keys | timing(self.step_s) | self.tables, self.log, notes, engine, pumps, tuple(self.doubts)
        )


def _draft(measures: Measures, reading: Reading) -> Draft:
    return _Builder(measures, reading).draft()


def drafter(model: Model) -> Callable[[Reading], Draft]:
    """Run the engine. What is returned reads that run in any of the READINGS."""
    return partial(_draft, Measures(model))
