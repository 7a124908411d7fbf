"""Why the guard overrides a controller: each cause's name in results, and its sentence."""

from twin.kernel.compiled import inlined, layout, row

FOLLOWED, START_LIMIT, ABOVE_RANGE, BELOW_RANGE, STILL_LEVEL, NEAR_LIMIT, STORM, OVERRUN = range(8)
UNAVAILABLE, FAILED, UNKNOWN_STATE, DEAD_SENSOR = range(8, 12)
RULE, TURNOVER, RULE_YIELDS, ZONE_RESERVE, LOW_PRESSURE = range(12, 17)

CAUSES = {
    START_LIMIT: ("start_limit", "holds a pump of {tank} as it is, since its starts for the day run out"),
    ABOVE_RANGE: ("above_range", "brings {tank} down, since the level rose past its operating range"),
    BELOW_RANGE: ("below_range", "lets {tank} rise, since the level fell past its operating range"),
    RULE: ("operating_rule", "changes the settings for {tank}, since they would break an operating rule"),
    TURNOVER: ("turnover", "brings {tank} down, since its turnover is due"),
    RULE_YIELDS: ("rules_give_way", "sets the operating rules of {tank} aside, since a limit is at stake"),
    STILL_LEVEL: (
        "still_level",
        "switches a pump to test the sensor of {tank}, since its level stands still",
    ),
    NEAR_LIMIT: ("near_limit", "pumps harder, since waiting could let the level in {tank} pass its limit"),
    STORM: ("storm", "draws {tank} down, since at this inflow a storm could outrun the pumps"),
    OVERRUN: ("overrun", "holds back, since pumping on could carry the level in {tank} past its limit"),
    ZONE_RESERVE: ("zone_reserve", "changes the pumps around {tank}, since a tank would fall to its reserve"),
    LOW_PRESSURE: ("low_pressure", "changes the pumps around {tank}, since a pressure would be too low"),
    UNAVAILABLE: ("pump_unavailable", "hands {tank} to the level switches, since a pump is not available"),
    FAILED: ("controller_failed", "hands {tank} to the level switches, since the controller gave no number"),
    UNKNOWN_STATE: ("unknown_state", "hands {tank} to the level switches, since this state was never seen"),
    DEAD_SENSOR: ("dead_sensor", "hands {tank} to its floats or fallback settings, since its sensor is dead"),
}

TALLY = layout(overrides=int, steps=int)


@inlined
def count_override(tallies_at: int, cause: int, previous_cause: int) -> None:
    if cause != FOLLOWED:
        tally = row(tallies_at, cause, TALLY)
        tally.steps += 1
        tally.overrides += cause != previous_cause
