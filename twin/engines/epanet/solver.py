"""EPANET, in the child process."""

import ctypes
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from epanet import toolkit as en

from twin.engines.epanet.controls import ControlledLink, drop_disabled
from twin.engines.epanet.timers import Timers
from twin.engines.solver import MODEL_FILE, REPORT_FILE, Job, Layout, Link, Node, Solver, refusal
from twin.errors import InputError, RunError
from twin.units import DAY_S, FOOT_M, HOUR_S, US_GALLON_M3

_FLOW_UNITS_M3S = {
    en.CFS: FOOT_M**3,
    en.GPM: US_GALLON_M3 / 60,
    en.MGD: US_GALLON_M3 * 1e6 / DAY_S,
    en.IMGD: 4546.09 / DAY_S,
    en.AFD: 43_560 * FOOT_M**3 / DAY_S,
    en.LPS: 1e-3,
    en.LPM: 1e-3 / 60,
    en.MLD: 1e3 / DAY_S,
    en.CMH: 1 / 3600,
    en.CMD: 1 / DAY_S,
    en.CMS: 1.0,
}
_NODE_KINDS = ("junction", "reservoir", "tank")
_LINK_KINDS = ("cv", "pipe", "pump", "prv", "psv", "pbv", "fcv", "tcv", "gpv", "pcv")
_EXTRA_TRIALS = 10
_SHUT_BY_CONTROL = 2  # a pump's state


class EpanetSolver(Solver):
    """`project` is the toolkit's. Its indexes are the places in the layout plus 1. `start` may be called again."""

    def __init__(self) -> None:
        warnings.simplefilter("ignore")  # the toolkit's say only WARNING, and the report has the text
        self.project = project = en.createproject()
        with self._reasons(InputError, "refuses it"):
            en.open(project, MODEL_FILE, REPORT_FILE, "")
        units = en.getflowunits(project)
        self.flow_m3s, self.length_m = _FLOW_UNITS_M3S[units], FOOT_M if units <= en.AFD else 1.0
        self.node, self.link = partial(en.getnodevalue, project), partial(en.getlinkvalue, project)
        time = partial(en.gettimeparam, project)
        self.layout = Layout(
            "{}.{}.{}".format(*map(int, re.findall(r"\d\d", f"0{en.getversion()}"))),
            [self._node(at + 1) for at in range(en.getcount(project, en.NODECOUNT))],
            [self._link(at + 1) for at in range(en.getcount(project, en.LINKCOUNT))],
            datetime.min + timedelta(seconds=time(en.STARTTIME) % DAY_S),
            time(en.DURATION),
            time(en.HYDSTEP),
        )
        self._multiplier = en.getoption(project, en.DEMANDMULT)
        self._pumps = [at + 1 for at, link in enumerate(self.layout.links) if link.kind == "pump"]
        self._stores = [at + 1 for at, node in enumerate(self.layout.nodes) if node.kind == "tank"]
        self._junctions = sum(node.kind == "junction" for node in self.layout.nodes)
        self._buffer = en.doubleArray(count := len(self.layout.nodes))
        self._values = memoryview((ctypes.c_double * count).from_address(int(self._buffer.cast())))
        self._values = self._values.cast("B").cast("d")[: self._junctions]  # type: ignore[assignment]
        self._drives: list[ControlledLink] = []
        drop_disabled(project)
        self._timers = Timers(project, self.layout.duration_s)

    def _node(self, index: int) -> Node:
        kind, floor = _NODE_KINDS[en.getnodetype(self.project, index)], self.node(index, en.ELEVATION)
        # To the digits that import writes, or a full tank would be above its range.
        height_m = float(f"{self.node(index, en.MAXLEVEL) * self.length_m:.7g}") if kind == "tank" else 0.0
        return Node(en.getnodeid(self.project, index), kind, floor * self.length_m, height_m)

    def _link(self, index: int) -> Link:
        source, target = en.getlinknodes(self.project, index)
        kind = _LINK_KINDS[en.getlinktype(self.project, index)]
        return Link(en.getlinkid(self.project, index), kind, source - 1, target - 1)

    def _report(self) -> str:
        en.copyreport(self.project, "copy.rpt")
        return Path("copy.rpt").read_text(encoding="utf-8", errors="replace")

    @contextmanager
    def _reasons(self, kind: type[Exception], verb: str) -> Iterator[None]:
        """The toolkit raises a bare Exception, and leaves the cause in the report."""
        try:
            yield
        except Exception as error:
            found = []
            with suppress(Exception):
                found = re.findall(r"^ *(Error (?!200)\d+(?:.*:\s*\n)?.*)", self._report(), re.MULTILINE)
            raise kind(refusal(f"EPANET {verb}", found or [str(error)])) from None

    def describe(self) -> Layout:
        self.start(Job(self.layout.duration_s))
        return self.layout

    def of_junctions(self, key: int) -> list[float]:
        en.getnodevalues(self.project, key, self._buffer.cast())
        return self._values.tolist()  # type: ignore[return-value]

    def start(self, job: Job) -> None:
        project, nodes, self.job, self.time_s = self.project, self.layout.nodes, job, 0.0
        for drive in self._drives:
            drive.set(math.nan, 1.0)
        self._timers.renew(0.0)
        en.closeH(project)
        en.clearreport(project)
        self._drives = [ControlledLink(project, self.layout.links[own.link], own) for own in job.drives]
        self._step_s = math.ceil(job.step_s or self.layout.step_s)
        # Other settings than the model's own may need more trials now and then. EPANET still warns of each.
        if not job.in_control and en.getoption(project, en.UNBALANCED) < 0:
            en.setoption(project, en.UNBALANCED, _EXTRA_TRIALS)
        en.settimeparam(project, en.DURATION, math.ceil(job.duration_s))
        en.settimeparam(project, en.HYDSTEP, self._step_s)
        with self._reasons(InputError, "refuses it"):
            en.openH(project)
            en.initH(project, en.INITFLOW)
        self._tanks = [(at + 1, nodes[at].floor_m, nodes[at].height_m) for at in job.tanks]
        self._spilling = [
            at for at, node in enumerate(nodes) if node.kind == "tank" and self.node(at + 1, en.CANOVERFLOW)
        ]
        self._floors = self.of_junctions(en.ELEVATION)
        self._pressure_driven = en.getdemandmodel(project)[0] == en.PDA
        self._work = {index: [0.0, 0.0, 0, 0.0, False] for index in self._pumps}
        self._demand_m3, self._factor, self._lowest = 0.0, math.nan, (math.inf, 0)
        self._given_m3 = {at: 0.0 for at, node in enumerate(nodes) if node.kind == "reservoir"}
        self._unmet_m3: dict[int, float] = {}
        self._low: dict[int, list[float]] = {}  # seconds and the least pressure, by junction
        self.levels_m, self._unbalanced_m3 = self._levels_m(), self._stored_m3()

    def _stored_m3(self) -> float:
        return sum(self.node(index, en.TANKVOLUME) for index in self._stores) * self.length_m**3

    def _levels_m(self) -> list[float]:
        node, length_m = self.node, self.length_m
        return [
            min(max(node(index, en.HEAD) * length_m - floor_m, 0.0), height_m)
            for index, floor_m, height_m in self._tanks
        ]

    def set(self, settings: Sequence[float], capacities: Sequence[float]) -> None:
        for drive, setting, capacity in zip(self._drives, settings, capacities, strict=True):
            drive.set(setting, capacity)
        if any(map(math.isnan, settings)):  # a link that is given back has the timers that it was taken with
            self._timers.renew(self.time_s)

    def settings(self) -> list[float]:
        return self._settings

    def solve(self, until_s: float) -> None:
        project, job, link = self.project, self.job, self.link
        if self.time_s > self._timers.next_s:
            self._timers.renew(self.time_s)
        factor = job.demand_factors[int(self.time_s // HOUR_S) % len(job.demand_factors)]
        if factor != self._factor:
            en.setoption(project, en.DEMANDMULT, self._multiplier * max(factor, 1e-12))
            self._factor = factor
        until_s = math.inf if job.in_control else until_s
        if len(job.demand_factors) > 1:
            until_s = min(until_s, (self.time_s // HOUR_S + 1) * HOUR_S)
        if until_s < math.inf:
            en.settimeparam(project, en.HYDSTEP, max(min(self._step_s, math.ceil(until_s - self.time_s)), 1))
        try:
            en.runH(project)
        except Exception:
            with self._reasons(RunError, f"stopped after {self.time_s / 3600:.4g} h"):
                raise
        # All is read before the step, at whose end the rules may already have switched.
        self._settings = [drive.setting() for drive in self._drives] if job.in_control else []
        self._held = {key: read() for key, read in self._readers.items()}
        pumps = {
            index: (link(index, en.FLOW) * self.flow_m3s, link(index, en.ENERGY), link(index, en.PUMP_STATE))
            for index in self._pumps
        }
        flows_m3s = [link(at + 1, en.FLOW) * self.flow_m3s * sign for at, sign in job.links]
        powers = [pumps[at + 1][1] / 3600 if sign and at + 1 in pumps else 0.0 for at, sign in job.links]
        overflows_m3s = self._overflows_m3s()
        demands, heads = self.of_junctions(en.FULLDEMAND), self.of_junctions(en.HEAD)
        deficits = self.of_junctions(en.DEMANDDEFICIT) if self._pressure_driven else None
        filling_m3s = sum([self.node(index, en.DEMAND) for index in self._stores]) * self.flow_m3s
        taken = [(at, self.node(at + 1, en.DEMAND)) for at in self._given_m3]
        step_s = en.nextH(project)
        if not step_s and self.time_s < job.duration_s:  # the toolkit's HALTFLAG is never set
            raise RunError(
                refusal(f"EPANET halted after {self.time_s / 3600:.4g} h", self._warnings()[::-1])
                + " To let it carry on, set Unbalanced Continue 10 in the model's [OPTIONS]."
            )
        self._unbalanced_m3 += (filling_m3s - sum(overflows_m3s)) * step_s
        for at, flow in taken:
            self._given_m3[at] -= flow * self.flow_m3s * step_s
        self.time_s += step_s
        self.solves += 1
        self._count_pumps(pumps, step_s)
        unmet_m3s = self._count_demands(demands, heads, deficits, step_s)
        self.rates = overflows_m3s + flows_m3s + powers + [unmet_m3s.get(tank, 0.0) for tank in job.demands]
        self.levels_m = self._levels_m()

    def _overflows_m3s(self) -> list[float]:
        overflows_m3s = [0.0] * len(self._tanks)
        for at in self._spilling if self._tanks else ():
            tank = self.layout.nodes[at]
            if self.node(at + 1, en.HEAD) * self.length_m >= tank.floor_m + tank.height_m * (1 - 1e-6):
                overflows_m3s[self.job.owners[at]] += max(self.node(at + 1, en.DEMAND), 0.0) * self.flow_m3s
        return overflows_m3s

    def _count_pumps(self, pumps: dict[int, tuple[float, float, float]], step_s: float) -> None:
        for index, (flow_m3s, power_kw, state) in pumps.items():
            work, on = self._work[index], state != _SHUT_BY_CONTROL
            if on:
                work[0] += flow_m3s * step_s
                work[1] += power_kw * step_s / 3600
                work[2] += not work[4]
                work[3] += step_s / 3600
            work[4] = on

    def _count_demands(
        self, demands: list[float], heads: list[float], deficits: list[float] | None, step_s: float
    ) -> dict[int, float]:
        """Gives the unmet demand by tank. Unless demands follow pressure, it is all that is drawn at none."""
        floors, least = self._floors, self.job.min_pressure_m / self.length_m
        drawing = [(heads[at] - floors[at], at) for at, demand in enumerate(demands) if demand > 0]
        self._demand_m3 += sum([demand for demand in demands if demand > 0]) * self.flow_m3s * step_s
        lowest = min(drawing, default=self._lowest)
        self._lowest = min(lowest, self._lowest)
        low = [each for each in drawing if each[0] < least] if lowest[0] < least else []
        for pressure, at in low:
            seen = self._low.setdefault(at, [0.0, pressure])
            seen[:] = seen[0] + step_s, min(seen[1], pressure)
        if deficits is None:
            unmet = [(at, demands[at]) for pressure, at in low if pressure < 0]
        else:
            unmet = [(at, short) for at, short in enumerate(deficits) if short > 1e-4 * demands[at] > 0]
        by_tank: dict[int, float] = {}
        for at, short in unmet:
            self._unmet_m3[at] = self._unmet_m3.get(at, 0.0) + short * self.flow_m3s * step_s
            if self._tanks:
                tank = self.job.owners[at]
                by_tank[tank] = by_tank.get(tank, 0.0) + short * self.flow_m3s
        return by_tank

    _readers: dict[tuple[str, int], Callable[[], float]] = {}

    def reader(self, quantity: str, place: int) -> Callable[[], float]:
        """Heads and levels are those at the start of the step, for which its flows were solved."""
        floor_m = self.layout.nodes[place].floor_m if quantity == "level_m" else 0.0
        get, key, factor = {
            "level_m": (self.node, en.HEAD, self.length_m),
            "head_m": (self.node, en.HEAD, self.length_m),
            "volume_m3": (self.node, en.TANKVOLUME, self.length_m**3),
            "demand_m3s": (self.node, en.DEMAND, self.flow_m3s),
            "flow_m3s": (self.link, en.FLOW, self.flow_m3s),
            "setting": (self.link, en.SETTING, 1.0),
            "status": (self.link, en.STATUS, 1.0),
            "power_kw": (self.link, en.ENERGY, 1.0),
        }[quantity]
        self._readers = self._readers | {(quantity, place): lambda: get(place + 1, key) * factor - floor_m}
        return lambda: self._held[quantity, place]

    def _warnings(self) -> list[str]:
        """Each once, with its first time."""
        first: dict[str, str] = {}
        counts = Counter[str]()
        for line in re.findall(r"^ *WARNING: *(.*\S)", self._report(), re.MULTILINE):
            first.setdefault(key := re.sub(r" at +[\d:]+ hrs", "", line), line.rstrip("."))
            counts[key] += 1
        return [
            line + (f", and {counts[key] - 1} more times" * (counts[key] > 1)) for key, line in first.items()
        ]

    def totals(self) -> dict[str, Any]:
        nodes, keys = self.layout.nodes, ("pumped_m3", "energy_kwh", "starts", "run_h")
        (pressure, at), error_m3 = self._lowest, self._unbalanced_m3 - self._stored_m3()
        return {
            "step_s": self._step_s,
            "warnings": self._warnings(),
            "demand_m3": self._demand_m3,
            "continuity_error_percent": 100 * error_m3 / self._demand_m3 if self._demand_m3 else 0.0,
            "continuity_error_m3": abs(error_m3),
            "unmet_demand_m3": {nodes[at].name: volume for at, volume in self._unmet_m3.items()},
            "reservoirs_m3": {nodes[at].name: volume for at, volume in self._given_m3.items()},
            "lowest_pressure": {"node": nodes[at].name, "pressure_m": pressure * self.length_m}
            if pressure < math.inf
            else None,
            "low_pressures": {
                nodes[at].name: {"duration_s": low_s, "pressure_m": least * self.length_m}
                for at, (low_s, least) in sorted(self._low.items(), key=lambda item: item[1][1])
            },
            "pumps": {
                self.layout.links[index - 1].name: dict(zip(keys, work, strict=False))
                for index, work in self._work.items()
            },
        }


def open_solver() -> Solver:
    return EpanetSolver()
