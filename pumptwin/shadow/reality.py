"""What really happened over a whole trial, in the periods that are left out of the comparison too."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from pumptwin.report.alarms import AlarmRules, Spell
from pumptwin.shadow import samples as s
from pumptwin.shadow.journal import Journal
from pumptwin.shadow.samples import Samples
from twin.estimation.sensors import FROZEN
from twin.follower import spills_in
from twin.series import Flags


class Reality(NamedTuple):
    spells: list[Spell]  # of every alarm that the readings raised
    spills: dict[str, int]  # by tank
    starts: int


def sample_flags(rules: AlarmRules, samples: Samples) -> dict[str, Flags]:
    """A sample without any reading raises nothing: the link was down, or the log has a gap."""
    states, floats = samples["state"], samples["floats"]
    flags = rules.flags(
        s.trusted_levels_m(samples),
        samples["setting"],
        tripped=states == s.TRIPPED,
        dry=states == s.DRY,
        modes=states,
        high_floats=floats & s.HIGH_FLOAT,
        low_floats=floats & s.LOW_FLOAT,
        frozen=samples["quality"] == FROZEN,
    )
    answered = np.isfinite(samples["level_m"]).any(axis=1) | np.isfinite(samples["setting"]).any(axis=1)
    return {kind: each & answered[:, None] for kind, each in flags.items()}


def reality(journal: Journal) -> Reality:
    """An alarm counts between two samples that both show it, so a single spike is no spill."""
    rules, pumps = AlarmRules(journal.plant), len(journal.plant.pumps)
    ends_ms: dict[tuple[object, int], Spell] = {}  # so that a spell carries on into the next batch
    last, starts = s.blank_samples(journal.plant, 0), 0
    for batch in journal.samples():
        samples = np.concatenate([last, batch])
        last, times_ms, unbroken = samples[-1:], samples["time_ms"], samples["gap"][1:, None] == s.NO_GAP
        settings = samples["setting"][:, :pumps]
        starts += int(((settings[:-1] == 0) & (settings[1:] > 0)).sum())
        flags = {kind: each[:-1] & each[1:] & unbroken for kind, each in sample_flags(rules, samples).items()}
        for spell in rules.spells(flags, times_ms[:-1], times_ms[1:]):
            begun = ends_ms.pop((spell.alarm, spell.start_ms), spell)
            ends_ms[spell.alarm, spell.end_ms] = spell._replace(start_ms=begun.start_ms)
    spells, spilling = sorted(ends_ms.values()), defaultdict(list)
    for spell in spells:
        if spell.alarm.kind == "spill":
            spilling[spell.alarm.part].append((spell.start_ms, spell.end_ms))
    return Reality(spells, {tank: spills_in(spilling[tank]) for tank in journal.plant.tanks}, starts)
