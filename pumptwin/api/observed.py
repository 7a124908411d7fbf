"""What `drive` saw of a plant, and its report."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twin.clock import local_time
from twin.files import PathLike, atomic_folder, write_parquet, write_summary
from twin.model.plant import Plant
from twin.results import Result
from twin.wording import amount, headed, percent, period

if TYPE_CHECKING:
    import polars as pl

ESTIMATED = "Cost, energy and volumes are estimated from the plant file, at the observed levels and settings."
_TOTALS = (
    *("cost", "demand_cost", "energy_kwh", "pumped_m3", "below_reserve_s", "run_h", "inflow_m3", "demand_m3"),
    *("overflow_m3", "overflow_rate", "shortfall_m3", "starts", "peak_kw", "peak_flow_m3s"),
)
_LEVELS = [f"{key}_level_m" for key in ("mean", "std", "final", "min", "max")]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


@dataclass(frozen=True, eq=False)
class Observed:
    """The outcome of `drive`, with the methods of a Summary."""

    plant: Plant
    start_ms: int
    duration_s: float
    gap_s: float
    result: Result
    followed: float
    seed: int
    plc_url: str
    interruptions: int

    def to_dict(self) -> dict[str, Any]:
        """What summary.json holds. What levels and settings cannot show, such as a spill's volume, is None."""
        from pumptwin.report.findings import findings

        result, plant = self.result, self.plant
        figures = {
            "controller": result.controller,
            **{key: _known(getattr(result, key)) for key in _TOTALS},
            "spills": None if result.spills else 0,
            "balance_error_m3": None,
            "rule_breaches": result.rule_breaches,
            "rule_breach_s": result.rule_breach_s,
            "alarms": result.alarms,
            "currency": result.currency,
            "followed": _known(self.followed),
            "tanks": {
                name: {key: getattr(tank, key) for key in (*_LEVELS, "rule_breaches")}
                for name, tank in result.tanks.items()
            },
        }
        summary = {
            "format": 1,
            "plant": plant.name,
            "seed": self.seed,
            "duration_s": self.duration_s,
            "gap_s": self.gap_s,
            "start": local_time(self.start_ms, plant.timezone).isoformat(),
            "results": [result.notes | figures],
            "plc_url": self.plc_url,
            "interruptions": self.interruptions,
            "observed": ESTIMATED,
            "plant_file": plant.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        }
        return summary | {"findings": [each._asdict() for each in findings(summary, plant)]}

    def trace(self) -> "pl.DataFrame":
        """Levels, settings, energy and cost over time, as a polars frame."""
        import polars as pl

        assert self.result.trace
        return self.result.trace.frame().select(pl.lit(self.result.controller).alias("controller"), pl.all())

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write summary.json, trace.parquet and report.html, all or none."""
        summary, trace = self.to_dict(), self.trace()
        with atomic_folder(Path(out), overwrite) as folder:
            write_summary(folder, summary)
            write_parquet(folder / "trace.parquet", trace)
            write_observed_report(summary, trace, folder / "report.html")


def observed_table(summary: dict[str, Any]) -> tuple[str, list[str], list[str]]:
    """A caption, the headers and the one row."""
    result = summary["results"][0]
    cells = {
        "Controller": result["controller"],
        headed("Cost", result.get("currency")): amount(result["cost"]),
        **({"Demand charge": amount(result["demand_cost"])} if result.get("demand_cost") else {}),
        "kWh": amount(result["energy_kwh"]),
        "Pumped m3": amount(result["pumped_m3"]),
        "Starts": f"{result['starts']:,}",
        "Spills": "some" if result["spills"] is None else "none",
        **({"Breaches": f"{sum(counts.values()):,}"} if (counts := result.get("rule_breaches")) else {}),
        "Followed": "unknown" if result["followed"] is None else percent(result["followed"]),
    } | ({"Overrides": f"{result['guard']['overrides']:,}"} if "guard" in result else {})
    caption = f"{period(summary['duration_s'])} observed at {summary['plc_url']}"
    caption += f", and {period(summary['gap_s'])} without readings" if summary["gap_s"] else ""
    return caption, list(cells), list(cells.values())


def write_observed_report(
    summary: dict[str, Any], trace: "pl.DataFrame", path: PathLike, overwrite: bool = False
) -> None:
    from pumptwin.report.events import event_lists, events_of
    from pumptwin.report.findings import alarm_blocks, findings
    from pumptwin.report.history import history
    from pumptwin.report.page import Callout, Section, Table, write_page
    from pumptwin.report.runs import colours_of
    from pumptwin.report.schematic import last_moment

    plant, (caption, headers, row) = Plant.model_validate(summary["plant_file"]), observed_table(summary)
    levels = [
        [name, *(f"{tank[f'{key}_level_m']:.3f}" for key in ("min", "mean", "max", "final"))]
        for name, tank in summary["results"][0]["tanks"].items()
    ]
    (verdict, *alarms), events = findings(summary, plant), events_of(summary, plant, trace)
    sections = [
        Section("", [Callout(verdict.text, verdict.tone), *alarm_blocks(alarms)]),
        Section("Totals", [Table(headers, [row], caption=ESTIMATED)]),
        Section(
            "Over time", [history(plant, trace, colours_of(row[:1]), next(iter(plant.tanks)), events=events)]
        ),
        Section("Spills and alarms", event_lists(plant, events)),
        Section("The plant", [last_moment(plant, trace, row[0], events)]),
        Section("Levels", [Table(["Tank", "Lowest m", "Mean m", "Highest m", "Last m"], levels)]),
    ]
    write_page(path, plant.name, sections, caption, overwrite)
