"""The default agent where stations drain into each other: the planner's tables, under a rule of levels."""

from controllers.network.rule import routine
from controllers.network.training import train

__all__ = ["routine", "train"]
