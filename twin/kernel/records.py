"""The layout of every table.

PANEL, GAUGE, DRIVE and METER are all that a controller sees: what a station measures, and its
nameplates. The rest is the true state of the water, which only the twin reads.
"""

from twin.kernel.compiled import layout

OUTSIDE = -1  # in place of a row number
NEVER = 2**62
EMPTY_M = 0.001  # a pump that draws from this level runs dry

PRISM, FRUSTUM, TABULATED = range(3)
AUTO, HAND, OFF = range(3)
FIXED_PUMP, CURVE_PUMP, LEVEL_PUMP, VALVE, ORIFICE, WEIR = range(6)
INFLOW, DEMAND, FREE_DRAIN, SPILL, BYPASS = range(5)  # the last two never enter their tank
NO_PAUSE, PAUSE_WHEN_DUE, PAUSE_EACH_STEP = range(3)
FINISHED, PAUSED, FAULTED, NOT_A_NUMBER, READY_TO_MOVE = range(5)

KNOT = layout(x=float, y=float)

# The area is a + b h + c h^2, unless knots tabulate the volume.
_SHAPE = {
    "shape": int,
    "a": float,
    "b": float,
    "c": float,
    "knots_at": int,
    "knot_count": int,
    "height_m": float,
}

PANEL = layout(
    time_ms=int,
    local_ms=int,  # time_ms plus the zone's offset
    elapsed_ms=int,  # since the previous observation, gaps left out
    running_ms=int,  # the sum of elapsed_ms, on which pump timers count
    step_ms=int,
    interval_ms=int,
    next_due_ms=int,
    due=bool,  # agents decide now
    price_per_kwh=float,
    gauges_at=int,
    gauge_count=int,
    drives_at=int,
    drive_count=int,
    meters_at=int,
    meter_count=int,
    has_curves=bool,  # some pump's flow depends on the level
    changes=int,  # counts the changes of applied settings
    summed_changes=int,  # that count when the gauges' moved_m3s were last worked out
    staggers_at=int,  # for each duty group, the running_ms from which a pump may start
    fallbacks_at=int,  # by station: see kernel/fallback.py
    fallback_count=int,
    blind_settings_at=int,  # what they give each drive
    prices_at=int,  # read it through kernel/bill.py
    # The demand meter
    window_ms=int,  # over which power is averaged; 0 without a demand charge
    price_per_kw=float,
    month_peak_kw=float,
    window_kwh=float,  # so far
    window_end_ms=int,
    month_start_ms=int,
    month_end_ms=int,
    metered_ms=int,  # of this month
    demand_cost=float,
    earlier_demand_cost=float,  # of the months before this
    months_at=int,
    month_count=int,
    given_kwh=float,  # since the previous observation, where readings come from outside the twin
)

# A Series of prices. From each publication on, they are known up to its horizon. With none, all are known.
PRICES = layout(
    edges_at=int, values_at=int, count=int, publications_at=int, horizons_at=int, publication_count=int
)

GAUGE = layout(
    level_m=float,  # NaN unless good
    good=bool,
    high_float=bool,  # the level is above the high float
    low_float=bool,  # the level is below the low float
    has_floats=bool,
    age_s=float,
    last_level_m=float,  # while not good, the last reading that was; NaN if none
    inflow_m3s=float,  # estimated: all that its own pumps and valves do not explain
    volume_m3=float,  # at the previous reading
    moved_m3s=float,  # into the tank by its own pumps and valves, as their nameplates give it
    on_main=int,  # how many of those are running on a shared main
    filter_s=float,
    smooth_m3=float,  # volume_m3 without the sensor's noise
    error_m3=float,  # the part of the last change that the estimate did not foresee
    noise_m6=float,  # the variance of the sensor's noise
    smoothing_s_per_m3=float,  # of its standard deviation
    **_SHAPE,
)

DRIVE = layout(
    requested=float,
    applied=float,
    tank=int,
    available=bool,  # in auto, and neither tripped nor dry
    tripped=bool,
    dry=bool,
    fills=bool,
    mode=int,
    rated_m3s=float,  # flat out, with any others on its main running too
    flow_m3s=float,  # at the applied setting
    notches=float,  # 1 for on and off, 10 for tenths, 1000 for continuous
    min_setting=float,
    stroke_ms=float,
    fallback=float,
    may_run_dry=bool,  # a pump that empties its tank, with no cut-out or low float
    min_run_ms=int,
    min_rest_ms=int,
    start_spacing_ms=int,
    group=int,
    stagger_ms=int,
    may_start_ms=int,
    may_stop_ms=int,
    starts=int,
    # A head curve as the parabola shutoff_m - resistance q^2, against a lift that is linear in the level
    shutoff_m=float,  # 0 without a curve
    resistance=float,
    main_resistance=float,
    lift_m=float,
    lift_per_m=float,
)

METER = layout(flow_m3s=float)

# What every compiled controller's record begins with.
ROUTINE_FIELDS = {
    "entry_at": int,
    "settings_at": int,
    "every_step": bool,
    "unsure": bool,
    "status": int,
    "thresholds_at": int,  # a SWITCH for each drive, if nothing else changes its settings
}
ROUTINE = layout(**ROUTINE_FIELDS)
# Levels are negated for a filling pump, so that one comparison serves both kinds.
SWITCH = layout(drive=int, tank=int, sign=float, start_m=float, stop_m=float, on=float, on_setting=float)

FEED = layout(value=float, since_ms=int, until_ms=int, cursor=int, count=int, edges_at=int, values_at=int)

# In the large records, the fields that every step reads come first, to share lines of the cache.
TANK = layout(
    level_m=float,
    volume_m3=float,
    capacity_m3=float,
    per_area=float,
    floor_m=float,
    reserve_m=float,
    # This step
    gain_m3=float,
    returned_m3=float,  # the part of the gain that comes from downstream
    draw_m3=float,
    spilled_m3=float,
    # The level so far
    initial_level_m=float,
    level_sum=float,  # of the distance from the initial level, times seconds
    level_square_sum=float,
    min_level_m=float,
    max_level_m=float,
    range_low_m=float,
    range_high_m=float,
    limit_m3=float,  # at which it spills, or a filled tank is down to its reserve
    time_to_spill_s=float,  # the least so far
    filled=bool,
    # The level sensor
    faulty=bool,
    dead=bool,
    stuck=bool,
    **_SHAPE,
    drift_m_per_ms=float,
    drift_since_ms=int,
    sigma_m=float,
    dead_ms=int,
    high_float_m=float,
    low_float_m=float,
    # When it runs short
    share=float,  # of the draw that the water in the tank can meet
    first_draw=int,  # the links that draw on it, in a chain
    unexplained_m3=float,  # of its change in a step that an engine made
    # Totals
    initial_m3=float,  # with any water that setting its level has made
    below_reserve_ms=int,
    outside_range_ms=int,
    overflow_m3=float,
    overflow_carry=float,
    spills=int,
    spill_block_end_ms=int,
    exchange_m3=float,  # with its zones, while a step is planned
    exchanged_m3=float,
)

FLOW = layout(
    kind=int,
    tank=int,
    asked_m3=float,  # this step
    moved_m3=float,
    total_m3=float,  # offered or asked
    total_carry=float,
    shortfall_m3=float,
    shortfall_carry=float,
    gravity_coefficient=float,
    max_flow_m3s=float,
)

LINK = layout(
    kind=int,
    source=int,
    target=int,
    source_m=float,
    outlet_m=float,
    kwh_per_m3_m=float,
    moved_m3=float,  # this step; negative against its direction
    working=bool,  # a pump runs, or a valve is open
    returns=bool,  # it closes a loop
    spills=bool,  # what it carries is overflow
    zoned=bool,  # its zone gives its flow_m3s and zone_kw
    loss_m=float,  # to friction
    head_m=float,
    total_m3=float,
    total_carry=float,
    energy_kwh=float,
    cost=float,
    run_ms=int,
    dry_ms=int,  # of that, with its tank empty
    transit_count=int,
    flow_m3s=float,
    capacity=float,  # the share of its flow that a fault leaves
    friction_m=float,
    dry_run_m=float,
    next_draw=int,
    transit_cursor=int,
    transit_at=int,
    main=int,
    next_on_main=int,
    resistance=float,  # head lost per flow squared
    curve_at=int,
    curve_count=int,
    shutoff_kw=float,  # at full speed
    least_kw=float,  # at this step's speed
    efficiency_at=int,
    efficiency_count=int,
    sill_m=float,  # an elevation
    opening_m=float,
    centre_m=float,
    coefficient=float,
    one_way=bool,
    given_kwh=float,  # this step, where another Process moves the water
    zone_kw=float,
)

MAIN = layout(resistance=float, first=int, head_m=float)

ZONE = layout(
    members_at=int,
    tank_count=int,
    links_at=int,
    link_count=int,
    demands_at=int,
    demand_count=int,
    states_at=int,
    usual_m3s=float,
    demand_m3s=float,
    per_s=float,  # steps in a second
    hold_ms=int,
    until_ms=int,
)
ZONE_TANK = layout(tank=int, full=bool, empty=bool, inflow_m3s=float, exchange_m3s=float)

PROBE = layout(link=int, flow=int)  # what a meter measures

NETWORK = layout(
    time_ms=int,
    until_ms=int,  # the next event
    span_end_ms=int,  # the next gap, or the end: the only times that cut a step short
    last_step_ms=int,
    pause=int,
    sensed=bool,
    estimating=bool,
    steady=bool,  # no flow depends on a level, takes time to arrive or closes a loop
    panel_at=int,
    routine_at=int,
    tanks_at=int,
    tank_count=int,
    flows_at=int,
    flow_count=int,
    links_at=int,
    link_count=int,
    mains_at=int,
    main_count=int,
    zones_at=int,
    zone_count=int,
    solved_changes=int,  # the panel's count when the zones were last solved
    probes_at=int,
    flow_feeds_at=int,
    noise_feeds_at=int,
    price_feed_at=int,
    offset_feed_at=int,
    busy_at=int,
    busy_count=int,
    downstream_at=int,  # the tanks' rows, each before those that it feeds
    dry_run_count=int,  # no later link has a cut-out
    float_count=int,  # no later tank has a float
    steps=int,
    recorded_ms=int,  # their sum
    overflow_steps=int,
    below_reserve_ms=int,
    step_energy_kwh=float,
    peak_kwh_per_s=float,
    peak_flow_m3s=float,
    cost=float,
    ruled_at=int,  # the stations that have operating rules: see kernel/breaches.py
    ruled_count=int,
    count_breaches_at=int,
    trace_stride=int,  # 0 records nothing
    trace_count=int,
    trace_steps_left=int,
    trace_rows_at=int,
    trace_tanks_at=int,
    trace_links_at=int,
)

# What a Process other than the twin's own hydraulics did in one step: see recorder.Step.
STEP = layout(
    time_ms=int,
    duration_ms=int,
    price_per_kwh=float,
    in_control=bool,  # these two are an Engine's
    from_levels=bool,
    capacities_at=int,
    requested_at=int,
    settings_at=int,
    levels_m_at=int,
    volumes_m3_at=int,
    overflow_m3_at=int,
    moved_m3_at=int,
    energy_kwh_at=int,
    flows_m3_at=int,
    shortfall_m3_at=int,
)

TRACE_ROW = layout(time_ms=int, duration_ms=int, price_ms=float, energy_kwh=float, cost=float)
TRACE_TANK = layout(
    level_m=float,
    reading_m=float,
    min_level_m=float,
    max_level_m=float,
    inflow_m3=float,
    demand_m3=float,
    overflow_m3=float,
)
TRACE_LINK = layout(requested_ms=float, applied_ms=float, moved_m3=float)
