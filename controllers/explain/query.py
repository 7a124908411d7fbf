"""Putting a state to a controller, as its first observation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from controllers.explain.values import ActionValues, HasActionValues
from controllers.guard import GuardRoutine
from controllers.papers.vote import VoteRoutine
from controllers.stations import stations
from twin.clock import DAY_MS, local_time, since_midnight_ms
from twin.current_prices import CurrentPrices
from twin.errors import InputError
from twin.model.plant import Plant
from twin.observation import Observation
from twin.outside import attach
from twin.panel import Panel
from twin.routine import Routine
from twin.seams import AnyController
from twin.tables import restore_rows, save_rows

_MINUTE_MS = 60_000


@dataclass(frozen=True)
class State:
    levels_m: Sequence[float]
    inflows_m3s: Sequence[float]  # less demands
    time_ms: int
    running: bool

    def sentence(self, plant: Plant) -> str:
        tanks = [
            f"{name} is at {level_m:g} m with a net inflow of {inflow_m3s:g} m3/s"
            for name, level_m, inflow_m3s in zip(plant.tanks, self.levels_m, self.inflows_m3s, strict=True)
        ]
        machines = "running" if self.running else "off"
        when = local_time(self.time_ms, plant.timezone)
        return f"On {when:%A at %H:%M}, with everything {machines} so far, {'; '.join(tanks)}."


def readable_prices(plant: Plant) -> CurrentPrices | None:
    """None if the tariff's log cannot be read: a policy may be explained far from where it was trained."""
    try:
        return CurrentPrices(plant)
    except InputError:
        return None


class Query:
    """The controller forgets each state before it is asked the next."""

    def __init__(self, plant: Plant, controller: AnyController) -> None:
        self.plant, self.routine = plant, attach(controller, plant)
        self.unguarded = self.routine.inner if isinstance(self.routine, GuardRoutine) else self.routine
        self._panel = Panel(plant)
        self._observation, self._tables = Observation(plant, self._panel), self._panel.changing()
        self._blank, self._fresh = save_rows(self._tables), None
        self.prices = readable_prices(plant)
        self._far_m = {
            s.tank_index: 0.0 if s.fills else plant.tanks[s.tank].height_m for s in stations(plant)
        }

    def _observe(self, state: State) -> Observation:
        plant, seen = self.plant, self._observation
        levels = dict(zip(plant.tanks, state.levels_m, strict=True))
        tanks = [(tank, levels[name]) for name, tank in plant.tanks.items()]
        cut_outs = [(part.source, getattr(part, "dry_run_m", None)) for part in plant.actuators.values()]
        restore_rows(self._tables, self._blank)
        self._panel.drives["applied"] = state.running  # since long ago, so that no timer holds them
        seen.take(
            state.time_ms,
            0,
            state.levels_m,
            [float(state.running)] * len(self._panel.drives),
            dry=[
                bool(source) and dry_m is not None and levels[source or ""] <= dry_m
                for source, dry_m in cut_outs
            ],
            high_floats=[tank.high_float_m is not None and at_m >= tank.high_float_m for tank, at_m in tanks],
            low_floats=[tank.low_float_m is not None and at_m <= tank.low_float_m for tank, at_m in tanks],
            prices=self.prices.covering(state.time_ms, state.time_ms) if self.prices else None,
        )
        self._panel.gauges["inflow_m3s"] = state.inflows_m3s
        return seen

    def turning_times_ms(self) -> list[int]:
        """The minutes of the day at which an answer can change: with a slot, a price, a schedule or a half hour."""
        plant = self.plant
        lengths_ms = {30 * _MINUTE_MS} | {ms for ms in [plant.control_interval_ms] if ms >= 10 * _MINUTE_MS}
        for record in (part.record[0] for part in self.routine.family()):
            if "slot_ms" in record.dtype.names:
                lengths_ms.add(int(record["slot_ms"]))
            elif {"cycle_ms", "slot_count"} <= set(record.dtype.names) and record["cycle_ms"]:
                lengths_ms.add(int(record["cycle_ms"] // record["slot_count"]))
        named = [at for band in plant.tariff.bands for at in (band.start, band.to)]
        named += [at for part in plant.actuators.values() for at in part.schedule or ()]
        times_ms = {ms for length_ms in lengths_ms for ms in range(0, DAY_MS, length_ms)}
        return sorted(
            {-(-ms // _MINUTE_MS) * _MINUTE_MS % DAY_MS for ms in (*times_ms, *map(since_midnight_ms, named))}
        )

    def remember(self) -> None:
        """Call before asking more than once."""
        self._fresh = self.routine.snapshot()

    def ask(self, state: State) -> Observation:
        """Afterwards the routine holds its answer."""
        if self._fresh is not None:
            self.routine.restore(self._fresh)
        if state.running:
            # Level switches latch, so they are first shown the levels at which every pump starts.
            far_m = [self._far_m.get(index, level_m) for index, level_m in enumerate(state.levels_m)]
            self.routine.decide(self._observe(replace(state, levels_m=far_m)))
        self.routine.decide(self._observe(state))
        return self._observation

    def close(self) -> None:
        self.routine.close()


def deciders(name: str, routine: Routine) -> Iterator[tuple[str, Routine]]:
    """The voters of a vote, or else the routine itself."""
    if isinstance(routine, VoteRoutine):
        for voter, part in zip(routine.names, routine.parts, strict=True):
            yield from deciders(voter, part)
    else:
        yield name, routine


def action_values_of(routine: Routine, observation: Observation) -> list[ActionValues]:
    return routine.action_values(observation) if isinstance(routine, HasActionValues) else []
