"""A controller of your own. Try it from the project's folder:

pumptwin run storm-station --storms --controller plc --controller examples/controller.py:NightPumping
"""

import pumptwin


class NightPumping:
    """Empty the well while power is cheap, and leave the day to the guard."""

    def reset(self, plant: pumptwin.Plant, seed: int) -> None:
        self.cheap_per_kwh = plant.tariff.price_per_kwh

    def decide(self, observation: pumptwin.Observation) -> dict[str, float]:
        cheap = observation.price_per_kwh <= self.cheap_per_kwh
        level_m = observation.level_m("well")
        return {"p1": float(level_m > (1 if cheap else 6)), "p2": float(cheap and level_m > 4)}
