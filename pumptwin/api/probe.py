"""Live, decoded values of a PLC, read only, for commissioning."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from gateway.links.addresses import MODBUS, parse_url
from gateway.links.link import Reading
from gateway.links.registry import connect_read_only
from plc_programs.tags import TagMap, load_tags
from twin.errors import InputError, RunError

MIN_INTERVAL_S = 0.01


@dataclass(frozen=True)
class ProbedTag:
    place: str
    unit: str  # SI
    reading: Reading


@dataclass(frozen=True)
class Probe:
    """Every tag at one moment."""

    url: str
    time: datetime
    tags: dict[str, ProbedTag]

    def to_dict(self) -> dict[str, Any]:
        """For JSON, which has null in place of NaN and infinity."""
        tags = {
            name: {"place": tag.place, "unit": tag.unit}
            | {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in tag.reading._asdict().items()
            }
            for name, tag in self.tags.items()
        }
        return {"format": 1, "url": self.url, "time": self.time.isoformat(), "tags": tags}


def probe(
    url: str,
    tags: str | os.PathLike[str] | None = None,
    plant: str | os.PathLike[str] | None = None,
    count: int | None = 1,
    interval_s: float = 1.0,
) -> Iterator[Probe]:
    """Read every tag of a PLC, and write nothing.

    Args:
        url: The PLC's.
        tags, plant: The map is the file `tags`, else the default map of `plant`, else that of the poster
            plant.
        count: How many times to read, or None for no end.
        interval_s: The time between reads.

    Returns:
        An iterator of the reads. An outage after the first shows as bad readings.

    Raises:
        InputError: The URL or an option cannot be used.
        ProgramError: The tag map is wrong.
        RunError: The PLC cannot be reached at first.
    """
    if interval_s < MIN_INTERVAL_S:
        raise InputError(f"The interval must be at least {MIN_INTERVAL_S} s.")
    over_modbus = parse_url(url).scheme == MODBUS
    tag_map = _choose_tags(tags, plant)
    places = {
        name: (tag.at or f"{tag.table} {tag.address}" if over_modbus else str(tag_map.node(name)))
        + ("" if tag.bit is None else f" bit {tag.bit}")
        for name, tag in tag_map.tags.items()
        if tag.point or not over_modbus
    }
    if not places:
        raise InputError("No tag has a Modbus address. Give each one at, or table and address.")
    with connect_read_only(url, tag_map) as link:
        for number in itertools.count() if count is None else range(count):
            if number:
                time.sleep(interval_s)
            readings = link.read(places)
            if not number and link.interruptions:
                raise RunError(next(iter(readings.values())).fault)
            found = {name: ProbedTag(places[name], tag_map[name].si_unit, readings[name]) for name in places}
            yield Probe(link.url, datetime.now(UTC), found)


def _choose_tags(tags: str | os.PathLike[str] | None, plant: str | os.PathLike[str] | None) -> TagMap:
    if tags and plant:
        raise InputError("Give either --tags or --plant, not both.")
    if tags:
        return load_tags(tags)
    from pumptwin.api.export import default_tags
    from twin.model.plant import load_plant

    return default_tags(load_plant(plant or "poster"))
