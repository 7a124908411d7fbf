"""The report of a study: stations ranked by saving."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pumptwin.fleet.design import BASELINE
from pumptwin.fleet.findings import harm_sentence, safe_savings, study_findings
from pumptwin.fleet.ranking import best_of_each, is_harmful, rank
from pumptwin.fleet.work import Row
from pumptwin.report.findings import YEAR_S, alarm_blocks, guard_sentence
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
from twin.wording import amount, counted, money, period

MOST_CHARTED = 40
MOST_LISTED = 2000

METHOD = (
    f"Each saving is in cost against {BASELINE} on the same water, prices and faults, pooled over inflows and "
    "seeds. Its 95% interval comes from how much the saving varies between periods of the runs, or between "
    "seeds if that is more. It does not cover errors in the plant files. Agents were not tested on the "
    "period or the random weather that they learned from. Each tariff's currency is shown where it names one."
)


def saving_words(row: Row) -> list[str]:
    """The saving and its interval."""
    saving = "" if row["saving"] is None else f"{row['saving']:.1%}"
    return [
        saving,
        "" if row["saving_low"] is None else f"{row['saving_low']:.1%} to {row['saving_high']:.1%}",
    ]


def _table(rows: Sequence[Row], labels: Mapping[str, str], anchors: Mapping[str, str] | None = None) -> Table:
    """With `anchors`, each station's name opens its details."""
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
        return Cell(f"{show(ours[field])} ({show(theirs[field])})", tone, ours[field])

    first, *others = labels.values()
    body: list[list[str | Cell]] = [
        [
            Cell(row[first], opens=(anchors or {}).get(row["plant"], "")),
            *(row[key] for key in others),
            Cell(money(row["saved_per_year"], row.get("currency")), order=row["saved_per_year"]),
            *saving_words(row),
            Cell(
                f"{row['harmful_cases']} of {row['cases']}",
                "bad" if row["harmful_cases"] else "plain",
                row["harmful_cases"] / row["cases"],
            ),
            *(compared(row, *measure) for measure in measures.values()),
        ]
        for row in rows[:MOST_LISTED]
    ]
    caption = (
        f"Amounts are for a year, with those of {BASELINE} in brackets. Red is worse than {BASELINE} "
        "under some inflow, over all seeds. Worse cases are the single runs that were worse, broke a rule or ran dry."
    )
    caption += f" These are the first {MOST_LISTED:,} of {len(rows):,} rows." if rows[MOST_LISTED:] else ""
    headers = [*labels, "Saved", "Saving", "95% interval", "Worse cases", *measures]
    return Table(headers, body, len(labels), caption, sortable=True)


def _stations(ranking: Sequence[Row], by_inflow: Sequence[Row], anchors: Mapping[str, str]) -> list[Block]:
    rows: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for place, listed in enumerate((ranking, by_inflow)):
        for row in listed:
            rows[row["plant"]][place].append(row)
    blocks: list[Block] = []
    for station, anchor in anchors.items():
        own, inflows = rows[station]
        told = [
            *map(harm_sentence, own),
            *(guard_sentence(r["controller"], r.get("guard_share", 0)) for r in own),
        ]
        details: list[Block] = [*filter(None, told), _table(own, {"Controller": "controller"})]
        if len(inflows) > len(own):
            details.append(_table(inflows, {"Inflow": "inflow", "Controller": "controller"}))
        blocks.append(Folded(station, details, anchor=anchor))
    return blocks


def _chart(ranking: Sequence[Row], stations: list[str], colours: Mapping[str, str]) -> Chart:
    places = {station: place for place, station in enumerate(stations[:MOST_CHARTED])}
    shown = [row for row in ranking if row["plant"] in places and row["saving"] is not None]
    names = [name for name in colours if any(row["controller"] == name for row in shown)]
    data = []
    for number, name in enumerate(names):
        rows = [row for row in shown if row["controller"] == name]
        symbols = ["x" if is_harmful(row) else "circle" for row in rows]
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
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "paper", "yanchor": "bottom"},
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
    (verdict, *cautions), safe = study_findings(ranking), safe_savings(ranking)
    if not safe:
        return [Callout(verdict.text, verdict.tone), *alarm_blocks(cautions)]
    saved: dict[str | None, float] = defaultdict(float)
    for row in safe:
        saved[row.get("currency")] += row["saved_per_year"]
    spent = sum(row["baseline_per_year"]["cost"] for row in best)
    stats = [
        Stat(f"{len(safe)} of {len(best)}", "stations save with no harm", "good"),
        *(
            Stat(money(total, code), "saved a year at those" + ("" if code else ", if they share a currency"))
            for code, total in saved.items()
        ),
    ]
    if spent > 0 and len({row.get("currency") for row in best}) == 1:
        stats.append(Stat(f"{sum(saved.values()) / spent:.1%}", "of the fleet's cost"))
    return [Callout(verdict.text, verdict.tone), *alarm_blocks(cautions), Stats(stats)]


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
    return Table(headers, rows, 3, "Amounts are for a year.", sortable=True)


def write_study_report(
    summary: Mapping[str, Any], table: pl.DataFrame, path: Path, overwrite: bool = False
) -> None:
    colours = colours_of(table["controller"].unique(maintain_order=True).to_list())
    labels = {"Station": "plant", "Controller": "controller"}
    all_faults = table["faults"].unique(maintain_order=True)
    sections = [Section("", _troubles(summary, table))]
    for number, faults in enumerate(all_faults):
        if not (ranking := [row for row in summary["ranking"] if row["faults"] == faults]):
            continue
        best = sorted(best_of_each(ranking), key=lambda row: -row["saved_per_year"])
        anchors = {row["plant"]: f"station-{number}-{place}" for place, row in enumerate(best[:MOST_LISTED])}
        by_inflow = rank(table.filter(pl.col("faults") == faults), ("plant", "controller", "inflow"))
        blocks = [
            *_headline(best, ranking),
            "Click a heading to sort by it, and a station to open it.",
            _table(best, labels, anchors),
            _chart(ranking, [row["plant"] for row in best], colours),
            Folded(f"Each station ({len(anchors):,})", _stations(ranking, by_inflow, anchors)),
        ]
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
