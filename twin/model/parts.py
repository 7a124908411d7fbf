"""The tables of a plant file that describe equipment."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from twin.clock import TimeOfDay
from twin.model.curves import Points, head_segments, volumes_from_floor
from twin.model.schema import Table

LARGEST = 1e12  # keeps every product of two numbers finite
SMALLEST = 1e-9  # and every quotient


def _not_vanishing(number: float) -> float:
    require(number >= SMALLEST, f"{number:g} is too small. The least is {SMALLEST:g}.")
    return number


Number = Annotated[float, Field(strict=True, ge=-LARGEST, le=LARGEST)]
Positive = Annotated[Number, Field(gt=0), AfterValidator(_not_vanishing)]
NotNegative = Annotated[float, Field(strict=True, ge=0, le=LARGEST)]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]
HeadCurve = Annotated[list[tuple[NotNegative, NotNegative]], Field(min_length=1, max_length=1000)]
Curve = Annotated[HeadCurve, Field(min_length=2)]


def require(holds: object, remedy: str) -> None:
    if not holds:
        raise ValueError(remedy)


def _rises(curve: list[tuple[float, float]], column: int) -> bool:
    return all(high[column] - low[column] >= SMALLEST for low, high in pairwise(curve))


class Tank(Table):
    height_m: Positive
    initial_level_m: NotNegative
    floor_m: Number = 0.0
    area_m2: Positive | None = None
    top_area_m2: Positive | None = None
    diameter_m: Positive | None = None
    top_diameter_m: Positive | None = None
    sides_m: tuple[Positive, Positive] | None = None
    top_sides_m: tuple[Positive, Positive] | None = None
    volume_curve: Curve | None = None
    reserve_m: NotNegative = 0.0
    target_level_m: NotNegative | None = None
    high_float_m: NotNegative | None = None
    low_float_m: NotNegative | None = None
    operating_range_m: tuple[NotNegative, NotNegative] | None = None
    sensor_range_m: tuple[Number, Number] | None = None  # the levels at 0% and 100%
    fallback_inflow_m3s: Positive | None = None  # assumed while its level is lost
    spill_weight: Annotated[Number, Field(ge=0.001, le=1000)] = 1.0  # what a m3 of its overflow counts for

    @field_validator("volume_curve")
    @classmethod
    def _from_floor(cls, curve: Points | None, about: ValidationInfo) -> Points | None:
        if not curve:
            return curve
        lowest_m = curve[0][0]
        require(_rises(curve, 0), "the levels must rise. Put the level first in each point, and sort them.")
        require(
            not lowest_m
            or (
                lowest_m != about.data.get("floor_m") and lowest_m < about.data.get("height_m", math.inf) / 2
            ),
            f"it begins at {lowest_m:g} m, like a table of elevations. Measure its levels from the tank's "
            "floor, and begin with level 0.",
        )
        return volumes_from_floor(curve)

    @model_validator(mode="after")
    def _check(self) -> Self:
        shapes = ["area_m2", "diameter_m", "sides_m", "volume_curve"]
        given = [key for key in shapes if getattr(self, key) is not None]
        require(len(given) == 1, f"give the shape with exactly one of {', '.join(shapes)}.")
        for key in shapes[:3]:
            require(key in given or getattr(self, f"top_{key}") is None, f"top_{key} needs {key}. Add it.")
        for key in ("initial_level_m", "reserve_m", "target_level_m", "high_float_m", "low_float_m"):
            require((getattr(self, key) or 0) <= self.height_m, f"{key} is above height_m. Lower it.")
        if self.low_float_m is not None and self.high_float_m is not None:
            require(self.low_float_m < self.high_float_m, "low_float_m must be below high_float_m.")
        if self.operating_range_m:
            low_m, high_m = self.operating_range_m
            require(low_m < high_m, "operating_range_m is [low, high], with low below high.")
            require(high_m <= self.height_m, "operating_range_m ends above height_m. Measure from the floor.")
            for key in ("reserve_m", "low_float_m"):
                require(high_m > (getattr(self, key) or 0), f"operating_range_m lies below {key}. Raise it.")
            require(
                self.high_float_m is None or low_m < self.high_float_m,
                "operating_range_m lies above high_float_m. Lower it.",
            )
        if self.sensor_range_m:
            low_m, high_m = sorted(self.sensor_range_m)
            require(
                high_m - low_m >= SMALLEST and low_m < self.height_m and high_m > 0,
                "sensor_range_m must span part of the tank. Give the levels at 0% and 100%, from its floor.",
            )
        if curve := self.volume_curve:
            require(_rises(curve, 1), "volume_curve must rise in level and in volume.")
            require(curve[-1][0] >= self.height_m, "volume_curve stops below height_m. Extend it.")
        return self

    def area_polynomial(self) -> tuple[float, float, float]:
        """The surface area is a + b h + c h^2, which is exact for prisms and frustums."""
        if self.sides_m:
            base, top = self.sides_m, self.top_sides_m or self.sides_m
        else:
            root = math.sqrt(math.pi) / 2
            area = self.area_m2 or (root * (self.diameter_m or 0)) ** 2
            top_area = self.top_area_m2 or (root * (self.top_diameter_m or 0)) ** 2 or area
            if top_area == area:
                return area, 0.0, 0.0
            base, top = (math.sqrt(area),) * 2, (math.sqrt(top_area),) * 2
        flare_x, flare_y = ((top[side] - base[side]) / self.height_m for side in (0, 1))
        return base[0] * base[1], base[0] * flare_y + base[1] * flare_x, flare_x * flare_y

    def volume_m3(self, level_m: float) -> float:
        if curve := self.volume_curve:
            low, high = next((pair for pair in pairwise(curve) if level_m < pair[1][0]), curve[-2:])
            return low[1] + (high[1] - low[1]) * (level_m - low[0]) / (high[0] - low[0])
        a, b, c = self.area_polynomial()
        return level_m * (a + level_m * (b / 2 + level_m * (c / 3)))


class Link(Table):
    """Carries water from one tank to another, or into or out of the plant."""

    source: str | None = Field(None, alias="from")
    to: str | None = None
    outfall: str | None = None
    travel_time_s: NotNegative = 0.0
    level_flow_curve: Curve | None = None  # by the level of the tank that it draws from

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        require(not (self.to and self.outfall), "give to or outfall, not both.")
        require(
            self.source or not self.level_flow_curve, "level_flow_curve needs a tank to draw from. Add from."
        )
        require(
            _rises(self.level_flow_curve or [], 0),
            "the first numbers in level_flow_curve must rise. Put the level first in each point, and sort them.",
        )
        require(self.source or self.to, "name a tank with from, to or both.")
        require(self.source != self.to, "from and to are the same tank. Change one.")
        require(self.to or not self.travel_time_s, "travel_time_s needs a tank to arrive at. Add to.")
        return self


class Actuator(Link):
    """A link that takes a setting."""

    source_m: Number | None = None
    outlet_m: Number | None = None
    start_level_m: NotNegative | None = None
    stop_level_m: NotNegative | None = None
    fallback_setting: Fraction | None = None
    # What the station's own controls do, beside switching at those levels
    on_setting: Annotated[Fraction, Field(gt=0)] = 1.0
    initially_on: bool = False
    schedule: Annotated[dict[TimeOfDay, Fraction], Field(min_length=1)] | None = None  # daily, in their place

    @property
    def fills(self) -> bool:
        """Whether it is worked by the level that it delivers to, not the level that it draws from."""
        if self.source is None or self.to is None:
            return self.source is None
        return (self.start_level_m or 0) < (self.stop_level_m or 0)

    @property
    def tank(self) -> str:
        """The tank whose level works it."""
        return (self.to if self.fills else self.source) or ""

    @property
    def throttles(self) -> bool:
        """Whether it is a gate that the station's own controls hold at one opening, however full its tank gets."""
        return isinstance(self, Valve) and not self.fills and self.start_level_m == 0

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        start, stop = self.start_level_m, self.stop_level_m
        require((start is None) == (stop is None), "give both start_level_m and stop_level_m.")
        require(self.source is None or self.source_m is None, "give from or source_m, not both.")
        if start is not None and stop is not None:
            side, work = ("below", "fills") if self.fills else ("above", "empties")
            require(
                start <= stop if self.fills else start >= stop,
                f"start_level_m must be {side} stop_level_m, since it {work} {self.tank}. Swap them.",
            )
        return self


class Pump(Actuator):
    flow_m3s: Positive | None = None
    head_curve: HeadCurve | None = None
    efficiency: Annotated[Fraction, Field(ge=0.01)] = 0.75
    efficiency_curve: Curve | None = None
    shutoff_power_kw: NotNegative | None = None
    friction_m: NotNegative = 0.0
    main: str | None = None
    variable_speed: bool = False
    min_speed: Fraction = 0.0
    rated_hz: Positive | None = None  # at full speed
    max_starts_per_hour: Annotated[Number, Field(ge=0.01)] | None = None
    max_starts_per_day: Annotated[Number, Field(ge=1)] | None = None
    min_run_s: Annotated[NotNegative, Field(le=604_800)] = 0.0
    min_rest_s: Annotated[NotNegative, Field(le=604_800)] = 0.0
    dry_run_m: NotNegative | None = None

    @property
    def head_points(self) -> Points:
        """The head curve as straight segments. Use this, not `head_curve`, for the head at a flow."""
        return head_segments(self.head_curve or [])

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.source or self.source_m is not None, "give from (a tank) or source_m (an elevation).")
        require(self.to or self.outlet_m is not None, "give to (a tank) or outlet_m (an elevation).")
        require(self.flow_m3s or self.head_curve or self.level_flow_curve, "give flow_m3s or head_curve.")
        require(
            not (self.head_curve and self.level_flow_curve), "give one of head_curve and level_flow_curve."
        )
        require(self.flow_m3s or not self.friction_m, "friction_m is the loss at flow_m3s. Add flow_m3s.")
        require(self.variable_speed or not self.min_speed, "min_speed needs variable_speed = true.")
        require(self.source or self.dry_run_m is None, "dry_run_m needs a tank to draw from. Add from.")
        for key in ("head_curve", "efficiency_curve"):
            require(
                _rises(getattr(self, key) or [], 0),
                f"the first numbers in {key} must rise. Put the flow first in each point, and sort them.",
            )
        require(_rises((self.head_curve or [])[::-1], 1), "head must fall as flow rises in head_curve.")
        if self.head_curve and len(self.head_curve) == 1:
            require(
                min(self.head_curve[0]) >= SMALLEST,
                "a head_curve of one point is the duty point. Give its flow and its head, both above 0.",
            )
        require(self.head_curve or self.shutoff_power_kw is None, "shutoff_power_kw needs a head_curve.")
        require(
            all(0.01 <= share <= 1 for _, share in self.efficiency_curve or []),
            "efficiency_curve takes fractions from 0.01 to 1, not percentages.",
        )
        return self


class Valve(Actuator):
    flow_m3s: Positive | None = None
    head_m: Positive | None = None
    positions: Literal["binary", "tenths", "continuous"] = "continuous"
    stroke_s: NotNegative = 0.0
    widest_setting: Annotated[Number, Field(ge=0.001, le=1)] = 1.0  # beyond it, the sewer below would flood

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(
            self.widest_setting == 1 or self.positions == "continuous",
            'widest_setting needs positions = "continuous".',
        )
        require(
            max([self.on_setting, *(self.schedule or {}).values()]) <= self.widest_setting,
            "its on_setting or schedule opens it beyond widest_setting. Change one.",
        )
        require(
            bool(self.flow_m3s) != bool(self.level_flow_curve), "give one of flow_m3s and level_flow_curve."
        )
        require(self.flow_m3s or not self.head_m, "head_m is the head at flow_m3s. Add flow_m3s.")
        needs_head = self.head_m and not self.source
        require(not needs_head or self.source_m is not None, "head_m needs from or source_m. Add one.")
        return self


class Opening(Link):
    """A link that gravity works."""

    source: str = Field(alias="from")
    flap_gate: bool = False


class Orifice(Opening):
    invert_m: NotNegative = 0.0
    diameter_m: Positive | None = None
    sides_m: tuple[Positive, Positive] | None = None  # width, height
    discharge_coefficient: Annotated[Positive, Field(le=2)] = 0.65
    in_floor: bool = False
    outlet_m: Number | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        sizes = self.diameter_m, self.sides_m, self.level_flow_curve
        require(sum(map(bool, sizes)) == 1, "give one of diameter_m and sides_m, or a level_flow_curve.")
        require(self.to is None or self.outlet_m is None, "give to or outlet_m, not both.")
        return self


class Weir(Opening):
    crest_m: NotNegative
    width_m: Positive | None = None
    coefficient: Positive = 1.84

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(
            bool(self.width_m) != bool(self.level_flow_curve), "give one of width_m and level_flow_curve."
        )
        return self


class Main(Table):
    """A rising main that pumps share: it loses friction_m at flow_m3s."""

    friction_m: NotNegative
    flow_m3s: Positive


class Duty(Table):
    """Pumps that share one tank's work, in the order duty, assist, standby."""

    pumps: list[str] = Field(min_length=2)
    rotate: bool = True
    stagger_s: Annotated[NotNegative, Field(le=86_400)] = 0.0


class GuardAssumptions(Table):
    """What the guard takes for granted about the flows that it cannot control."""

    surge: NotNegative = 2 / 3  # the most by which a flow can exceed its estimate, over the pumps' capacity
    doubling_s: Positive = 3600.0  # the least time in which a storm can double the inflow
    margin_m: NotNegative = 0.02  # the error of a level reading


class Meter(Table):
    of: str
