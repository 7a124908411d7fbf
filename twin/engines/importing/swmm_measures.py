"""One run of SWMM and some probes of it, by tank and link."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from twin.engines.importing import swmm_controls, swmm_runs
from twin.engines.importing.sewers import Sewers
from twin.engines.importing.switching import Change
from twin.engines.importing.swmm_runs import Probe, Sampling
from twin.engines.models import Model
from twin.engines.sections import edited
from twin.errors import InputError
from twin.series import Floats

ROWS_S = (10, 60, 300, 900, 3600)
ROOMY_ROWS, MAX_LOG = 20_000, 50_000_000
LEAST_HEIGHT_M = 0.1
PONDED_M = 3.0  # the depth of the pond that a tank may have on top
_STILL = "ROUTING_STEP 0.001\nVARIABLE_STEP 0\nIGNORE_RAINFALL YES\nIGNORE_QUALITY YES\nSKIP_STEADY_STATE NO"


def _for_probes(text: str) -> str:
    """With nothing that sets a link or brings water, and a step too short to move a level."""
    for section in ("CONTROL", "FILE", "DWF", "INFLOW", "RDII"):
        text = edited(text, section, lambda words: [])
    text = edited(text, "PUMP", lambda words: [*words[:4], "OFF"] if words[3:] else None)
    return f"{text}\n[OPTIONS]\n{_STILL}\n"


def _row_s(model: Model, columns: int) -> int:
    wanted = (
        row_s for row_s in ROWS_S[:2] if model.duration_s / row_s <= ROOMY_ROWS / (4 if row_s < 60 else 1)
    )
    for row_s in (*wanted, *ROWS_S[2:]):
        if model.duration_s / row_s * columns <= MAX_LOG / (10 if row_s < 300 else 1):
            return row_s
    raise InputError(f"{model.path}: its inflows need over {MAX_LOG:,} values. Set an earlier END_DATE.")


class Measures:
    """`volumes_m3` and `ratings_m3s` are what the probes found: still water, and free flow through an open link."""

    def __init__(self, model: Model) -> None:
        self.model = model
        with model.process(_for_probes(model.text)) as process:
            self.survey = process.call(swmm_runs.survey)
            self.sewers = sewers = Sewers(
                model, self.survey, {link for link, *_ in swmm_controls.actions(model)}
            )
            if not sewers.tanks:
                raise InputError(
                    f"{model.path} has no storage unit, pump or controlled link, so no tank to model."
                )
            self._shares = np.linspace(0, 1, 41 if len(sewers.nodes) < 500 else 9)
            self.volumes_m3 = self._volumes(process.call(swmm_runs.probe, list(self._volume_probes())))
            probes = list(self._flow_probes())
            self.ratings_m3s = self._ratings(probes, process.call(swmm_runs.probe, probes))
        self.brooks, self.boundaries = sewers.brooks(), sewers.boundaries()
        self.pumps = [at for at in sewers.drives if sewers.links[at].kind == "pump"]
        heads = [node for at in self.pumps for node in sewers.links[at][2:]]
        self.row_s = _row_s(model, 2 * len(self.boundaries) + 2 * len(sewers.exits) + len(heads))
        reaches = list(self.boundaries.values())
        wanted = Sampling(self.row_s, sewers.tanks, heads, sewers.exits, sewers.drives, reaches, self.brooks)
        with model.process() as process:
            self.run = process.call(swmm_runs.watch, wanted, model.duration_s)
        self.tank_column = {tank: column for column, tank in enumerate(sewers.tanks)}
        self.link_column = {link: column for column, link in enumerate(sewers.exits)}
        self.controls = swmm_controls.controls(model, sewers)
        for link in sewers.drives:
            self._note_changes(link)

    @cached_property
    def heights_m(self) -> dict[int, float]:
        return {
            tank: max(self.sewers.rim_m(tank) - self.sewers.nodes[tank].floor_m, LEAST_HEIGHT_M)
            + PONDED_M * bool(self.survey.pond_m2[tank])
            for tank in self.sewers.tanks
        }

    def _grid_m(self, tank: int, lowest_m: float = 0.0, power: float = 1.25) -> Floats:
        """Close together near `lowest_m`. Any surcharge or pond takes the last few."""
        height_m, full_m = self.heights_m[tank], self.sewers.nodes[tank].height_m
        if not lowest_m < full_m < height_m:
            return lowest_m + (height_m - lowest_m) * self._shares**power
        upper = len(self._shares) // 4
        lower_m = lowest_m + (full_m - lowest_m) * (self._shares[:-upper] / self._shares[-upper - 1]) ** power
        return np.append(lower_m, full_m + (height_m - full_m) * (np.arange(1, upper + 1) / upper) ** 3)

    def _depths_m(self, levels_m: dict[int, float]) -> dict[int, float]:
        nodes = self.sewers.nodes
        return {
            node: max(nodes[tank].floor_m + level_m - nodes[node].floor_m, 0.0)
            for tank, level_m in levels_m.items()
            for node in self.sewers.pools[tank][0]
        }

    def _volume_probes(self) -> Iterator[Probe]:
        for levels_m in np.transpose([self._grid_m(tank) for tank in self.sewers.tanks]).tolist():
            depths_m = self._depths_m(dict(zip(self.sewers.tanks, levels_m, strict=True)))
            yield Probe(depths_m, list(self.sewers.pools.values()))

    def _volumes(self, found: list[list[float]]) -> dict[int, tuple[Floats, Floats]]:
        """SWMM's own volumes leave out the manholes and the ponds."""
        nodes, volumes = self.sewers.nodes, {}
        for (tank, (pool, _)), volumes_m3 in zip(self.sewers.pools.items(), np.transpose(found), strict=True):
            grid_m = self._grid_m(tank)
            surfaces_m = nodes[tank].floor_m + grid_m[:, None]
            manholes_m = np.maximum(surfaces_m - [nodes[at].floor_m for at in pool], 0).sum(axis=1)
            ponds_m3 = (
                np.maximum(surfaces_m - [self.sewers.rim_m(at) for at in pool], 0) @ self.survey.pond_m2[pool]
            )
            slices_m3 = np.maximum(
                np.diff(volumes_m3 + ponds_m3), self.survey.manhole_m2 * np.diff(manholes_m)
            )
            volumes[tank] = grid_m, np.append(0, np.cumsum(slices_m3))
        return volumes

    def sill_level_m(self, link: int) -> float:
        tank = self.sewers.pool[self.sewers.links[link].source]
        return float(
            np.clip(self.sewers.sill_m(link) - self.sewers.nodes[tank].floor_m, 0, self.heights_m[tank])
        )

    def _flow_probes(self) -> Iterator[Probe]:
        """A tank's links take turns, and neighbours are never full together, so that each link runs free."""
        sewers = self.sewers
        waiting = [at for at in sewers.exits if sewers.links[at].kind not in ("pump", "conduit")]
        while waiting:
            full: dict[int, int] = {}
            empty, later = set(), []
            for at in waiting:
                source, target = (sewers.pool.get(node) for node in sewers.links[at][2:])
                if source is None or source in full or source in empty or target in full:
                    later.append(at)
                else:
                    full[source] = at
                    empty.add(target)
            grids_m = [self._grid_m(tank, self.sill_level_m(at), 2) for tank, at in full.items()]
            for levels_m in np.transpose(grids_m).tolist():
                yield Probe(self._depths_m(dict(zip(full, levels_m, strict=True))), links=list(full.values()))
            waiting = later

    def _ratings(self, probes: list[Probe], found: list[list[float]]) -> dict[int, tuple[Floats, Floats]]:
        flows_m3s: dict[int, list[float]] = {}
        for probe, answers in zip(probes, found, strict=True):
            for at, flow_m3s in zip(probe.links, answers, strict=True):
                flows_m3s.setdefault(at, []).append(flow_m3s)
        ratings = {}
        for at in (at for at in self.sewers.exits if self.sewers.links[at].kind != "pump"):
            grid_m = self._grid_m(self.sewers.pool[self.sewers.links[at].source], self.sill_level_m(at), 2)
            # A conduit needs time to start flowing. It is taken to follow Manning until full, and an orifice after.
            fill = (grid_m - grid_m[0]) / max(self.survey.depth_m[at], 0.01)
            flows = flows_m3s.get(at, self.survey.full_m3s[at] * np.minimum(fill ** (5 / 3), np.sqrt(fill)))
            ratings[at] = grid_m, np.maximum.accumulate(np.maximum(flows, 0))
        return ratings

    def _note_changes(self, link: int) -> None:
        sewers, control, column = self.sewers, self.controls[link], self.link_column[link]
        ends = {sewers.pool[sewers.links[link].source], sewers.end(sewers.links[link].target)}
        tanks = {
            sewers.nodes[end].name: self.tank_column[end]
            for end in ends
            if end in self.tank_column and end is not None
        }
        control.changes = [
            Change(time_s, float(setting), {name: float(levels_m[at]) for name, at in tanks.items()})
            for time_s, setting, levels_m in self.run.changes[column]
        ]
        settings = self.run.step_settings[:, column]
        if (on := settings > 0).any():
            control.mean_setting = float(np.average(settings[on], weights=self.run.step_s[on] + 1e-9))

    def levels_m(self, link: int) -> Floats:
        """Of the tank that it draws from, in the sampled steps."""
        return self.run.step_levels_m[:, self.tank_column[self.sewers.pool[self.sewers.links[link].source]]]

    def flows_m3s(self, link: int) -> Floats:
        return self.run.step_flows_m3s[:, self.link_column[link]]

    def open_s(self, link: int) -> Floats:
        """Each sampled step's length, times the link's setting."""
        if link not in self.controls:
            return self.run.step_s
        return self.run.step_s * np.minimum(self.run.step_settings[:, self.link_column[link]], 1)
