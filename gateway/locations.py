"""Where a map's tags lie in a program that we compile ourselves, in process or in the soft-PLC."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from gateway.signals import SIGNALS, STAMP, Signals
from plc_programs.errors import ProgramError
from plc_programs.locations import AREAS, Location
from plc_programs.tags import NAMESPACE, Tag, TagMap

if TYPE_CHECKING:
    from plc_programs.compiler import Program

_MOST_NAMED = 40


def _at_address(tag: Tag) -> str | None:
    """The location that OpenPLC's map gives a tag's Modbus address."""
    if tag.point and tag.data_type:
        bits = 16 if tag.bit is not None else tag.data_type.bits
        for key, area in AREAS.items():
            offset, within = divmod(tag.point.address - area.start, area.span)
            if (area.table, area.bits, within) == (tag.point.table, bits, 0) and 0 <= offset < area.size:
                return str(Location(key, offset))
    return None


def place_of(name: str, tag: Tag) -> str:
    """A tag's variable, or else its location."""
    if place := tag.variable or _at_address(tag):
        return place
    raise ProgramError(f"Tag {name} is at no location of the program. Give it at, such as %IW0, or variable.")


def mentions(program: "Program") -> Counter[str]:
    """How often each name and location stands in the text."""
    return Counter(re.findall(r"%[A-Z]+[\d.]*\d|\w+", program.source.upper()))


def check_use(program: "Program", signals: Signals) -> None:
    """A location that the program never names would hold 0 for ever, and the run would look sound.

    A program may ignore some readings, but not all, and must set each output of the map.
    """
    named = {*mentions(program), *(each.location for each in program.variables)}
    with_arrays = re.findall(r"AT\s+(%[A-Z]+)[\d.]+\s*:\s*ARRAY", program.source.upper())
    readings = signals.names("level", "high_float", "low_float")
    for names in (readings, *([name] for name in signals.names("setting", "run"))):
        tags = [signals.tags[name] for name in names]
        places = [None if tag.variable else _at_address(tag) for tag in tags]
        if all(place and place not in named and place[:3] not in with_arrays for place in places):
            raise ProgramError(f"{program.name} does not use {places[0]}, where the map has {names[0]}.")


def _fed(program: "Program", signals: Signals) -> list[int]:
    """Where in the program's memory the map's signals and constants lie."""
    tags = signals.tags
    feeding = [
        tags[name] for name in (*signals.names(*SIGNALS), *tags.held, *filter(STAMP.fullmatch, tags.tags))
    ]
    return [program.variable(place).offset for tag in feeding if (place := tag.variable or _at_address(tag))]


def unset_remarks(program: "Program", signals: Signals) -> list[str]:
    """For a result. A screen or an I/O mapping may set these on the station, but the files do not say."""
    fed = _fed(program, signals) if program.never_set else []
    names = [each.name for each in program.never_set if each.offset not in fed]
    remark = f"Nothing sets {', '.join(names[:_MOST_NAMED])}, which the program read as 0. A tag's value can."
    return [remark] if names else []


def check_inputs(program: "Program", signals: Signals) -> None:
    """An input that nothing feeds would read 0 for ever, so that a healthy stop circuit looked pressed."""
    tags, held = signals.tags, signals.tags.held
    for name in signals.names("setting", "run"):
        if name in held:
            raise ProgramError(f"Tag {name} comes from the program, so it cannot have a value. Remove value.")
    for name, value in held.items():
        variable = program.variable(place_of(name, tags[name]))
        raw = tags[name].scaling.to_raw(value)
        if variable.type_name == "BOOL" and raw not in (0, 1):
            raise ProgramError(f"Tag {name}: {variable.name} is a BOOL, so its value must be true or false.")
    fed = _fed(program, signals) if program.inputs else []
    unfed = [each for each in program.inputs if not any(offset in each.span for offset in fed)]
    if not unfed:
        return
    names = [
        f"{each.name} ({each.location})" if each.location not in (None, each.name) else each.name
        for each in unfed
    ]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    first = unfed[0]
    raise ProgramError(
        f"{program.name} reads {', '.join(names[:_MOST_NAMED])}{more}, which nothing feeds. In the tag map, give "
        f'each a signal of the plant or a constant, such as [tags."{first.name.replace(".", "_")}"] with '
        f'variable = "{first.name}" and value = 1.'
    )


def soft_plc_protocol(signals: Signals) -> str:
    """Modbus, unless a signal has no address, or is an input in %I, which Modbus cannot write."""
    held = signals.tags.held
    points = {name: signals.tags[name].point for name in (*signals.names(*SIGNALS), *held)}
    inputs = {name for name, point in points.items() if point and point.table in ("input", "discrete")}
    return (
        "modbus"
        if all(points.values()) and inputs.isdisjoint([*signals.names(*signals.measured()), *held])
        else "opcua"
    )


def with_soft_plc_nodes(program: "Program", signals: Signals) -> TagMap:
    """The map with the soft-PLC's node for each signal, in place of any that it has for another PLC."""
    tags = dict(signals.tags.tags)
    for name in (*signals.names(*SIGNALS), *signals.tags.held):
        place = _at_address(tags[name])
        if not place and (named := tags[name].variable):
            variable = program.variable(named)
            place = ".".join(filter(None, (variable.instance, variable.name)))
        if place:
            tags[name] = tags[name].model_copy(update={"node": f"nsu={NAMESPACE};s={place}"})
    return signals.tags.model_copy(update={"tags": tags})
