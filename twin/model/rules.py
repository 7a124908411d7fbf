"""Operating rules: what a station's owner asks of its pumps, whatever controls them."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from twin.durations import seconds
from twin.model.parts import LARGEST, Actuator, Main, NotNegative, Number, Positive, Pump, Tank, require
from twin.model.schema import Table
from twin.units import GRAVITY

MAX_PUMPS = 32
WET_WEATHER_S = 3600.0  # the time constant of the inflow that excuses a turnover
# In the order of a result's counts.
RULES = (
    "min_running",
    "max_running",
    "max_flow_m3s",
    "max_power_kw",
    "max_speed",
    "max_flow_change",
    "turnover",
)


def _a_minute_or_more(duration: str | float) -> str | float:
    require(seconds(duration) >= 60, 'give at least a minute, with its unit, as in "15min" or "24h".')
    return duration


Period = Annotated[str | Number, AfterValidator(_a_minute_or_more)]
Count = Annotated[int, Field(strict=True, ge=0, le=1_000_000)]


class Turnover(Table):
    """Be down to `level_m` that often: a wet well's pump-down, or a reservoir's turnover against water age."""

    level_m: NotNegative
    every: Period
    unless_inflow_above_m3s: Positive | None = None

    @property
    def every_s(self) -> float:
        return seconds(self.every)


class FlowChange(Table):
    """The station's flows at two moments `within` this time of each other differ by at most `flow_m3s`."""

    flow_m3s: Positive
    within: Period

    @property
    def within_s(self) -> float:
        return seconds(self.within)


class Rules(Table):
    """For the pumps that work one tank. A valve among them counts as running while it is open."""

    min_running: Count = 0
    max_running: Annotated[Count, Field(ge=1)] | None = None
    max_flow_m3s: Positive | None = None
    max_power_kw: Positive | None = None
    max_speed: Annotated[Number, Field(ge=0.001, le=1)] | None = None  # of each variable-speed pump
    max_flow_change: FlowChange | None = None
    turnover: Turnover | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(
            self.max_running is None or self.min_running <= self.max_running,
            "min_running is above max_running. Change one.",
        )
        return self

    @property
    def stated(self) -> list[str]:
        return [name for name in RULES if getattr(self, name)]

    def numbers(self) -> dict[str, float]:
        """For compiled code. A rule that is not stated has a bound that never binds, or a period of 0."""
        change, turnover = self.max_flow_change, self.turnover
        return {
            "min_running": self.min_running,
            "max_running": self.max_running or MAX_PUMPS,
            "max_flow_m3s": self.max_flow_m3s or LARGEST,
            "max_power_kw": self.max_power_kw or LARGEST,
            "change_m3s": change.flow_m3s if change else LARGEST,
            "within_ms": round(change.within_s * 1000) if change else 0,
            "turnover_m": turnover.level_m if turnover else 0,
            "every_ms": round(turnover.every_s * 1000) if turnover else 0,
            "wet_m3s": (turnover and turnover.unless_inflow_above_m3s) or LARGEST,
        }

    def top_setting(self, part: Actuator) -> float:
        """Settings go in steps of 0.1%, so a top speed is rounded down to one."""
        limited = self.max_speed and isinstance(part, Pump) and part.variable_speed
        return int((self.max_speed or 1) * 1000 + 1e-6) / 1000 if limited else 1.0


def _slowest_duty(
    pump: Pump, tanks: Mapping[str, Tank], main: Main | None, level_m: float, running: int
) -> tuple[float, float]:
    """Its flow and power at its lowest speed, beside others like it. Reading a plant must not wait for the kernel."""

    def surface_m(name: str | None, outside_m: float | None) -> float:
        if name is None:
            return outside_m or 0.0
        return tanks[name].floor_m + (level_m if name == pump.tank else tanks[name].height_m / 2)

    speed = max(pump.min_speed, 0.001) if pump.variable_speed else 1.0
    lift_m = max(surface_m(pump.to, pump.outlet_m), pump.outlet_m or -np.inf)
    lift_m -= surface_m(pump.source, pump.source_m)
    resistance = pump.friction_m / (pump.flow_m3s or 1) ** 2
    resistance += main.friction_m * (running / main.flow_m3s) ** 2 if main else 0.0
    flow_m3s = pump.flow_m3s or 0.0
    if pump.level_flow_curve:
        flow_m3s = float(np.interp(level_m, *np.transpose(pump.level_flow_curve)))
    elif curve := pump.head_points:
        flows_m3s = np.linspace(curve[-1][0], 0, 400)
        spare_m = np.interp(flows_m3s, *np.transpose(curve)) - resistance * flows_m3s**2
        flow_m3s = float(np.interp(lift_m / speed**2, spare_m, flows_m3s))
    efficiency = np.interp(flow_m3s, *np.transpose(pump.efficiency_curve or [(0, pump.efficiency)]))
    flow_m3s *= speed
    return flow_m3s, GRAVITY * flow_m3s * max(lift_m + resistance * flow_m3s**2, 0.0) / float(efficiency)


def check_caps(
    rules: Rules,
    name: str,
    parts: Mapping[str, Actuator],
    tanks: Mapping[str, Tank],
    mains: Mapping[str, Main],
) -> None:
    """ValueError if the pumps of the tank `name` cannot run slowly enough, at one of their switch levels."""
    pumps = {key: part for key, part in parts.items() if isinstance(part, Pump)}
    if len(pumps) < len(parts):  # a valve can throttle the flow
        return
    switches_m = [m for p in pumps.values() for m in (p.start_level_m, p.stop_level_m) if m is not None]
    levels_m = switches_m or [tanks[name].height_m / 2]
    running = max(rules.min_running, 1)
    who = f"the {running} pumps of min_running need" if running > 1 else "even one pump needs"
    for level_m in (min(levels_m), max(levels_m)):
        duties = [_slowest_duty(p, tanks, mains.get(p.main or ""), level_m, running) for p in pumps.values()]
        least_m3s, least_kw = np.sort(duties, axis=0)[:running].sum(axis=0)
        for key, least, unit in (("max_flow_m3s", least_m3s, "m3/s"), ("max_power_kw", least_kw, "kW")):
            require(
                least <= (getattr(rules, key) or np.inf) * (1 + 1e-9),
                f"{key} is too low: at a level of {level_m:g} m {who} {least:.4g} {unit}. Raise it.",
            )
        for key, (flow_m3s, _) in zip(pumps, duties, strict=True):
            require(
                not rules.max_flow_change or flow_m3s <= rules.max_flow_change.flow_m3s * (1 + 1e-9),
                f"max_flow_change is too low: at a level of {level_m:g} m, starting or stopping {key} changes "
                f"the flow by {flow_m3s:.4g} m3/s. Raise it.",
            )


def _check_turnover(turnover: Turnover, name: str, tank: Tank, parts: Mapping[str, Actuator]) -> None:
    require(
        turnover.level_m < min(tank.height_m, tank.high_float_m or np.inf),
        "turnover.level_m is the level to come down to, and the tank is never above it. Lower it.",
    )
    cut_outs_m = [getattr(part, "dry_run_m", None) or 0.0 for part in parts.values() if part.source == name]
    for what, low_m in (
        ("the floor", 0.0),
        ("reserve_m", tank.reserve_m),
        ("low_float_m", tank.low_float_m or 0.0),
        ("dry_run_m", max(cut_outs_m, default=0.0)),
    ):
        require(turnover.level_m > low_m, f"turnover.level_m must be above {what}, {low_m:g} m. Raise it.")
    require(
        turnover.unless_inflow_above_m3s is None or not any(part.fills for part in parts.values()),
        f"turnover.unless_inflow_above_m3s excuses wet weather, but the pumps fill {name}. Remove it.",
    )


def check_rules(rules: Rules, name: str, tank: Tank, parts: Mapping[str, Actuator]) -> None:
    """ValueError if `parts`, the pumps and valves that work the tank `name`, cannot keep its rules."""
    require(parts, f"no pump works {name}. Name the tank whose level starts and stops the pumps.")
    require(len(parts) <= MAX_PUMPS, f"rules serve a station of at most {MAX_PUMPS} pumps.")
    require(
        len({part.fills for part in parts.values()}) == 1,
        f"some pumps fill {name} by its level and others empty it, so it is unclear which are meant.",
    )
    require(
        rules.min_running <= len(parts),
        f"min_running is {rules.min_running}, but {name} has only {', '.join(parts)}. Lower it.",
    )
    pumps = {key: part for key, part in parts.items() if isinstance(part, Pump)}
    require(pumps or not rules.max_power_kw, f"max_power_kw needs a pump, and only valves work {name}.")
    if rules.max_speed:
        require(
            any(pump.variable_speed for pump in pumps.values()),
            f"max_speed needs a pump with variable_speed = true, and {name} has none.",
        )
        for key, pump in pumps.items():
            require(
                round(pump.min_speed, 3) <= rules.top_setting(pump),
                f"max_speed is below the min_speed of {key}, {pump.min_speed:g}. Raise it.",
            )
    if rules.turnover:
        _check_turnover(rules.turnover, name, tank, parts)
