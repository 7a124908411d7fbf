"""The default agent: for each station, start and stop levels by time and inflow, from value iteration."""

from controllers.planner.table import routine, station_tables
from controllers.planner.training import train

__all__ = ["routine", "station_tables", "train"]
