"""Run the battery, and judge each tank against what the level switches made of the same test.

A tank passes if it comes to no more harm than under the switches. A fault may find it fuller than they had
it, though still inside its operating range. Harm that this alone explains is the price of the range, and
is marked `worse`. So is a spill that was only moved there from a linked tank. Any more is a failure.
"""

import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from controllers.battery.cases import StressTest, stress_tests
from controllers.battery.runs import LEVELS, Maker, Run, run_case
from controllers.battery.verdict import Grade, Outcome, Verdict
from controllers.present import PresentControls
from twin.conditions import Conditions
from twin.model.limits import operating_ranges_m
from twin.model.plant import Plant
from twin.model.storage import storages
from twin.model.topology import networks
from twin.results import is_more_harm
from twin.series import Floats, Rows
from twin.simulation import Progress
from twin.wording import amount, percent, period

TRACE_OF_FLOW = 0.0005  # of a test's water: where the switches lose some too, this much more is no failure
NOISY_STARTS, SPARE_STARTS = 1.2, 4


class Battery:
    """The tests for one plant and one run, with the level switches already put through them.

    `threads` is how many cases run at once. By default there is one for each core. `trace` is as for a
    Twin, and applies to the run as given.
    """

    def __init__(
        self, plant: Plant, conditions: Conditions, threads: int | None = None, *, trace: bool | float = False
    ) -> None:
        self.plant, self.threads = plant, threads or os.cpu_count() or 1
        self._trace = trace
        self.tests = stress_tests(plant, conditions)
        self._rows = {name: number for number, name in enumerate(plant.tanks)}
        self._range_m3 = self._volumes_m3(np.transpose(list(operating_ranges_m(plant).values())))
        tanks = zip(plant.tanks.values(), storages(plant).values(), strict=True)
        limits_m = [(tank.reserve_m, tank.height_m if own.filled else own.limit_m) for tank, own in tanks]
        self._limits_m3 = self._volumes_m3(np.transpose(limits_m))
        self._weights = np.array([tank.spill_weight for tank in plant.tanks.values()])
        numbers = {name: number for number, own in enumerate(networks(plant)) for name in own}
        self._networks = np.array([numbers[name] for name in plant.tanks])
        self._plc = self._runs(PresentControls, self.threads, None)
        self.baseline = self._verdict(self._plc)

    def judge(
        self,
        make: Maker,
        threads: int | None = None,
        progress: Progress | None = None,
        only: Collection[str] | None = None,
    ) -> Verdict:
        """Put a controller through every test, or `only` those named. `make` gives a fresh one for each case."""
        return self._verdict(self._runs(make, threads or self.threads, progress, only))

    def _runs(
        self, make: Maker, threads: int, progress: Progress | None, only: Collection[str] | None = None
    ) -> dict[StressTest, list[Run]]:
        tests = [test for test in self.tests if only is None or test.name in only]
        tests += [test.starts_against for test in tests if test.starts_against]
        jobs = [(test, case, test is self.tests[0] and self._trace) for test in tests for case in test.cases]
        runs: dict[StressTest, list[Run]] = {test: [] for test in tests}
        with ThreadPoolExecutor(threads) as pool:
            done = (pool.map if threads > 1 else map)(
                lambda job: run_case(self.plant, job[1], make, job[2]), jobs
            )
            for number, run in enumerate(done):
                runs[jobs[number][0]].append(run)
                if progress:
                    progress((number + 1) / len(jobs))
        return runs

    def _volumes_m3(self, levels_m: Floats) -> Floats:
        tanks = self.plant.tanks.values()
        volumes_m3 = [
            list(map(tank.volume_m3, own)) for tank, own in zip(tanks, levels_m.T.tolist(), strict=True)
        ]
        return np.array(volumes_m3).T

    def _harms_m3(self, spells: Rows) -> Floats:
        """By spell and tank: the water that was spilled, and the water that the reserve was short of."""
        under_m3 = np.maximum(self._limits_m3[0] - self._volumes_m3(spells["lowest_m"]), 0)
        return np.array([spells["overflow_m3"], under_m3 + spells["shortfall_m3"]])

    def _harms_from_the_edge_m3(self, spells: Rows, events: bool) -> Floats:
        """The same, had each rise begun at the top of the operating range and each fall at its bottom."""
        first, lowest, highest = (self._volumes_m3(spells[key]) for key in LEVELS)
        (low, high), (reserve, brim) = self._range_m3, self._limits_m3
        higher = np.maximum(high - (first if events else lowest), 0)
        lower = np.maximum((first if events else highest) - low, 0)
        over = np.minimum(highest, brim) + higher + spells["overflow_m3"] - brim
        return np.maximum([over, reserve - (lowest - lower) + spells["shortfall_m3"]], 0)

    def _in_network_m3(self, spills_m3: Floats) -> Floats:
        """For each tank, the weighted sum over all that are linked to it."""
        return np.bincount(self._networks, self._weights * spills_m3)[self._networks]

    def _starts(self, runs: Sequence[Run]) -> Floats:
        tanks = [self._rows[pump.tank] for pump in self.plant.pumps.values()]
        starts = np.sum([[pump.starts for pump in run.result.pumps.values()] for run in runs], axis=0)
        return np.bincount(np.array(tanks, int), starts, len(self._rows)).astype(float)

    def _verdict(self, runs: dict[StressTest, list[Run]]) -> Verdict:
        return Verdict([self._outcome(test, runs) for test in self.tests if test in runs])

    def _outcome(self, test: StressTest, runs: dict[StressTest, list[Run]]) -> Outcome:
        sides = runs[test], self._plc[test]
        spells, plc_spells = (np.concatenate([run.spells for run in side]) for side in sides)
        events, by_spell = bool(test.cases[0].onsets_ms), self._harms_m3(spells)
        plc_by_spell = self._harms_m3(plc_spells)
        harms, plc_harms = by_spell.sum(axis=1), plc_by_spell.sum(axis=1)
        under_s, plc_under_s = (
            np.sum([[tank.below_reserve_s for tank in run.result.tanks.values()] for run in side], axis=0)
            for side in sides
        )
        worse = is_more_harm(harms, plc_harms)
        excused = self._harms_from_the_edge_m3(plc_spells, events)
        if (
            test.strict
        ):  # but where the switches come to harm too, the level at which a flood finds the tank is luck
            excused *= plc_by_spell > 0
        trace_m3 = TRACE_OF_FLOW * plc_spells["flow_m3"].sum(axis=0) * (plc_harms > 0)
        failed = is_more_harm(harms, excused.sum(axis=1), trace_m3)
        worse[1] |= is_more_harm(under_s, plc_under_s)

        names = list(self.plant.tanks)
        grades: dict[str, Grade] = dict.fromkeys(names, "pass")
        reasons = {}
        for tank in np.flatnonzero(worse.any(axis=0)):
            kind = int(np.argmax(2 * failed[:, tank] + worse[:, tank]))
            grades[names[tank]] = "fail" if failed[kind, tank] else "worse"
            if kind:
                ours, theirs = (
                    _lack(harm[1, tank], each["shortfall_m3"][:, tank].sum(), time_s[tank])
                    for harm, each, time_s in ((harms, spells, under_s), (plc_harms, plc_spells, plc_under_s))
                )
                reasons[names[tank]] = f"it {ours}, where plc {theirs or 'does not'}"
            else:
                reasons[names[tank]] = (
                    f"it spills {amount(harms[0, tank])} m3, against {amount(plc_harms[0, tank])} m3"
                )
        by_spill = worse[0] & ~worse[1]
        if calm := test.starts_against:
            starts, plc, usual, plc_usual = map(self._starts, (*sides, runs[calm], self._plc[calm]))
            allowed = usual * np.maximum(NOISY_STARTS, plc / np.maximum(plc_usual, 1)) + SPARE_STARTS
            for tank in np.flatnonzero(starts > np.maximum(allowed, plc)):
                grades[names[tank]], by_spill[tank] = "fail", False
                reasons[names[tank]] = (
                    f"its pumps start {starts[tank]:,.0f} times, against {usual[tank]:,.0f} without the fault"
                )
        alone = dict(grades)
        spilled_m3, plc_m3, excused_m3, slight_m3 = (
            self._in_network_m3(each[0]) for each in (harms, plc_harms, excused.sum(axis=1), trace_m3)
        )
        moved = by_spill & (spilled_m3 < plc_m3)
        for tank in np.flatnonzero(moved | (by_spill & ~is_more_harm(spilled_m3, excused_m3, slight_m3))):
            grades[names[tank]] = "worse"
        for tank in np.flatnonzero(moved):
            reasons[names[tank]] += (
                f", but its network spills {percent(1 - spilled_m3[tank] / plc_m3[tank])} less"
            )
        harmful = int((by_spell > 0).any(axis=(0, 2)).sum())
        return Outcome(
            test,
            [run.result for run in sides[0]],
            spells,
            grades,
            reasons,
            alone,
            [names[tank] for tank in np.flatnonzero(moved)],
            events * len(spells),
            events * harmful,
        )


def _lack(harm_m3: float, short_m3: float, under_s: float) -> str:
    """A tank without a reserve can run dry, but is never under it. Empty if nothing was lacking."""
    said = []
    if (under_m3 := harm_m3 - short_m3) > 1e-6:
        said.append(
            f"goes {amount(under_m3)} m3 into the reserve" + f" for {period(under_s)}" * bool(under_s)
        )
    elif under_s:
        said.append(f"is just under the reserve for {period(under_s)}")
    if short_m3:
        said.append(f"leaves {amount(short_m3)} m3 of the demand unmet")
    return " and ".join(said)
