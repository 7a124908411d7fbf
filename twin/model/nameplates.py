"""Constants that a station's controls derive from its drawings."""

import math

import numpy as np

from twin.kernel.compiled import Record, Rows, address
from twin.kernel.records import FRUSTUM, PRISM, TABULATED
from twin.model.parts import Actuator, Main, Pump, Tank, Valve
from twin.model.plant import Plant
from twin.units import GRAVITY

SHUTOFF_SHARE = 0.4  # of its power at its best; the low end of what centrifugal pumps draw at no flow


def describe_shape(described: Record, tank: Tank) -> Rows:
    """Fill in a record's shape. The caller keeps the returned knots alive."""
    curve = np.array(tank.volume_curve or [], dtype=np.float64).reshape(-1, 2)
    knots = np.concatenate((curve, curve[:, ::-1]))
    described["a"], described["b"], described["c"] = _, flare, bend = tank.area_polynomial()
    described["shape"] = TABULATED if len(curve) else FRUSTUM if flare or bend else PRISM
    described["knots_at"], described["knot_count"], described["height_m"] = (
        address(knots),
        len(curve),
        tank.height_m,
    )
    return knots


def static_lift_m(plant: Plant, part: Actuator, level_m: float | None = None) -> float:
    """The lift with its own tank at `level_m`, and otherwise with tanks half full."""

    def surface_m(name: str | None, outside_m: float | None) -> float:
        if name is None:
            return outside_m or 0.0
        tank = plant.tanks[name]
        return tank.floor_m + (level_m if name == part.tank and level_m is not None else tank.height_m / 2)

    delivery_m = max(surface_m(part.to, part.outlet_m), -math.inf if part.outlet_m is None else part.outlet_m)
    return delivery_m - surface_m(part.source, part.source_m)


def pipe_resistance(pipe: Pump | Main) -> float:
    return pipe.friction_m / (pipe.flow_m3s or 1) ** 2


def rated_flow_m3s(plant: Plant, part: Actuator, together: bool = False) -> float:
    """Its flow at full setting with tanks half full: alone, or together with the others on its main."""
    assert isinstance(part, Pump | Valve)
    if part.level_flow_curve and part.source:
        return float(np.interp(plant.tanks[part.source].height_m / 2, *np.transpose(part.level_flow_curve)))
    if isinstance(part, Valve) or not part.head_curve:
        return part.flow_m3s or 0.0
    resistance = pipe_resistance(part)
    if part.main:
        sharing = sum(pump.main == part.main for pump in plant.pumps.values()) if together else 1
        resistance += pipe_resistance(plant.mains[part.main]) * sharing**2
    curve = part.head_points
    flows_m3s = np.linspace(curve[-1][0], 0, 400)
    spare_m = np.interp(flows_m3s, *np.transpose(curve)) - resistance * flows_m3s**2
    return float(f"{np.interp(static_lift_m(plant, part), spare_m, flows_m3s):.5g}")


def describe_curve(drive: Record, plant: Plant, pump: Pump) -> None:
    """Fit a parabola to the working part of a head curve. A PLC can evaluate that on every step."""
    duty_m3s, height_m = rated_flow_m3s(plant, pump), plant.tanks[pump.tank].height_m
    curve = pump.head_points
    if not curve or not 0 < duty_m3s < curve[-1][0]:
        return
    flows_m3s = np.linspace(0.25 * duty_m3s, min(1.25 * duty_m3s, curve[-1][0]), 21)
    shutoff_m = np.polyfit(flows_m3s**2, np.interp(flows_m3s, *np.transpose(curve)), 1)[1]
    lowest_m, highest_m = (static_lift_m(plant, pump, level_m) for level_m in (0, height_m))
    main_resistance = pipe_resistance(plant.mains[pump.main]) if pump.main else 0.0
    # It passes through the duty point.
    resistance = (shutoff_m - (lowest_m + highest_m) / 2) / duty_m3s**2 - main_resistance
    if resistance > 0:
        fitted = {"shutoff_m": shutoff_m, "resistance": resistance, "main_resistance": main_resistance}
        for name, value in (
            fitted | {"lift_m": lowest_m, "lift_per_m": (highest_m - lowest_m) / height_m}
        ).items():
            drive[name] = float(f"{value:.5g}")


def least_power_kw(pump: Pump) -> float:
    """What it draws at full speed against a closed valve, and so at least anywhere on its head curve."""
    if pump.shutoff_power_kw is not None or not pump.head_curve:
        return pump.shutoff_power_kw or 0.0
    curve = np.transpose(pump.head_points)
    flows_m3s = np.linspace(curve[0, 0], curve[0, -1], 101)
    best = max(share for _, share in pump.efficiency_curve or [(0, pump.efficiency)])
    return SHUTOFF_SHARE * GRAVITY * float(np.max(flows_m3s * np.interp(flows_m3s, *curve))) / best


def notches(part: Actuator) -> int:
    """How many settings it has above 0."""
    if isinstance(part, Valve):
        return {"binary": 1, "tenths": 10, "continuous": 1000}[part.positions]
    return 1000 if isinstance(part, Pump) and part.variable_speed else 1


def start_spacing_ms(pump: Pump) -> int:
    """Starts are spread evenly, so that no hour, wherever it begins, holds too many."""
    return math.ceil(3_600_000 / pump.max_starts_per_hour) if pump.max_starts_per_hour else 0


def filter_s(plant: Plant, tank: Tank, largest_m3s: float) -> float:
    """The inflow estimate's time constant: long enough for a pump to move the level well past 1 mm."""
    area_m2 = tank.volume_m3(tank.height_m) / tank.height_m
    return float(round(max(4 * plant.step_s, min(0.05 * area_m2 / (largest_m3s or math.inf), 900)), 3))
