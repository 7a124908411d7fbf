"""The default agent: for each station, start and stop levels from a dynamic programme over time and inflow."""

from controllers.planner.agent import routine
from controllers.planner.table import station_tables
from controllers.planner.training import train

__all__ = ["routine", "station_tables", "train"]
