"""How long a step may be before it changes what a plant does.

A switch sees its level on average half a step late, at each end of its band. So a cycle holds half a step
of the pump's flow more than it should, and the starts are too few by that share of the band.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

from twin.model.parts import Actuator, Link, Orifice, Pump, Tank, Valve, Weir
from twin.units import GRAVITY

STEPS_MS = (30_000, 20_000, 15_000, 10_000, 5000, 2000, 1000, 500, 200, 100)
FINE_ERROR = 0.01  # of the starts, with the step left out
NAMED_ERROR = 0.05  # of the starts; a step that may miss more is named in the result
TANK_SHARE = 0.02  # the most of a tank that one link moves in a step


def _most_flow_m3s(link: Link, tanks: Mapping[str, Tank]) -> float:
    if link.level_flow_curve:
        return max(flow_m3s for _, flow_m3s in link.level_flow_curve)
    if isinstance(link, Weir):  # under a head of a tenth of the tank, since it holds the level near its crest
        return link.coefficient * (link.width_m or 0) * (tanks[link.source].height_m / 10) ** 1.5
    if isinstance(link, Orifice):
        area_m2 = math.prod(link.sides_m) if link.sides_m else math.pi / 4 * (link.diameter_m or 0) ** 2
        return link.discharge_coefficient * area_m2 * math.sqrt(2 * GRAVITY * tanks[link.source].height_m)
    assert isinstance(link, Pump | Valve)
    if isinstance(link, Pump) and link.head_curve:
        return link.head_curve[-1][0]
    return link.flow_m3s or 0.0


def _cycle_s(part: Actuator, tank: Tank, flow_m3s: float) -> float:
    """The time that the flow takes over the band, or over as much as the pump's timers make it move."""
    if part.start_level_m is None or part.stop_level_m is None or part.start_level_m == part.stop_level_m:
        return math.inf
    band_s = abs(tank.volume_m3(part.start_level_m) - tank.volume_m3(part.stop_level_m)) / flow_m3s
    if not isinstance(part, Pump):
        return band_s
    spacing_s = 3600 / (part.max_starts_per_hour or math.inf)
    return max(band_s, (part.min_run_s + part.min_rest_s) / 4, spacing_s / 4)


def _room_s(part: Actuator, tank: Tank, flow_m3s: float) -> float:
    """The time that the flow takes from its upper switch level to the top."""
    upper_m = max(part.start_level_m or 0, part.stop_level_m or 0)
    return (tank.volume_m3(tank.height_m) - tank.volume_m3(upper_m)) / flow_m3s or math.inf


def _longest_steps_s(link: Link, tanks: Mapping[str, Tank]) -> Iterator[float]:
    flow_m3s = _most_flow_m3s(link, tanks) or 1e-12
    for name in filter(None, (link.source, link.to)):
        yield TANK_SHARE * tanks[name].volume_m3(tanks[name].height_m) / flow_m3s
    if link.travel_time_s:
        yield link.travel_time_s / 4
    if isinstance(link, Actuator):
        yield 2 * FINE_ERROR * _cycle_s(link, tanks[link.tank], flow_m3s)
        yield _room_s(link, tanks[link.tank], flow_m3s) / 4


def fine_step_s(tanks: Mapping[str, Tank], links: Iterable[Link], interval_s: float | None) -> float:
    """The longest round step, from 0.1 s to 30 s, that is fine enough and divides the control interval."""
    longest_s = min((step_s for link in links for step_s in _longest_steps_s(link, tanks)), default=math.inf)
    interval_ms = round((interval_s or 0) * 1000)
    fitting = (step_ms for step_ms in STEPS_MS if step_ms <= 1000 * longest_s and not interval_ms % step_ms)
    return next(fitting, math.gcd(STEPS_MS[-1], interval_ms)) / 1000


def distortions(pump: Pump, tank: Tank, flow_m3s: float, step_s: float, spilled: bool) -> list[str]:
    """What a step does to the figures of a pump that ran at this flow. Empty if it is fine enough."""
    overshoot = step_s / 2 / _cycle_s(pump, tank, flow_m3s)
    found = [f"starts may be about {overshoot / (1 + overshoot):.0%} too few"] * (overshoot > NAMED_ERROR)
    return found + ["the overflow may be the step's doing"] * (
        spilled and step_s > _room_s(pump, tank, flow_m3s)
    )
