"""Storage units, and junctions that serve as wells, as tanks."""

import math

import numpy as np

from twin.engines.swmm.model import Keys, Model, Part
from twin.engines.swmm.sewers import Sewers
from twin.series import Floats

MANHOLE_M2 = 1.167  # SWMM's least surface area, where the model gives none
SLICES = 40


def _least_area_m2(model: Model) -> float:
    return float(model.options.get("MIN_SURFAREA", 0)) * model.m**2 or MANHOLE_M2


def _table(model: Model, levels_m: Floats, volumes_m3: Floats) -> Keys:
    # A volume has to rise with the level, even where the model gives no area.
    slices_m3 = np.maximum(np.diff(volumes_m3), 0.01 * _least_area_m2(model) * np.diff(levels_m))
    return {"volume_curve": np.column_stack((levels_m, np.append(0, slices_m3.cumsum()))).tolist()}


def _tabular(model: Model, unit: Part, height_m: float) -> Keys:
    depths_m, areas_m2 = np.transpose(model.curve(unit.data, unit.name)) * [[model.m], [model.m**2]]
    if depths_m[0] > 0:
        depths_m, areas_m2 = np.append(0, depths_m), np.append(0, areas_m2)
    if len(depths_m) > 1 and depths_m[-1] < height_m:  # SWMM carries the last slope on
        slope_m = (areas_m2[-1] - areas_m2[-2]) / (depths_m[-1] - depths_m[-2])
        top_m2 = max(areas_m2[-1] + slope_m * (height_m - depths_m[-1]), 0)
        depths_m, areas_m2 = np.append(depths_m, height_m), np.append(areas_m2, top_m2)
    if np.ptp(areas_m2) == 0:
        return {"area_m2": float(areas_m2[0]) or _least_area_m2(model)}
    bends_m = depths_m[depths_m < height_m][:: len(depths_m) // 500 + 1]
    levels_m = np.unique(np.append(np.linspace(0, height_m, SLICES + 1), bends_m).round(4))
    surface_m2 = np.interp((levels_m[1:] + levels_m[:-1]) / 2, depths_m, areas_m2)
    return _table(model, levels_m, np.append(0, np.cumsum(surface_m2 * np.diff(levels_m))))


def _power_law(model: Model, factor: float, power: float, base: float, height_m: float) -> Keys:
    if factor == 0 or power == 0:
        return {"area_m2": (factor + base) * model.m**2 or _least_area_m2(model)}
    depths = np.linspace(0, height_m, SLICES + 1) / model.m
    volumes = base * depths + factor * depths ** (power + 1) / (power + 1)
    return _table(model, depths * model.m, volumes * model.m**3)


def _shape(model: Model, unit: Part, height_m: float) -> Keys:
    if unit.kind == "TABULAR":
        return _tabular(model, unit, height_m)
    first, second, third = map(float, unit.data)
    if unit.kind == "FUNCTIONAL":
        return _power_law(model, first, second, third, height_m)
    if unit.kind == "PARABOLOID":
        return _power_law(model, math.pi / 4 * first * second / third, 1, 0, height_m)
    length_m, width_m, flare_m = first * model.m, second * model.m, 2 * third * height_m
    if unit.kind == "PYRAMIDAL":
        return {"sides_m": [length_m, width_m], "top_sides_m": [length_m + flare_m, width_m + flare_m]}
    area_m2 = math.pi / 4 * length_m * width_m
    if unit.kind == "CONICAL":
        return {"area_m2": area_m2, "top_area_m2": area_m2 * (1 + flare_m / length_m) ** 2}
    return {"area_m2": area_m2}


def _crown_m(sewers: Sewers, node: str, link: Part) -> float:
    """The top of a link's opening, above the node's floor."""
    model = sewers.model
    if pipe := sewers.pipes.get(link.name):
        return (pipe.lower_m if pipe.to == node else pipe.upper_m) + pipe.diameter_m - model.floor_m(node)
    if link.from_node != node or link.name not in model.sections:
        return 0.0
    offset = link.height_crest if link.section == "WEIRS" else getattr(link, "offset", 0.0)
    return float(model.offset_m(offset, node) + model.sections[link.name].height * model.m)


def tank(sewers: Sewers, node: Part) -> Keys:
    model, links = sewers.model, sewers.touching[node.name]
    height_m = getattr(node, "depth_max", 0) * model.m
    if node.section != "STORAGE" or height_m == 0:
        height_m = max([height_m, *(_crown_m(sewers, node.name, link) for link in links)])
    if (height_m := round(height_m, 3)) == 0:
        height_m = 1.0
        model.assume("it has no depth, so it is given 1 m.", node.name)
    if node.section == "STORAGE":
        shape = _shape(model, node, height_m)
        if node.frac_evaporation > 0 or node.hydraulic_conductivity > 0 or node.suction_head > 0:
            model.leave_out("evaporation and seepage from a storage unit.", node.name)
    else:
        pipes = [sewers.pipes[link.name] for link in links if link.name in sewers.pipes]
        held_m3 = sum(pipe.area_m2 * pipe.length_m / 2 for pipe in pipes)
        shape = {"area_m2": _least_area_m2(model) + held_m3 / height_m}
        model.assume(
            "the level in this junction matters, so it becomes a tank that holds its manhole and half of each of its "
            "conduits. Give it its real shape.",
            node.name,
        )
    if getattr(node, "depth_surcharge", 0) > 0 or getattr(node, "area_ponded", 0) > 0:
        model.leave_out("surcharge and ponding. Water above the full depth spills.", node.name)
    initial_m = getattr(node, "depth_init", 0) * model.m
    if initial_m > height_m + 0.001:
        model.assume("it begins full, since its initial depth is above its top.", node.name)
    level_m = min(initial_m, height_m)
    return {"height_m": height_m, "initial_level_m": level_m, "floor_m": model.floor_m(node.name)} | shape
