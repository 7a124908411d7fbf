"""How a trial run did at each station, against the level switches on the same flows.

A search tries a candidate at every station in one run and scores each station alone, so its time grows in
step with the size of the plant.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple, TypeVar

from controllers.stations import Station
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.seams import AnyController, Progress
from twin.simulation import simulate

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MORE_STARTS = 2  # times as often as under the level switches
DAILY_STARTS = 2  # for each pump, if that is more


class Score(NamedTuple):
    cost: (
        float  # with its share of the demand charge, and the water that it left unmoved at its own mean price
    )
    start_share: float  # of the starts that it is allowed
    harmful: bool


def in_threads(function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """The twin and value iteration release the GIL, so threads use every core."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


@contextmanager
def beside() -> Iterator[tuple[ThreadPoolExecutor, Progress]]:
    """A thread for runs beside the block's work. Those that are given the Progress stop when the block is left."""
    left = Event()

    def carry_on(share: float) -> None:
        if left.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool, carry_on
        finally:
            left.set()
            pool.shutdown(cancel_futures=True)


def to_blame(found: list[Station], tanks: set[str], changed: list[bool]) -> list[int]:
    """The changed stations at these tanks or, if there are none, those that pump to or from them."""
    numbers = [number for number in range(len(found)) if changed[number]]
    return [number for number in numbers if found[number].tank in tanks] or [
        number for number in numbers if tanks & found[number].neighbours
    ]


@dataclass(frozen=True, eq=False)
class Trials:
    plant: Plant
    conditions: Conditions
    stations: list[Station]
    present: Result  # under the level switches
    most_harm: float = 1.0  # times theirs

    def run(self, controller: AnyController) -> Result:
        return simulate(self.plant, self.conditions, controller)

    def scores(self, result: Result) -> list[Score]:
        return [
            Score(
                self._cost(station, result), self._start_share(station, result), self._harms(station, result)
            )
            for station in self.stations
        ]

    def _cost(self, station: Station, result: Result) -> float:
        pumps = [result.pumps[name] for name in station.pumps if name in result.pumps]
        tank, own = self.plant.tanks[station.tank], result.tanks[station.tank]
        stored_m3 = tank.volume_m3(own.final_level_m) - tank.volume_m3(tank.initial_level_m)
        unmoved_m3 = own.shortfall_m3 - stored_m3 if station.fills else own.overflow_m3 + stored_m3
        pumped_m3 = sum(pump.pumped_m3 for pump in pumps)
        cost = sum(
            pump.cost + result.demand_cost * pump.energy_kwh / (result.energy_kwh or 1) for pump in pumps
        )
        return cost * (1 + unmoved_m3 / pumped_m3) if pumped_m3 else 0.0

    def start_limits(self, station: Station) -> dict[tuple[str, ...], float]:
        """For the whole run. A pump with `max_starts_per_day` is held to that. The other on/off pumps share one."""
        days = math.ceil(self.conditions.duration_s / 86_400)
        pumps = {name: self.plant.pumps[name] for name in station.pumps if name in self.plant.pumps}
        limits: dict[tuple[str, ...], float] = {
            (name,): pump.max_starts_per_day * days for name, pump in pumps.items() if pump.max_starts_per_day
        }
        if others := tuple(
            name for name, pump in pumps.items() if not (pump.max_starts_per_day or pump.variable_speed)
        ):
            present = sum(self.present.pumps[name].starts for name in others)
            limits[others] = max(MORE_STARTS * present, DAILY_STARTS * days * len(others))
        return limits

    def _start_share(self, station: Station, result: Result) -> float:
        limits = self.start_limits(station).items()
        return max(
            (sum(result.pumps[name].starts for name in names) / most for names, most in limits), default=0.0
        )

    def _harms(self, station: Station, result: Result) -> bool:
        tried, present = result.tanks[station.tank], self.present.tanks[station.tank]
        return any(
            getattr(tried, harm) > self.most_harm * getattr(present, harm)
            for harm in ("overflow_m3", "shortfall_m3", "below_reserve_s")
        )
