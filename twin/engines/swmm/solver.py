"""SWMM, in the child process."""

import ctypes
import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from swmm.toolkit import shared_enum as enums
from swmm.toolkit import solver as swmm

from twin.engines.solver import MODEL_FILE, REPORT_FILE, Job, Layout, Link, Node, Solver, refusal
from twin.engines.swmm.text import STAND_IN, stand_in
from twin.errors import InputError, RunError
from twin.units import FOOT_M, KWH_PER_M3_M, US_GALLON_M3

_FLOW_UNITS_M3S = (FOOT_M**3, US_GALLON_M3 / 60, US_GALLON_M3 * 1e6 / 86_400, 1.0, 1e-3, 1e3 / 86_400)
_NODE, _LINK = enums.ObjectType.NODE, enums.ObjectType.LINK
_DEPTH, _HEAD, _INFLOW = swmm.swmm_NODE_DEPTH, swmm.swmm_NODE_HEAD, swmm.swmm_NODE_INFLOW
_FLOW, _SETTING = swmm.swmm_LINK_FLOW, swmm.swmm_LINK_SETTING

# The toolkit leaves out SWMM's own plain getter and setter, which are also its quickest.
_library = ctypes.PyDLL(str(next(Path(swmm.__file__).parent.glob("*swmm5.*"))))
get, put = _library.swmm_getValue, _library.swmm_setValue
get.restype, put.restype, put.argtypes = (
    ctypes.c_double,
    None,
    [ctypes.c_int, ctypes.c_int, ctypes.c_double],
)


def _closing_report() -> str:
    _library.swmm_end()
    _library.swmm_close()
    report = Path(REPORT_FILE)
    return report.read_text(encoding="utf-8", errors="replace") if report.exists() else ""


@contextmanager
def _reasons(kind: type[Exception], verb: str) -> Iterator[None]:
    """The toolkit raises a bare Exception, and leaves the cause in the report."""
    try:
        yield
    except Exception as error:
        found = re.findall(r"^ *(ERROR \d+(?:.*:\s*\n)?.*)", _closing_report(), re.MULTILINE)
        raise kind(refusal(f"SWMM {verb}", found or [str(error)])) from None


def _share(curve: Sequence[tuple[float, float]], flow_m3s: float) -> float:
    above = bisect(curve, (flow_m3s, 0.0))
    if above in (0, len(curve)):
        return curve[above and -1][1]
    (low, low_share), (high, high_share) = curve[above - 1], curve[above]
    return low_share + (high_share - low_share) * (flow_m3s - low) / (high - low)


class SwmmSolver(Solver):
    """`nodes` and `links` give SWMM's index for each place in the layout."""

    def __init__(self) -> None:
        with _reasons(InputError, "refuses it"):
            swmm.swmm_open(MODEL_FILE, REPORT_FILE, "model.out")
        units = int(get(swmm.swmm_FLOWUNITS, 0))
        self.flow_m3s, self.length_m = _FLOW_UNITS_M3S[units], FOOT_M if units <= swmm.swmm_MGD else 1.0
        self.volume_m3 = self.length_m**3
        names = [
            {index: swmm.project_get_id(kind, index) for index in range(swmm.project_get_count(kind))}
            for kind in (_NODE, _LINK)
        ]
        self.nodes, self.links = (
            [at for at, name in own.items() if not name.startswith(STAND_IN)] for own in names
        )
        self._stand_ins = {name: at for at, name in names[1].items() if name.startswith(STAND_IN)}
        places = {index: place for place, index in enumerate(self.nodes)}
        times = enums.TimeProperty
        start, end = (swmm.simulation_get_datetime(key) for key in (times.START_DATE, times.END_DATE))
        swmm.simulation_set_datetime(times.REPORT_DATE, *start)  # its statistics begin there
        self.layout = Layout(
            swmm.swmm_version_info(),
            [self._node(index, names[0][index]) for index in self.nodes],
            [self._link(index, names[1][index], places) for index in self.links],
            datetime(*start),
            (datetime(*end) - datetime(*start)).total_seconds(),
            get(swmm.swmm_ROUTESTEP, 0),
        )

    def _node(self, index: int, name: str) -> Node:
        floor, height = (
            get(key, index) * self.length_m for key in (swmm.swmm_NODE_ELEV, swmm.swmm_NODE_MAXDEPTH)
        )
        return Node(name, enums.NodeType(int(get(swmm.swmm_NODE_TYPE, index))).name.lower(), floor, height)

    def _link(self, index: int, name: str, places: dict[int, int]) -> Link:
        # SWMM turns round a conduit that runs uphill, but gives its flow as it was drawn.
        ends = [places[end] for end in swmm.link_get_connections(index)][:: swmm.link_get_direction(index)]
        return Link(name, enums.LinkType(int(get(swmm.swmm_LINK_TYPE, index))).name.lower(), *ends)

    def describe(self) -> Layout:
        self.start(Job(self.layout.duration_s))
        found = re.findall(r"^ *(WARNING \d+.*\S)", _closing_report(), re.MULTILINE)
        return replace(self.layout, warnings=found)

    def start(self, job: Job) -> None:
        with _reasons(InputError, "refuses it"):
            swmm.swmm_start(False)
        self.job, nodes, links = job, self.nodes, self.links
        self._tanks, self._drives = [nodes[at] for at in job.tanks], [links[own.link] for own in job.drives]
        self._flows = [(links[at], sign * self.flow_m3s) for at, sign in job.links]
        self._outfalls = [(job.owners[at], nodes[at]) for at in job.overflows]
        self._pumps = [
            (len(job.tanks) + number, nodes[link.source], nodes[link.target], own.efficiency)
            for number, own in enumerate(job.drives)
            if (link := self.layout.links[own.link]).kind == "pump" and own.efficiency
        ]
        self._no_overflow, self._no_work = [0.0] * len(job.tanks), [0.0] * (len(job.links) + len(job.demands))
        self._flows_m3s = self._read_flows()
        self._flooded: dict[int, float] = {}  # by node, in the model's units
        self._lost = 0.0
        ponds = swmm.simulation_get_setting(enums.SimOption.ALLOW_POND)
        area = enums.NodeProperty.POND_AREA
        self._ponding = {
            at for at, index in enumerate(nodes) if ponds and swmm.node_get_parameter(index, area)
        }
        self.levels_m = [get(_DEPTH, index) * self.length_m for index in self._tanks]
        self._wishes = {
            number: get(_SETTING, self._drives[number])
            for number, own in enumerate(job.drives)
            if job.in_control and (own.faulty or own.worn)
        }
        self._forced: Sequence[tuple[float, float]] = ()

    def set(self, settings: Sequence[float], capacities: Sequence[float]) -> None:
        self._forced = list(zip(settings, capacities, strict=True))
        if not self.job.in_control:
            for number, (setting, capacity) in enumerate(self._forced):
                self._move(number, setting * capacity)

    def _move(self, number: int, setting: float) -> None:
        """SWMM's setter keeps the clocks that rules read as TIMEOPEN. Only the toolkit's can shut a conduit."""
        put(_SETTING, self._drives[number], setting)
        swmm.link_set_target_setting(self._drives[number], setting)

    def _relay(self) -> None:
        """Pass on what the model's controls ask of each link that has faults, as far as those allow."""
        for number, wish in self._wishes.items():
            drive, (forced, capacity) = self.job.drives[number], self._forced[number]
            link = self.layout.links[drive.link]
            copy = self._stand_ins.get(stand_in(link.name.upper()))
            if copy is not None and self.time_s:
                wish = get(_SETTING, copy)
            (start, stop), depth = drive.depths, get(_DEPTH, self.nodes[link.source])
            if wish > 0 and depth < stop:
                wish = 0.0
            elif wish == 0 and 0 < start < depth:
                wish = 1.0
            self._wishes[number] = wish
            if copy is not None:
                put(_SETTING, copy, wish)
            setting = forced if forced == forced else wish
            self._move(number, setting * capacity)

    def settings(self) -> list[float]:
        return [
            min(get(_SETTING, index) / (capacity or 1), 1.0)
            for index, (_, capacity) in zip(self._drives, self._forced, strict=True)
        ]

    def solve(self, until_s: float) -> None:
        if self._wishes:
            self._relay()
        try:
            days = swmm.swmm_step()
        except Exception:
            with _reasons(RunError, f"stopped after {self.time_s / 3600:.4g} h"):
                raise
        self.time_s, length_m = days * 86_400 or self.layout.duration_s, self.length_m
        self.solves += 1
        self.levels_m = [get(_DEPTH, index) * length_m for index in self._tanks]
        # SWMM moves its levels by the mean of the flows at both ends of a step.
        before, self._flows_m3s = self._flows_m3s, (flows_m3s := self._read_flows())
        self.rates = rates = [(old + new) / 2 for old, new in zip(before, flows_m3s)] + self._no_work  # noqa: B905
        for at, source, target, efficiency in self._pumps:
            if flow_m3s := flows_m3s[at]:
                head_m = abs(get(_HEAD, target) - get(_HEAD, source)) * length_m
                share = _share(efficiency, flow_m3s) if efficiency[1:] else efficiency[0][1]
                rates[at + len(self._flows)] = flow_m3s * head_m * KWH_PER_M3_M / share

    def _read_flows(self) -> list[float]:
        """Each tank's overflow through outfalls, and each link's flow."""
        flows_m3s = self._no_overflow + [get(_FLOW, index) * factor for index, factor in self._flows]
        for tank, index in self._outfalls:
            if not swmm.node_get_result(index, enums.NodeResult.TOTAL_OUTFLOW):  # else the river flows in
                flows_m3s[tank] += get(_INFLOW, index) * self.flow_m3s
        for tank, number in self.job.counted_twice:
            flows_m3s[tank] -= flows_m3s[len(self._tanks) + number]
        return flows_m3s

    def add_flooding(self, amounts: list[float], last: bool) -> None:
        """Nodes that have flooded before are read first, and the rest only if those do not explain the loss."""
        lost = swmm.system_get_routing_totals().flooding
        if lost != self._lost or last:
            new, self._lost = lost - self._lost, lost
            if self._read_flooding(list(self._flooded), amounts) < 0.999 * new or last:
                self._read_flooding([at for at in range(len(self.nodes)) if at not in self._ponding], amounts)

    def _read_flooding(self, places: list[int], amounts: list[float]) -> float:
        found = 0.0
        for at in places:
            volume = swmm.node_get_stats(self.nodes[at]).volFlooded
            if new := volume - self._flooded.get(at, 0.0):
                self._flooded[at], found = volume, found + new
                amounts[self.job.owners[at]] += new * self.volume_m3
        return found

    def reader(self, quantity: str, place: int) -> Callable[[], float]:
        if quantity == "link_volume_m3":
            volume = partial(swmm.link_get_result, self.links[place], enums.LinkResult.VOLUME)
            return lambda: volume() * self.volume_m3
        key, factor = {
            "level_m": (_DEPTH, self.length_m),
            "head_m": (_HEAD, self.length_m),
            "volume_m3": (swmm.swmm_NODE_VOLUME, self.volume_m3),
            "inflow_m3s": (_INFLOW, self.flow_m3s),
            "lateral_m3s": (swmm.swmm_NODE_LATFLOW, self.flow_m3s),
            "flooding_m3s": (swmm.swmm_NODE_OVERFLOW, self.flow_m3s),
            "flow_m3s": (_FLOW, self.flow_m3s),
            "setting": (_SETTING, 1.0),
        }[quantity]
        index = (self.links if key in (_FLOW, _SETTING) else self.nodes)[place]
        return lambda: get(key, index) * factor

    def totals(self) -> dict[str, Any]:
        routed, m3 = swmm.system_get_routing_totals(), self.volume_m3
        inflow = routed.dwInflow + routed.wwInflow + routed.gwInflow + routed.iiInflow + routed.exInflow
        pumps = {
            link.name: swmm.pump_get_stats(index)
            for link, index in zip(self.layout.links, self.links, strict=True)
            if link.kind == "pump"
        }
        floods = [
            (at, node.name, volume * m3)
            for at, node in enumerate(self.layout.nodes)
            if (volume := swmm.node_get_stats(self.nodes[at]).volFlooded)
        ]
        return {
            "step_s": self.layout.step_s,
            "inflow_m3": inflow * m3,
            "outflow_m3": routed.outflow * m3,
            "continuity_error_percent": routed.pctError,
            "continuity_error_m3": abs(routed.pctError)
            / 100
            * (inflow * m3 + routed.initStorage * FOOT_M**3),
            "flooding_m3": {name: volume for at, name, volume in floods if at not in self._ponding},
            "ponded_m3": {name: volume for at, name, volume in floods if at in self._ponding},
            "pumps": {
                name: {
                    "pumped_m3": own.volume * m3,
                    "energy_kwh": own.energy,
                    "starts": own.startUps,
                    "run_h": own.utilized / 3600,
                }
                for name, own in pumps.items()
            },
        }


def open_solver() -> Solver:
    return SwmmSolver()
