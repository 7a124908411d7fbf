"""What `drive` saw of a plant: totals, a trace of bounded size, and its report."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pumptwin.api.choices import PathLike
from pumptwin.report.wording import amount, period
from twin.clock import local_time
from twin.conditions import generated
from twin.files import atomic_folder, write_summary
from twin.kernel.records import OUTSIDE
from twin.model.plant import Plant
from twin.observation import Observation
from twin.series import Floats
from twin.simulation import Twin

if TYPE_CHECKING:
    import polars as pl

TRACE_VALUES = 2_000_000
ESTIMATED = "Cost, energy and volumes are estimated from the plant file, at the observed levels and settings."
_GAUGING_STEP_S = 0.1


class _Gauging:
    """The twin's flows and power at given levels and settings, with nothing that could alter those settings."""

    def __init__(self, plant: Plant) -> None:
        def without(parts: Any, *keys: str) -> dict[str, dict[str, None]] | None:
            return {name: dict.fromkeys(keys) for name in parts} or None

        limits = ("max_starts_per_hour", "min_run_s", "min_rest_s", "dry_run_m", "min_speed")
        bare = plant.changed(
            **dict.fromkeys(("control_interval_s", "inflows", "demands", "meters", "tariff")),
            **{table: without(getattr(plant, table), "travel_time_s") for table in ("orifices", "weirs")},
            step_s=_GAUGING_STEP_S,
            tanks=without(plant.tanks, "high_float_m", "low_float_m"),
            pumps=without(plant.pumps, "travel_time_s", *limits),
            valves=without(plant.valves, "travel_time_s", "stroke_s", "positions"),
            duty=without(plant.duty, "stagger_s"),
        )
        self._twin = Twin(bare, generated(bare, "20y"))
        self._twin.observe()
        self.links = self._twin.network.links

    def rates(self, levels_m: Floats, volumes_m3: Floats, settings: list[float]) -> tuple[Floats, float]:
        """Each link's flow in m3/s, and the kWh that a second takes."""
        network = self._twin.network
        network.tanks["level_m"], network.tanks["volume_m3"], self.links["total_m3"] = levels_m, volumes_m3, 0
        self._twin.apply(settings)
        self._twin.observe()
        return self.links["total_m3"] / _GAUGING_STEP_S, float(
            network.state["step_energy_kwh"]
        ) / _GAUGING_STEP_S


class Logbook:
    """Counts the time between two polls that both gave every level. The rest is a gap."""

    def __init__(self, plant: Plant) -> None:
        self.plant, self._gauging = plant, _Gauging(plant)
        tanks = list(plant.tanks.values())
        self._heights_m = np.array([tank.height_m for tank in tanks])
        self._reserves_m = np.array([tank.reserve_m for tank in tanks])
        self._final_m = np.full(len(tanks), np.nan)
        self._last: tuple[int, Floats, Floats, list[float], float] | None = None
        self.start_ms = 0
        self.gap_s = 0.0
        self.totals: dict[str, Any] = defaultdict(float, lowest_m=np.inf, highest_m=-np.inf)
        self._ran = np.zeros(len(plant.actuators), bool)
        self._columns = [
            *("time", "duration_s", "energy_kwh", "cost", "price_per_kwh"),
            *(f"{name}.{key}" for key in ("level_m", "min_level_m", "max_level_m") for name in plant.tanks),
            *(f"{name}.{key}" for key in ("requested", "applied") for name in plant.actuators),
        ]
        self._rows = np.zeros((max(TRACE_VALUES // len(self._columns) // 2, 100) * 2, len(self._columns)))
        self._polls, self._stride = 0, 1

    def note(self, observation: Observation, requested: list[float], following: bool | None) -> None:
        levels_m, last = np.array(observation.levels_m), self._last
        self.start_ms = self.start_ms or observation.time_ms
        if not all(observation.good):
            self._last = None
        else:
            volumes_m3 = observation.gauges["volume_m3"].copy()
            self._last = observation.time_ms, levels_m, volumes_m3, requested, observation.price_per_kwh
            self._final_m = levels_m
        if last is None or self._last is None:
            self.gap_s += observation.elapsed_s
        elif observation.elapsed_s:
            self._count(observation, last, self._last[2], following)
        self._ran = np.array(observation.running, bool)

    def _count(self, observation: Observation, last: Any, volumes_m3: Floats, following: bool | None) -> None:
        (time_ms, levels_m, earlier_m3, requested, price_per_kwh), span_s = last, observation.elapsed_s
        flows_m3s, kwh_per_s = self._gauging.rates(levels_m, earlier_m3, observation.applied)
        links, pumps, running = (
            self._gauging.links,
            len(self.plant.pumps),
            np.array(observation.running, bool),
        )
        leaving_m3s = (
            flows_m3s[links["target"] == OUTSIDE].sum() - flows_m3s[links["source"] == OUTSIDE].sum()
        )
        amounts = {
            "duration_s": span_s,
            "energy_kwh": kwh_per_s * span_s,
            "cost": kwh_per_s * span_s * price_per_kwh,
            "pumped_m3": flows_m3s[:pumps].sum() * span_s,
            "net_inflow_m3": (volumes_m3 - earlier_m3).sum() + leaving_m3s * span_s,
            "starts": (running & ~self._ran)[:pumps].sum(),
            "run_h": running[:pumps].sum() * span_s / 3600,
            "full_s": (levels_m >= self._heights_m).any() * span_s,
            "empty_s": (levels_m <= 0).any() * span_s,
            "below_reserve_s": (levels_m < self._reserves_m).any() * span_s,
            "following_s": math.nan if following is None else following * span_s,
            "level_sum": levels_m * span_s,
            "level_square_sum": levels_m**2 * span_s,
        }
        totals = self.totals
        totals |= {key: totals[key] + value for key, value in amounts.items()}
        totals["lowest_m"] = np.minimum(totals["lowest_m"], np.minimum(levels_m, self._final_m))
        totals["highest_m"] = np.maximum(totals["highest_m"], np.maximum(levels_m, self._final_m))
        head = time_ms, span_s, amounts["energy_kwh"], amounts["cost"], price_per_kwh
        self._add_row(np.concatenate((head, levels_m, levels_m, levels_m, requested, observation.applied)))

    def _add_row(self, row: Floats) -> None:
        """When the trace is full, its rows are joined in pairs."""
        if self._polls == self._stride * len(self._rows):
            self._rows[: len(self._rows) // 2] = self._joined(self._rows[::2], self._rows[1::2])
            self._stride *= 2
        place, within = divmod(self._polls, self._stride)
        self._rows[place] = self._joined(self._rows[place][None], row[None])[0] if within else row
        self._polls += 1

    def _joined(self, first: Floats, second: Floats) -> Floats:
        """As in the twin's trace: levels at the start with their extremes, sums of amounts, and means."""
        joined = (first * first[:, 1:2] + second * second[:, 1:2]) / (first[:, 1:2] + second[:, 1:2])
        tanks = len(self.plant.tanks)
        level, low, high = (slice(5 + part * tanks, 5 + (part + 1) * tanks) for part in range(3))
        joined[:, 0], joined[:, 1:4], joined[:, level] = (
            first[:, 0],
            (first + second)[:, 1:4],
            first[:, level],
        )
        joined[:, low], joined[:, high] = (
            np.minimum(first, second)[:, low],
            np.maximum(first, second)[:, high],
        )
        return joined

    def frame(self, controller: str) -> "pl.DataFrame":
        import polars as pl

        rows = self._rows[: -(-self._polls // self._stride)]
        time = (
            pl.col("time")
            .cast(pl.Int64)
            .cast(pl.Datetime("ms", "UTC"))
            .dt.convert_time_zone(self.plant.timezone)
        )
        frame = pl.DataFrame(dict(zip(self._columns, rows.T, strict=True))).with_columns(time)
        return frame.select(pl.lit(controller).alias("controller"), pl.all())

    def result(self, controller: str) -> dict[str, Any]:
        """The fields of a run. What levels and settings cannot show, such as the volume of a spill, is None."""
        totals, plant = self.totals, self.plant
        span_s, net_m3 = totals["duration_s"], float(totals["net_inflow_m3"])
        mean_m = totals["level_sum"] / span_s
        spread_m = np.sqrt(np.maximum(totals["level_square_sum"] / span_s - mean_m**2, 0))
        levels = {"mean": mean_m, "std": spread_m, "final": self._final_m}
        levels |= {"min": totals["lowest_m"], "max": totals["highest_m"]}
        weirs = [weir for weir in plant.weirs.values() if not weir.to]
        highest_m = dict(zip(plant.tanks, totals["highest_m"], strict=True))
        dry = not (totals["highest_m"] >= self._heights_m).any() and all(
            highest_m[weir.source] <= weir.crest_m for weir in weirs
        )
        return {
            "controller": controller,
            **{
                key: float(totals[key])
                for key in ("cost", "energy_kwh", "pumped_m3", "below_reserve_s", "run_h")
            },
            "inflow_m3": 0.0 if not plant.inflows else None if plant.demands else net_m3,
            "demand_m3": 0.0 if not plant.demands else None if plant.inflows else -net_m3,
            "overflow_m3": 0.0 if dry else None,
            "overflow_rate": float(totals["full_s"] / span_s),
            "spills": 0 if dry else None,
            "shortfall_m3": None if totals["empty_s"] and plant.demands else 0.0,
            "starts": int(totals["starts"]),
            "balance_error_m3": None,
            "followed": None if math.isnan(totals["following_s"]) else totals["following_s"] / span_s,
            "tanks": {
                name: {f"{key}_level_m": float(values[row]) for key, values in levels.items()}
                for row, name in enumerate(plant.tanks)
            },
        }


@dataclass(frozen=True, eq=False)
class Observed:
    """The outcome of `drive`, with the methods of a Summary."""

    logbook: Logbook
    controller: str
    seed: int
    plc_url: str
    interruptions: int
    notes: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        logbook, plant = self.logbook, self.logbook.plant
        return {
            "format": 1,
            "plant": plant.name,
            "seed": self.seed,
            "duration_s": logbook.totals["duration_s"],
            "gap_s": logbook.gap_s,
            "start": local_time(logbook.start_ms, plant.timezone).isoformat(),
            "results": [self.notes | logbook.result(self.controller)],
            "plc_url": self.plc_url,
            "interruptions": self.interruptions,
            "observed": ESTIMATED,
            "plant_file": plant.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        }

    def trace(self) -> "pl.DataFrame":
        return self.logbook.frame(self.controller)

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write summary.json, trace.parquet and report.html, all or none."""
        summary, trace = self.to_dict(), self.trace()
        with atomic_folder(Path(out), overwrite) as folder:
            write_summary(folder, summary)
            trace.write_parquet(folder / "trace.parquet")
            write_observed_report(summary, trace, folder / "report.html")


def observed_table(summary: dict[str, Any]) -> tuple[str, list[str], list[str]]:
    """A caption, the headers and the one row."""
    result = summary["results"][0]
    cells = {
        "Controller": result["controller"],
        "Cost": amount(result["cost"]),
        "kWh": amount(result["energy_kwh"]),
        "Pumped m3": amount(result["pumped_m3"]),
        "Starts": f"{result['starts']:,}",
        "Spills": "some" if result["spills"] is None else "none",
        "Followed": "unknown" if result["followed"] is None else f"{result['followed']:.1%}",
    } | ({"Overrides": f"{result['guard']['overrides']:,}"} if "guard" in result else {})
    caption = f"{period(summary['duration_s'])} observed at {summary['plc_url']}"
    caption += f", and {period(summary['gap_s'])} without readings" if summary["gap_s"] else ""
    return caption, list(cells), list(cells.values())


def write_observed_report(
    summary: dict[str, Any], trace: "pl.DataFrame", path: PathLike, overwrite: bool = False
) -> None:
    from pumptwin.report.history import history
    from pumptwin.report.page import Callout, Section, Table, write_page
    from pumptwin.report.runs import colours_of

    plant, (caption, headers, row) = Plant.model_validate(summary["plant_file"]), observed_table(summary)
    levels = [
        [name, *(f"{tank[f'{key}_level_m']:.3f}" for key in ("min", "mean", "max", "final"))]
        for name, tank in summary["results"][0]["tanks"].items()
    ]
    spilled = Callout(
        "A tank reached its overflow. Levels cannot show how much it spilled, so no chart does.", "bad"
    )
    warnings = [spilled] if summary["results"][0]["spills"] is None else []
    sections = [
        Section("Totals", [*warnings, Table(headers, [row], caption=ESTIMATED)]),
        Section("Over time", [history(plant, trace, colours_of(row[:1]), next(iter(plant.tanks)))]),
        Section("Levels", [Table(["Tank", "Lowest m", "Mean m", "Highest m", "Last m"], levels)]),
    ]
    write_page(path, plant.name, sections, caption, overwrite)
