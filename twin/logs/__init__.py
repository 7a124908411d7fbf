"""Logs as utilities export them, read into series in SI units. Nothing is guessed."""

from typing import TYPE_CHECKING, Any

from twin.logs.records import Column, ColumnNotes, Log, LogOptions, as_keys

if TYPE_CHECKING:
    from twin.logs.reader import log_units, read_log

__all__ = ["Column", "ColumnNotes", "Log", "LogOptions", "as_keys", "log_units", "read_log"]


def __getattr__(name: str) -> Any:
    # Runs without a log should not wait for polars to load.
    if name not in __all__:
        raise AttributeError(name)
    from twin.logs import reader

    return getattr(reader, name)
