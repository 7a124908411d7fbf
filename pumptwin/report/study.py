"""The report of a study: stations ranked by saving."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pumptwin.fleet.design import BASELINE
from pumptwin.fleet.ranking import best_of_each, rank
from pumptwin.fleet.work import Row
from pumptwin.report.findings import YEAR_S
from pumptwin.report.page import (
    Block,
    Callout,
    Cell,
    Chart,
    Folded,
    Section,
    Stat,
    Stats,
    Table,
    Tone,
    write_page,
)
from pumptwin.report.runs import colours_of
from pumptwin.report.wording import amount, counted, money, period

MOST_CHARTED = 40
MOST_LISTED = 2000

METHOD = (
    f"Each saving is in cost against {BASELINE} on the same water, prices and faults, pooled over inflows and "
    "seeds. Its 95% interval comes from how much the saving varies between periods of the runs, or between "
    "seeds if that is more. It does not cover errors in the plant files. Agents were not tested on the "
    "period or the random weather that they learned from. Costs are in each tariff's currency."
)


def saving_words(row: Row) -> list[str]:
    """The saving and its interval."""
    saving = "" if row["saving"] is None else f"{row['saving']:.1%}"
    return [
        saving,
        "" if row["saving_low"] is None else f"{row['saving_low']:.1%} to {row['saving_high']:.1%}",
    ]


def _table(rows: Sequence[Row], labels: Mapping[str, str], ranked: bool = False) -> Table:
    measures: dict[str, tuple[str, Any]] = {
        "Overflow, m³": ("overflow_m3", amount),
        "Spills": ("spills", amount),
    }
    for heading, field, show in (
        ("Not met, m³", "shortfall_m3", amount),
        ("Under reserve", "below_reserve_s", period),
    ):
        if any(row[side][field] for row in rows for side in ("per_year", "baseline_per_year")):
            measures[heading] = field, show
    measures["Starts"] = "starts", amount

    def compared(row: Row, field: str, show: Any) -> Cell:
        ours, theirs = row["per_year"], row["baseline_per_year"]
        tone: Tone = "bad" if field in row["worse_in"] else "plain"
        return Cell(f"{show(ours[field])} ({show(theirs[field])})", tone)

    body = [
        [
            *([str(place)] if ranked else []),
            *(row[key] for key in labels.values()),
            *saving_words(row),
            money(row["saved_per_year"], row.get("currency")),
            *(compared(row, *measure) for measure in measures.values()),
            f"{row['harmful_cases']} of {row['cases']}",
        ]
        for place, row in enumerate(rows[:MOST_LISTED], 1)
    ]
    texts = [*(["#"] if ranked else []), *labels]
    caption = (
        f"Amounts are for a year, with those of {BASELINE} in brackets. Red is worse than {BASELINE} "
        "under some inflow, over all seeds. The last column counts the single runs that were worse."
    )
    caption += f" These are the first {MOST_LISTED:,} of {len(rows):,} rows." if rows[MOST_LISTED:] else ""
    return Table(
        [*texts, "Saving", "95% interval", "Saved", *measures, "Worse cases"], body, len(texts), caption
    )


def _chart(ranking: Sequence[Row], stations: list[str], colours: Mapping[str, str]) -> Chart:
    places = {station: place for place, station in enumerate(stations[:MOST_CHARTED])}
    shown = [row for row in ranking if row["plant"] in places and row["saving"] is not None]
    names = [name for name in colours if any(row["controller"] == name for row in shown)]
    data = []
    for number, name in enumerate(names):
        rows = [row for row in shown if row["controller"] == name]
        symbols = ["x" if row["worse_in"] else "circle" for row in rows]
        data.append(
            {
                "name": name,
                "mode": "markers",
                "x": [row["saving"] for row in rows],
                "y": [places[row["plant"]] + 0.7 * ((number + 0.5) / len(names) - 0.5) for row in rows],
                "error_x": {
                    "array": [(row["saving_high"] or row["saving"]) - row["saving"] for row in rows],
                    "width": 0,
                },
                "marker": {"color": colours[name], "size": 9, "symbol": symbols},
                "customdata": [[row["plant"], saving_words(row)[1]] for row in rows],
                "hovertemplate": "%{customdata[0]}: %{x:.1%} (%{customdata[1]})",
            }
        )
    layout = {
        "height": 120 + len(places) * (14 + 8 * len(names)),
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "xaxis": {
            "title": {"text": f"Saving in cost against {BASELINE}"},
            "tickformat": ".0%",
            "rangemode": "tozero",
        },
        "yaxis": {
            "tickvals": list(places.values()),
            "ticktext": list(places),
            "range": [len(places) - 0.5, -0.5],
            "zeroline": False,
        },
    }
    caption = f"Lines are 95% intervals. A cross marks a controller that did more harm than {BASELINE}."
    caption += f" The first {MOST_CHARTED} stations are shown." if stations[MOST_CHARTED:] else ""
    return Chart({"data": data, "layout": layout}, caption)


def _headline(best: Sequence[Row], ranking: Sequence[Row]) -> list[Block]:
    safe = [row for row in best if (row["saving_low"] or 0) > 0 and not row["worse_in"]]
    text = f"At {len(safe)} of {counted(len(best), 'station')} a controller clearly saves money and does no harm."
    text = text if safe else "No controller clearly saves money without doing harm."
    kept = {row["plant"]: row["saving"] for row in safe}
    risky = {
        row["plant"]
        for row in ranking
        if row["worse_in"] and (row["saving_low"] or 0) > kept.get(row["plant"], 0)
    }
    caution = f" At {counted(len(risky), 'station')} a larger saving comes with harm." if risky else ""
    if not safe:
        return [Callout(text + caution, "warning")]
    saved: dict[str | None, float] = defaultdict(float)
    for row in safe:
        saved[row.get("currency")] += row["saved_per_year"]
    spent = sum(row["baseline_per_year"]["cost"] for row in best)
    top = safe[0]
    text += f" {top['plant']} gains most: {top['saving']:.1%} with {top['controller']}."
    stats = [
        Stat(f"{len(safe)} of {len(best)}", "stations save with no harm", "good"),
        *(
            Stat(money(total, code), "saved a year at those" + ("" if code else ", if they share a currency"))
            for code, total in saved.items()
        ),
    ]
    if spent > 0 and len({row.get("currency") for row in best}) == 1:
        stats.append(Stat(f"{sum(saved.values()) / spent:.1%}", "of the fleet's cost"))
    return [Callout(text + caution, "good"), Stats(stats)]


def _troubles(summary: Mapping[str, Any], table: pl.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    for column, title in (("error", "Failed cases"), ("alarms", "Alarms")):
        lines = table.select("plant", "controller", column)
        lines = (lines.explode(column) if column == "alarms" else lines).drop_nulls(column)
        groups = lines.group_by(pl.all(), maintain_order=True).len().head(MOST_LISTED).rows()
        rows = [[*texts, f"{count:,}"] for *texts, count in groups]
        if rows:
            blocks.append(
                Folded(
                    f"{title} ({len(lines):,})", [Table(["Station", "Controller", "What", "Cases"], rows, 3)]
                )
            )
    if failed := summary["failed"]:
        text = f"{len(failed):,} of {summary['cases']:,} cases failed, and are left out of the ranking."
        blocks.insert(0, Callout(text, "bad"))
    return blocks


def _costs(table: pl.DataFrame) -> Table:
    """For a study with nothing to compare."""
    yearly = (
        pl.col("cost", "energy_kwh", "overflow_m3", "spills", "starts").sum()
        * YEAR_S
        / pl.col("duration_s").sum()
    )
    labels = ["plant", "controller", "faults", pl.col("^currency$")]  # an older study has no such column
    stations = table.drop_nulls("cost").group_by(labels, maintain_order=True).agg(yearly)
    rows = [
        [
            *(row[key] for key in ("plant", "controller", "faults")),
            money(row["cost"], row.get("currency")),
            *(amount(row[key]) for key in ("energy_kwh", "overflow_m3", "spills", "starts")),
        ]
        for row in stations.sort("cost", descending=True).head(MOST_LISTED).to_dicts()
    ]
    headers = ["Station", "Controller", "Faults", "Cost", "Energy, kWh", "Overflow, m³", "Spills", "Starts"]
    return Table(headers, rows, 3, "Amounts are for a year.")


def write_study_report(
    summary: Mapping[str, Any], table: pl.DataFrame, path: Path, overwrite: bool = False
) -> None:
    colours = colours_of(table["controller"].unique(maintain_order=True).to_list())
    labels = {"Station": "plant", "Controller": "controller"}
    all_faults = table["faults"].unique(maintain_order=True)
    sections = [Section("", _troubles(summary, table))]
    for faults in all_faults:
        if not (ranking := [row for row in summary["ranking"] if row["faults"] == faults]):
            continue
        best = best_of_each(ranking)
        blocks = [
            *_headline(best, ranking),
            _chart(ranking, [row["plant"] for row in best], colours),
            _table(best, labels, True),
        ]
        if len(ranking) > len(best):
            blocks.append(Folded("Every controller", [_table(ranking, labels)]))
        by_inflow = rank(table.filter(pl.col("faults") == faults), ("plant", "controller", "inflow"))
        if len(by_inflow) > len(ranking):
            by_inflow.sort(key=lambda row: (row["plant"], row["controller"]))
            blocks.append(Folded("Each inflow", [_table(by_inflow, labels | {"Inflow": "inflow"})]))
        sections.append(Section(f"Faults: {faults}" if len(all_faults) > 1 else "Stations by saving", blocks))
    sections.append(
        Section("Method", [METHOD]) if summary["ranking"] else Section("Stations by cost", [_costs(table)])
    )
    years = table.select(pl.col("duration_s").sum() / YEAR_S).item()
    sizes = [
        counted(table[key].n_unique(), noun)
        for key, noun in (("plant", "station"), ("inflow", "inflow"), ("seed", "seed"))
    ]
    subtitle = f"{', '.join(sizes)}: {counted(summary['cases'], 'case')}, {amount(years)} station-years"
    write_page(path, summary["study"], sections, subtitle, overwrite)
