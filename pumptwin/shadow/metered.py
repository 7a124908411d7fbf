"""The test of the model against a log's meters of flow and power."""

from dataclasses import dataclass

from twin.estimation.meters import FEWEST_ROWS, Total
from twin.wording import amount

TOLERATED = 0.10  # error in a pump's flow or energy
TOLERATED_ENERGY = 0.05  # error in the energy of all metered pumps
MAIN_SHARE = 0.10  # of the pumping, for a pump that has to pass


@dataclass(frozen=True)
class Metered:
    totals: list[Total]

    def _sound(self, quantity: str) -> list[Total]:
        return [each for each in self.totals if each.quantity == quantity and each.follows]

    def of_flow(self, pump: str) -> Total | None:
        return next(
            (each for each in self._sound("flow") if pump in each.pumps and each.rows >= FEWEST_ROWS), None
        )

    def sums(self, quantity: str) -> dict[str, float] | None:
        sums = {key: sum(getattr(each, key) for each in self._sound(quantity)) for key in ("metered", "twin")}
        return sums if sums["metered"] > 0 else None

    def agrees(self, meter: Total) -> bool:
        """A meter that counts little of the work may be further out, as far as that matters no more."""
        least = MAIN_SHARE * sum(each.metered for each in self._sound(meter.quantity))
        return abs(meter.twin - meter.metered) <= TOLERATED * max(meter.metered, least)

    def energy_problems(self) -> list[str]:
        if (sums := self.sums("power")) and abs(sums["twin"] / sums["metered"] - 1) > TOLERATED_ENERGY:
            return [
                f"The twin uses {sums['twin'] / sums['metered']:.0%} of the energy that the meters show. "
                "Calibrate the plant file on this log."
            ]
        return [
            f"The twin uses {each.twin / (each.metered or 1e-9):.0%} of the energy that column {each.header!r} shows."
            for each in self._sound("power")
            if not self.agrees(each)
        ]

    def remarks(self) -> list[str]:
        remarks = [
            f"The twin's {what} is {amount(sums['twin'])} {unit}, against {amount(sums['metered'])} on the meters "
            f"({sums['twin'] / sums['metered'] - 1:+z.1%})."
            for quantity, what, unit in (("flow", "pumped volume", "m3"), ("power", "energy", "kWh"))
            if (sums := self.sums(quantity))
        ]
        remarks += [
            f"Column {each.header!r} does not follow its pumps, so it tested nothing."
            for each in self.totals
            if not each.follows
        ]
        if not self.sums("power"):
            remarks.append(
                "No meter has checked the twin's energy: costs rest on the plant file's efficiencies."
            )
        return remarks
