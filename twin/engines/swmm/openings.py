"""What leaves a tank by gravity: orifices, weirs, outlets and conduits."""

import math

import numpy as np

from twin.engines.swmm.model import Keys, Model, Part
from twin.engines.swmm.sewers import Pipe
from twin.model.parts import GRAVITY, Tank

INLET_COEFFICIENT = 0.65


def _jet_m3s(area_m2: float, head_m: float) -> float:
    return area_m2 * math.sqrt(2 * GRAVITY * head_m)


def orifice(model: Model, link: Part) -> Keys:
    section = model.look_up(model.sections, link.name, "cross-section", link.name)
    height_m = section.height * model.m
    round_hole = section.shape == "CIRCULAR"
    size = {"diameter_m": height_m} if round_hole else {"sides_m": [section.parameter_2 * model.m, height_m]}
    return size | {
        "invert_m": model.offset_m(link.offset, link.from_node),
        "discharge_coefficient": link.discharge_coefficient,
        "in_floor": link.orientation == "BOTTOM",
    }


def gate(model: Model, link: Part, tank: Tank) -> Keys:
    """An orifice that rules open and close, as a valve."""
    keys = orifice(model, link)
    width_m, height_m = keys.get("sides_m") or (keys["diameter_m"] * math.pi / 4, keys["diameter_m"])
    model.assume("rules work this orifice, so it becomes a valve, which passes water one way.", link.name)
    return {
        "flow_m3s": link.discharge_coefficient * _jet_m3s(width_m * height_m, 1),
        "head_m": 1.0,
        "outlet_m": tank.floor_m + keys["invert_m"] + (0 if keys["in_floor"] else height_m / 2),
        "stroke_s": link.hours_to_open * 3600,
    }


def weir(model: Model, link: Part, tank: Tank) -> Keys:
    section = model.look_up(model.sections, link.name, "cross-section", link.name)
    crest_m = model.offset_m(link.height_crest, link.from_node)
    room = (tank.height_m - crest_m) / model.m  # the rest is in the model's units, as its coefficients are
    if room > section.height + 0.001:
        model.leave_out("the top of a weir's opening. Its law holds up to the top of the tank.", link.name)
    head = max(min(room, section.height), 0.01) / 2
    width, coefficient = section.parameter_2, link.discharge_coefficient
    if link.curve_name and link.curve_name != "*":
        coefficient = float(np.interp(head, *np.transpose(model.curve(link.curve_name, link.name))))
    clear = max(width - 0.1 * link.n_end_contractions * head, width / 10)
    flares = link.discharge_coefficient_end * (section.parameter_3 + section.parameter_4) / 2 * head
    conveyance = {  # the flow, over the head to the power of 1.5
        "SIDEFLOW": coefficient * clear**0.83 * head**0.17,
        "V-NOTCH": coefficient * width / 2 / section.height * head,
        "TRAPEZOIDAL": coefficient * width + flares,
    }.get(link.form, coefficient * clear)
    if link.form != "TRANSVERSE" or conveyance != link.discharge_coefficient * width or link.curve_name:
        model.assume("a plain weir stands for it, and passes the same at half its depth.", link.name)
    width = width or head
    return {"crest_m": crest_m, "width_m": width * model.m, "coefficient": conveyance / width * model.m**0.5}


def outlet(model: Model, link: Part, tank: Tank) -> Keys:
    invert_m = model.offset_m(link.offset, link.from_node)
    head_m = max(tank.height_m - invert_m, 0.01) / 2
    if link.curve_name:
        flow = np.interp(head_m / model.m, *np.transpose(model.curve(link.curve_name, link.name)))
    else:
        flow = link.curve_description[0] * (head_m / model.m) ** link.curve_description[1]
    model.assume("an orifice stands for this outlet's rating, and passes the same at half depth.", link.name)
    area_m2 = max(float(flow) * model.m3s / (INLET_COEFFICIENT * _jet_m3s(1, head_m)), 1e-6)
    slot_m = min(math.sqrt(area_m2), head_m / 10)  # low enough to run full
    return {"invert_m": invert_m, "sides_m": [area_m2 / slot_m, slot_m], "in_floor": True}


def conduit(model: Model, pipe: Pipe, tank: Tank) -> Keys:
    """Its inlet or its friction limits it, whichever passes less."""
    invert_m = pipe.upper_m - tank.floor_m
    head_m = max(tank.height_m - invert_m - pipe.diameter_m / 2, pipe.diameter_m / 2)
    fall_m = max(head_m + pipe.upper_m - pipe.lower_m, head_m / 100)
    velocity_heads = 1 + pipe.friction_m(pipe.area_m2) * 2 * GRAVITY
    coefficient = min(INLET_COEFFICIENT, math.sqrt(fall_m / head_m / velocity_heads))
    model.assume("this conduit leaves a tank, so an orifice stands for it, sized for a full tank.", pipe.name)
    sides_m = [pipe.area_m2 / pipe.diameter_m, pipe.diameter_m]
    return {"invert_m": max(invert_m, 0.0), "sides_m": sides_m, "discharge_coefficient": coefficient}
