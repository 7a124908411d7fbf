"""An EPANET model's pressure zones, and a table of each one's states, fitted to the engine's solutions."""

from collections import defaultdict

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twin.engines.importing.epanet_runs import Area, Run, Survey, probe
from twin.engines.models import Model
from twin.engines.process import EngineProcess
from twin.model.zones import MAX_STATES, quadratic_terms
from twin.series import Floats, Rows

PROBES_PER_TERM = 4
SAMPLED_STATES = 64  # of a zone that is not tabulated, to see which tank each pump fills
MOST_NODE_SOLVES = 3e7  # under a minute
FAR_WEIGHT = 0.2  # of a probe at random levels, beside one near the model's own run
SEEN_WEIGHT = 4.0  # of a probe with the pumps running that then ran


def areas_of(model: Model, survey: Survey) -> list[Area]:
    """Cut the network at its tanks and reservoirs. Each piece is solved by itself, given their levels."""
    nodes, links = model.layout.nodes, model.layout.links
    # Links follow the nodes as vertices, so that a pipe from one tank to another is a piece too.
    joints = [
        (len(nodes) + at, end)
        for at, link in enumerate(links)
        for end in (link.source, link.target)
        if at not in survey.shut and nodes[end].kind == "junction"
    ]
    size = len(nodes) + len(links)
    graph = coo_array((np.ones(len(joints)), np.reshape(joints, (-1, 2)).astype(int).T), (size, size))
    pieces = connected_components(graph, directed=False)[1].tolist()
    areas: dict[int, Area] = defaultdict(lambda: Area([], [], [], []))

    def inlets(area: Area, tank: int) -> list[tuple[int, int]]:
        if tank not in area.tanks:
            area.tanks.append(tank)
            area.inlets.append([])
        return area.inlets[area.tanks.index(tank)]

    for at, link in ((at, link) for at, link in enumerate(links) if at not in survey.shut):
        area = areas[pieces[len(nodes) + at]]
        for end, sign in ((link.source, -1), (link.target, 1)):
            if end in survey.tanks:
                inlets(area, end).append((at, sign))
        if at in survey.controls:
            area.drives.append(at)
            for trigger in survey.controls[at].triggers[:1]:
                inlets(area, model.node(trigger.tank) or 0)
    for at, node in enumerate(nodes):
        if node.kind == "junction" and pieces[at] in areas:
            areas[pieces[at]].junctions.append(at)
    for area in areas.values():
        if area.drives and not area.tanks:  # every pump needs a tank, even one that feeds only consumers
            inlets(area, next(iter(survey.tanks)))
    return [area for area in areas.values() if area.tanks]


class ZoneProbes:
    def __init__(self, model: Model, process: EngineProcess, survey: Survey, run: Run) -> None:
        self.model, self.process, self.survey, self.run = model, process, survey, run
        self.nodes, self.tanks, self.drives = model.layout.nodes, list(survey.tanks), sorted(survey.controls)
        self.speeds = {at: control.mean_setting for at, control in survey.controls.items()}
        self.spans_s = np.diff(run.edges_s)

    def _probe_count(self, area: Area) -> int:
        return PROBES_PER_TERM * quadratic_terms(np.zeros(len(area.tanks) + 1)).size

    def obstacle(self, areas: list[Area]) -> str:
        """Why the zones can have no tables, if so."""
        counts = [2 ** (len(area.tanks) + len(area.drives)) for area in areas]
        solves = sum(count * self._probe_count(area) for count, area in zip(counts, areas, strict=True))
        if max(counts, default=0) > MAX_STATES or solves * len(self.nodes) > MOST_NODE_SOLVES:
            area = areas[int(np.argmax(counts))]
            return (
                f"{len(area.drives)} pumps and valves and {len(area.tanks)} tanks share one pressure zone, in a "
                f"network of {len(self.nodes):,} nodes. That is too many combinations to tabulate."
            )
        if self.spans_s @ self.run.supplies_m3s.sum(axis=1) > 0.05 * self.spans_s @ self.run.demands_m3s.sum(
            axis=1
        ):
            return "its water enters as negative demands, which the twin does not have."
        return ""

    def _design(self, area: Area) -> tuple[Floats, Floats, Floats, Floats]:
        """The times, factors on demand, levels and weights by state of a zone's probes. Half lie near the run."""
        count, random = self._probe_count(area), np.random.default_rng(0)
        times_s = (np.arange(count) + 0.5) / count * self.model.duration_s
        steps, near = np.searchsorted(self.run.edges_s, times_s) - 1, np.arange(count) % 2 == 0
        least_m = np.array([self.survey.tanks[at].least_m for at in area.tanks])
        most_m = np.array([self.nodes[at].height_m for at in area.tanks])
        seen_m = self.run.levels_m[steps][:, [self.tanks.index(at) for at in area.tanks]]
        far_m = random.uniform(least_m, most_m, seen_m.shape)
        levels_m = np.where(near[:, None], 0.9 * seen_m + 0.1 * far_m, far_m)
        factors = 1 + random.uniform(-1, 1, count) * np.where(near, 0.05, 0.4)
        running = self.run.settings[steps][:, [self.drives.index(at) for at in area.drives]] > 0
        states = np.arange(2 ** (len(area.drives) + len(area.tanks)))
        seen = states[:, None] == running @ 2 ** np.arange(len(area.drives))
        return times_s, factors, levels_m, np.where(near, np.where(seen, SEEN_WEIGHT, 1), FAR_WEIGHT)

    def sampled(self, area: Area) -> tuple[Rows, Floats, None]:
        """Random combinations of its drives, and its rows in each at one time and set of levels. It gets no table."""
        on = np.random.default_rng(0).random((SAMPLED_STATES, len(area.drives))).argsort(axis=0) % 2 == 1
        states = [sum(1 << place for place in np.flatnonzero(own).tolist()) for own in on]
        middles_m = [(self.survey.tanks[at].least_m + self.nodes[at].height_m) / 2 for at in area.tanks]
        design = np.array([self.model.duration_s / 2]), np.ones(1), np.array([middles_m])
        return on, self.process.call(probe, area, self.speeds, states, *design)[1][:, 0], None

    def tabulated(self, zone: int, area: Area) -> tuple[Rows, Floats, Floats]:
        """Each combination of its drives, its rows in each at mean levels and demand, and its table."""
        times_s, factors, levels_m, weights = self._design(area)
        states = list(range(len(weights)))
        found = self.process.call(probe, area, self.speeds, states, times_s, factors, levels_m)
        table = self._fit(zone, area, levels_m, weights, *found)
        means_m = self.run.levels_m[:, [self.tanks.index(at) for at in area.tanks]].mean(axis=0)
        heights_m, count = [self.nodes[at].height_m for at in area.tanks], len(area.drives)
        on = np.arange(2**count)[:, None] >> np.arange(count) & 1 == 1
        inputs = np.append(means_m / heights_m, bool(self.usual_m3s(zone)))
        return on, table[: len(on)] @ quadratic_terms(inputs), table

    def usual_m3s(self, zone: int) -> float:
        return float(np.average(self.run.demands_m3s[:, zone], weights=self.spans_s + 1e-9))

    def _fit(
        self, zone: int, area: Area, levels_m: Floats, weights: Floats, demands_m3s: Floats, found: Floats
    ) -> Floats:
        inputs = np.column_stack(
            (
                levels_m / [self.nodes[at].height_m for at in area.tanks],
                demands_m3s / (self.usual_m3s(zone) or 1),
            )
        )
        states = []
        for state, rows in enumerate(found):
            full = [state >> len(area.drives) + place & 1 for place in range(len(area.tanks))]
            terms, own = quadratic_terms(np.where([*full, 0], 0, inputs)), weights[state, :, None]
            states.append(np.linalg.lstsq(terms * own, rows * own, rcond=1e-6)[0].T)
        return np.array(states).round(7) + 0.0
