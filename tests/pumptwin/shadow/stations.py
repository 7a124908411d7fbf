"""Simulated stations whose true inflow a trial never sees."""

import threading
from contextlib import contextmanager
from functools import cache

import numpy as np
import polars as pl

import pumptwin
from gateway.remote_plant import Readings
from pumptwin.shadow.candidates import candidates_of
from pumptwin.shadow.folders import describe, journal_in
from pumptwin.shadow.monitor import Monitor
from pumptwin.shadow.polling import Clock, poll
from pumptwin.shadow.trial import Trial

STORM = pumptwin.load_plant("storm-station")
# It lifts the water less far, since it keeps the well fuller.
HIGH_WELL = pumptwin.LevelSwitches({"p1": (6.0, 5.0), "p2": (6.4, 5.4), "p3": (6.8, 5.8)})


@cache
def history(plant="storm-station", duration="5d"):
    """What the level switches did, as a historian with a perfect sensor would export it."""
    return export(pumptwin.load_plant(plant), duration=duration, storms=True, seed=3)


def export(plant, **conditions):
    trace = pumptwin.run(plant, trace=True, **conditions).trace()
    levels = [pl.col(f"{name}.level_m").round(3).alias(f"{name} level (m)") for name in plant.tanks]
    return trace.select(
        "time", *levels, *(pl.col(f"{name}.applied").alias(f"{name} run") for name in plant.actuators)
    )


def roughened(log, every, noise_m=0.01):
    """Every `every`th row, with noise, to the centimetre."""
    log, draws = log.gather_every(every), np.random.default_rng(1)
    levels = [name for name in log.columns if name.endswith("(m)")]
    return log.with_columns((pl.col(name) + draws.normal(0, noise_m, len(log))).round(2) for name in levels)


def during(first_h, last_h):
    hours = (pl.col("time") - pl.col("time").min()).dt.total_seconds() / 3600
    return (hours >= first_h) & (hours < last_h)


def true_saving(plant, candidate, **conditions):
    """On the true flows, with the water that is left over priced as each controller pumped the rest."""
    real, other = pumptwin.run(plant, ["plc", candidate], **conditions).results
    sign = -1 if pumptwin.load_plant(plant).demands else 1
    costs = [each.cost * (1 + sign * each.stored_change_m3 / each.pumped_m3) for each in (real, other)]
    return 1 - costs[1] / costs[0]


def reading(level_m, settings, link_up=True, modes=(0, 0, 0)):
    off, faults = [False] * 3, {} if link_up else {"well.level": "no answer"}
    return Readings(
        link_up,
        [level_m],
        [0.0],
        list(settings),
        off,
        off,
        list(modes),
        [False],
        [False],
        [],
        None,
        None,
        faults,
    )


NO_ANSWER = reading(np.nan, [np.nan] * 3, link_up=False)


class Replayed:
    """A PLC that shows a log's rows, one every 30 s, and the clocks of the machine that polls it.

    `spoil(hours, readings)` may change what it shows, and `slip_s(hours)` puts the wall clock wrong.
    """

    plant = STORM

    def __init__(self, log, spoil=lambda _, readings: readings, slip_s=lambda _: 0, first_s=0):
        self._rows, self._start_s = log.drop("time").rows(), log["time"][0].timestamp()
        self._spoil, self.elapsed_s, self.reads = spoil, first_s, 0
        self.clock = Clock(
            lambda: self._start_s + self.elapsed_s + slip_s(self.elapsed_s / 3600),
            lambda: self.elapsed_s,
            self._wait,
        )

    def _wait(self, stop, _):
        self.elapsed_s += 30
        return stop.is_set()

    def read(self):
        self.reads += 1
        level_m, *settings = self._rows[self.elapsed_s // 30]
        return self._spoil(self.elapsed_s / 3600, reading(level_m, settings))


@contextmanager
def trial_in(folder, controllers=HIGH_WELL, plant=STORM):
    candidates = candidates_of(plant, controllers, None, True)
    with (
        journal_in(folder, plant, describe(candidates, 0, "plc", "test"), False) as journal,
        Trial(journal, candidates) as trial,
    ):
        yield trial


def watch(folder, station, hours, controllers=HIGH_WELL, page=None):
    """Poll until the trial has been watched for that long in all. Returns what was announced."""
    heard = []
    with trial_in(folder, controllers) as trial:
        watching = Monitor(trial, "test", page, heard.append)
        poll(station, watching, hours * 3600, 30, threading.Event(), lambda _: None, station.clock)
        watching.commit()
        trial.conclude()
    return heard
