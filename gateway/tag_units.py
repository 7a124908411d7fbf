"""Tags in units that only a plant file explains: a level in percent, and a speed in Hz."""

from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap
from twin.model.plant import Plant

_SWITCH_LEVELS = ("start_level", "stop_level")
_SPEEDS = ("applied", "setting", "setpoint", "ballot")


def _rescaled(tag: Tag, gain: float, bias: float, unit: str) -> Tag:
    """Few digits, so that the whole numbers of its scaling stay small."""
    scale, offset = (float(f"{each:.9g}") for each in (tag.scale * gain, tag.offset * gain + bias))
    valid = tag.valid and sorted(bound * gain + bias for bound in tag.valid)
    return Tag.model_validate(
        tag.model_dump() | {"scale": scale, "offset": offset, "unit": unit, "valid": valid}
    )


def in_plant_units(plant: Plant, tags: TagMap) -> TagMap:
    """The same map, with its levels in metres and its speeds as shares of full speed."""
    changed = {}
    for name, tag in tags.tags.items():
        owner, _, word = name.rpartition(".")
        if word in _SWITCH_LEVELS and owner in plant.actuators:
            owner, word = plant.actuators[owner].tank, "level"
        if word == "level" and tag.unit == "%" and owner in plant.tanks:
            if not (ends_m := plant.tanks[owner].sensor_range_m):
                raise ProgramError(f"Tag {name} is in %. Give [tanks.{owner}] its sensor_range_m.")
            changed[name] = _rescaled(tag, (ends_m[1] - ends_m[0]) / 100, ends_m[0], "m")
        elif word in _SPEEDS and tag.unit == "Hz" and owner in plant.pumps:
            if not (rated_hz := plant.pumps[owner].rated_hz):
                raise ProgramError(f"Tag {name} is in Hz. Give [pumps.{owner}] its rated_hz.")
            changed[name] = _rescaled(tag, 1 / rated_hz, 0, "")
    return tags.model_copy(update={"tags": tags.tags | changed}) if changed else tags
