"""How a controller did in the stress tests, tank by tank."""

from dataclasses import dataclass, replace
from typing import Literal

from controllers.battery.cases import StressTest
from twin.results import Result
from twin.series import Rows

Grade = Literal["pass", "worse", "fail"]
GRADES: tuple[Grade, ...] = ("pass", "worse", "fail")


@dataclass(frozen=True, eq=False)
class Outcome:
    """One controller in one test."""

    test: StressTest
    results: list[Result]  # one for each of the test's cases
    spells: Rows  # by event, or else by day, and by tank
    grades: dict[str, Grade]  # by tank
    reasons: dict[str, str]  # for each tank that did not pass
    alone: dict[str, Grade]  # the grades, were no tank's spill set against those of its network
    moved: list[str]  # the tanks that spill more while their network spills less
    events: int  # how many struck; 0 if the fault lasts throughout
    harmful_events: int  # those in which some tank spilled or went under its reserve

    @property
    def last_error(self) -> str | None:
        """What the controller raised, if the guard had to take over from it."""
        errors = (result.notes.get("guard", {}).get("last_error") for result in self.results)
        return next(filter(None, errors), None)

    @property
    def grade(self) -> Grade:
        """A controller that raises fails, since the guard's work is no evidence for it."""
        return "fail" if self.last_error else max(self.grades.values(), key=GRADES.index)


@dataclass(frozen=True, eq=False)
class Verdict:
    """One controller in every test. `outcomes[0]` is on the flows as given."""

    outcomes: list[Outcome]

    @property
    def result(self) -> Result:
        """On the whole run as given."""
        return self.outcomes[0].results[0]

    @property
    def failed_tanks(self) -> set[str]:
        return {tank for each in self.outcomes for tank, grade in each.grades.items() if grade == "fail"}

    @property
    def passed(self) -> bool:
        return all(outcome.grade != "fail" for outcome in self.outcomes)

    def failures(self, tank: str) -> list[str]:
        """The names of the tests that a tank failed."""
        return [outcome.test.name for outcome in self.outcomes if outcome.grades[tank] == "fail"]

    def apart(self) -> "Verdict":
        """With no tank excused by what the others gain."""
        return Verdict([replace(each, grades=each.alone) for each in self.outcomes])

    def sentences(self) -> list[str]:
        """What `train` says of it."""
        failures = ", ".join(
            f"{tank} ({', '.join(self.failures(tank))})" for tank in sorted(self.failed_tanks)
        )
        worse = ", ".join(
            each.test.title.lower()
            for each in self.outcomes
            if each.grade == "worse" and each.reasons.keys() - set(each.moved)
        )
        moved = ", ".join(self.outcomes[0].moved)
        return [
            f"It FAILS the stress tests at {failures}; `pumptwin stress` shows how."
            if failures
            else "It passes the stress tests.",
            *[f"It comes to more harm than the switches, by using its range, in: {worse}."] * bool(worse),
            *[f"It moves some of the network's spills to {moved}."] * bool(moved),
        ]
