"""The results of several controllers under the same conditions, as data, as a table and as files."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twin.clock import local_time
from twin.conditions import Conditions
from twin.errors import InputError
from twin.files import PathLike, atomic_folder, write_parquet, write_summary
from twin.model.plant import Plant
from twin.results import Result
from twin.saving import costs_at_equal_storage, saving

if TYPE_CHECKING:
    import polars as pl

    from pumptwin.report.findings import Finding


@dataclass(frozen=True, eq=False)
class Summary:
    """`summary["plc"]` and `summary.results[0]` each give one controller's Result."""

    plant: Plant
    conditions: Conditions
    results: list[Result]
    extra: Mapping[str, Any] = field(default_factory=dict)  # what a workflow adds to summary.json

    def __getitem__(self, controller: str) -> Result:
        return {result.controller: result for result in self.results}[controller]

    def _with_savings(self) -> list[dict[str, Any]]:
        results = [result.to_dict() for result in self.results]
        names = [result.controller for result in self.results]
        costs = dict(zip(names, costs_at_equal_storage(self.plant, results), strict=True))
        plc_cost = costs.get("plc", 0) if len(costs) > 1 else 0
        possible = saving(costs.get("optimum", plc_cost), plc_cost) or 0
        for result, cost in zip(results, costs.values(), strict=True):
            result["cost_at_equal_storage"] = cost
            if (saved := saving(cost, plc_cost)) is not None:
                result |= {"saving": saved} | (
                    {"share_of_possible": saved / possible} if possible > 0 else {}
                )
        return results

    def to_dict(self) -> dict[str, Any]:
        """What summary.json holds."""
        conditions = self.conditions
        summary = {
            "format": 1,
            "plant": self.plant.name,
            "seed": conditions.seed,
            "duration_s": conditions.duration_s,
            "gap_s": conditions.gap_s,
            "start": local_time(conditions.start_ms, self.plant.timezone).isoformat(),
            "regime": None if conditions.logged or conditions.model else conditions.regime,
            **({"model": conditions.model.path.name} if conditions.model else {}),
            "log": {
                name: asdict(notes) | {"sentence": notes.sentence()}
                for name, notes in conditions.log_notes.items()
            },
            "scenario": conditions.scenario.model_dump(mode="json", exclude_defaults=True),
            "results": self._with_savings(),
            **self.extra,
            "plant_file": self.plant.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        }
        return summary | {"findings": [each._asdict() for each in self._findings(summary)]}

    def _findings(self, summary: Mapping[str, Any]) -> "list[Finding]":
        from pumptwin.report.findings import findings

        return findings(summary, self.plant)

    def trace(self) -> "pl.DataFrame":
        """Every controller's trace, told apart by the column `controller`."""
        import polars as pl

        frames = [
            result.trace.frame().select(pl.lit(result.controller).alias("controller"), pl.all())
            for result in self.results
            if result.trace
        ]
        if not frames:
            raise InputError("This run kept no trace. Run it with trace=True.")
        return pl.concat(frames, rechunk=False)

    def write(self, folder: Path) -> None:
        from pumptwin.report.runs import write_report

        summary, trace = self.to_dict(), self.trace()
        write_summary(folder, summary)
        write_parquet(folder / "trace.parquet", trace)
        if runs := [
            {"controller": each.controller} | run
            for each in self.results
            for run in each.notes.get("pump_schedule", ())
        ]:
            import polars as pl

            pl.DataFrame(runs).write_csv(folder / "schedule.csv")
        write_report([(summary, trace)], folder / "report.html")

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write summary.json, trace.parquet and report.html, and any schedule as schedule.csv: all or none."""
        with atomic_folder(Path(out), overwrite) as folder:
            self.write(folder)
