"""A turnover: the guard takes over when the time that is left would only just bring the level down."""

from twin.kernel.compiled import Record, inlined
from twin.model.rules import WET_WEATHER_S
from twin.units import DAY_S

PERSISTENCE_S = 6 * 3600.0  # for about this long, the flow of the past hour says more than the day's mean
FLOW_SHARE = 0.5  # by which an inflow may prove higher, or a demand lower, than expected
WET_SHARE = 1.1  # an estimate must pass the threshold by this much, so that the excuse surely holds


@inlined
def turnover_due(rules: Record, sign: float, volume_m3: float, needed_m3s: float, elapsed_s: float) -> bool:
    """`volume_m3` is not signed, since down is down for a filled tank too. NaN is no reading."""
    rules.since_s += elapsed_s
    rules.watched_s = min(rules.watched_s + elapsed_s, DAY_S)
    rules.hour_m3s += (needed_m3s - rules.hour_m3s) * elapsed_s / (WET_WEATHER_S + elapsed_s)
    rules.day_m3s += (needed_m3s - rules.day_m3s) * elapsed_s / max(rules.watched_s, 1.0)
    if volume_m3 <= rules.turnover_m3 or rules.hour_m3s > WET_SHARE * rules.wet_m3s:
        rules.since_s = 0.0
    left_s = max(rules.every_s - rules.since_s - rules.lead_s, 0.0)
    # The hour's mean starts from nothing, so at first it tells nothing.
    worse_m3s = max(sign * (rules.hour_m3s - rules.day_m3s), 0.0) * rules.watched_s / DAY_S
    expected_m3s = rules.day_m3s + sign * worse_m3s * PERSISTENCE_S / (PERSISTENCE_S + left_s)
    fall_m3s = sign * (rules.lowering_m3s - expected_m3s) - FLOW_SHARE * expected_m3s
    above_m3 = volume_m3 - rules.turnover_m3 + rules.lead_s * (expected_m3s if sign > 0 else rules.most_m3s)
    # Once begun it is finished, unless it began on a mean of the first few readings.
    begun = rules.turning and rules.watched_s > WET_WEATHER_S
    return rules.since_s > 0 and (begun or above_m3 > fall_m3s * left_s)
