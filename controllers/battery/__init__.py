"""The stress battery: faults and hard weather, with any controller judged beside the level switches."""

from controllers.battery.cases import StressTest
from controllers.battery.grading import Battery
from controllers.battery.verdict import Outcome, Verdict

__all__ = ["Battery", "Outcome", "StressTest", "Verdict"]
