"""The tables in which a run's breaches of the operating rules are counted."""

import math

import numpy as np

from twin.kernel.breaches import BREACH, MEMBER, RULED_STATION, SLOT, SLOTS
from twin.kernel.compiled import Rows, address
from twin.model.plant import Plant
from twin.model.rules import RULES


class Breaches:
    def __init__(self, plant: Plant) -> None:
        self._rules, self._rows = plant.rules, {name: number for number, name in enumerate(plant.rules)}
        self.stations = np.zeros(len(plant.rules), RULED_STATION)
        self._slots = np.zeros((len(plant.rules), SLOTS), SLOT)
        self._slots["low_m3s"], self._slots["high_m3s"] = math.inf, -math.inf
        self._breaches = np.zeros((len(plant.rules), len(RULES)), BREACH)
        self._members: list[Rows] = []
        for number, (name, rules) in enumerate(plant.rules.items()):
            station, parts = self.stations[number], enumerate(plant.actuators.values())
            members = [(drive, 1.0) for drive, part in parts if part.tank == name]
            self._members.append(np.array(members, MEMBER))
            station["tank"], station["count"] = list(plant.tanks).index(name), len(members)
            for field, rows in (
                ("members", self._members),
                ("slots", self._slots),
                ("breaches", self._breaches),
            ):
                station[f"{field}_at"] = address(rows[number])
            for field, value in rules.numbers().items():
                station[field] = value
        self.take_top_speeds(plant)

    def take_top_speeds(self, plant: Plant) -> None:
        for rules, members in zip(self._rules.values(), self._members, strict=True):
            parts = list(plant.actuators.values())
            members["top_setting"] = [rules.top_setting(parts[drive]) for drive in members["drive"]]

    def changing(self) -> list[Rows]:
        return [self.stations, self._slots, self._breaches] if self._rules else []

    def total(self, field: str, tank: str | None = None) -> dict[str, int]:
        """A field of BREACH for each rule that the plant file states: at one tank, or summed over all."""
        totals: dict[str, int] = {}
        for name in self._rows if tank is None else self._rows.keys() & {tank}:
            for rule in self._rules[name].stated:
                totals[rule] = totals.get(rule, 0) + int(
                    self._breaches[field][self._rows[name], RULES.index(rule)]
                )
        return totals
