"""Copies of the kernel's tables."""

from collections.abc import Sequence

from twin.errors import InputError
from twin.series import Rows


def save_rows(tables: Sequence[Rows]) -> list[Rows]:
    return [rows.copy() for rows in tables]


def restore_rows(tables: Sequence[Rows], saved: Sequence[Rows]) -> None:
    """Addresses belong to their owner, so they stay as they are."""
    # Compiled code trusts the counts in these tables.
    if [(rows.dtype, rows.shape) for rows in tables] != [(rows.dtype, rows.shape) for rows in saved]:
        raise InputError("That state was saved from another plant, controller or version of pumptwin.")
    for rows, old in zip(tables, saved, strict=True):
        for field in rows.dtype.names or [...]:
            if not str(field).endswith("_at"):
                rows[field] = old[field]
