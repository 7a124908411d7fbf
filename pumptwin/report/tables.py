"""The tables of a run's report."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pumptwin.report.findings import HARMS, SPILL_COUNTS, Fields, baseline, is_worse, with_margins
from pumptwin.report.page import Block, Bullets, Cell, Folded, Table
from pumptwin.report.shown_results import saving_words
from twin.wording import amount, money, period

MOST_OPEN_ROWS = 15

Measure = tuple[str, str, Callable[[Any], str]]  # heading, field, format

_count, _metres = "{:,}".format, "{:.2f}".format
COST, ENERGY = ("Cost", "cost", amount), ("Energy, kWh", "energy_kwh", amount)
DEMAND_COST = ("Of which the demand charge", "demand_cost", amount)
_COSTS = ("cost", "demand_cost", "cost_at_equal_storage")
SAVING = ("Saving", "saving", "{:.1%}".format)
PUMPED, OVERFLOW = ("Pumped, m³", "pumped_m3", amount), ("Overflow, m³", "overflow_m3", amount)
SPILLS, STARTS = ("Spills", "spills", _count), ("Pump starts", "starts", _count)
SPILLS_COMPARED = ("Spills in the time compared", "spills_compared", _count)
RESERVE, RUN_HOURS = ("Time under reserve", "below_reserve_s", period), ("Run hours", "run_h", amount)
SHORTFALL = ("Demand not met, m³", "shortfall_m3", amount)
MARGIN = ("Least time to spill or reserve", "time_to_spill_s", period)
OUTSIDE_RANGE = ("Time outside the range", "outside_range_s", period)
BREACHES = ("Rule breaches", "rule_breaches", lambda counts: _count(sum(counts.values())))
_RESULT: list[Measure] = [
    COST,
    DEMAND_COST,
    ("Cost at equal stored water", "cost_at_equal_storage", amount),
    SAVING,
    ("Share of the possible saving", "share_of_possible", "{:.0%}".format),
    ENERGY,
    PUMPED,
    OVERFLOW,
    SPILLS,
    SPILLS_COMPARED,
    SHORTFALL,
    RESERVE,
    MARGIN,
    OUTSIDE_RANGE,
    STARTS,
    RUN_HOURS,
    ("Peak power, kW", "peak_kw", amount),
    ("Peak flow, m³/s", "peak_flow_m3s", "{:.3g}".format),
    ("Change in stored water, m³", "stored_change_m3", amount),
    BREACHES,
    ("Guard overrides", "guard", lambda guard: _count(guard["overrides"])),
]
_TANK: list[Measure] = [
    ("Lowest, m", "min_level_m", _metres),
    ("Mean, m", "mean_level_m", _metres),
    ("Highest, m", "max_level_m", _metres),
    ("Final, m", "final_level_m", _metres),
    OVERFLOW,
    SPILLS,
    SPILLS_COMPARED,
    RESERVE,
    MARGIN,
    OUTSIDE_RANGE,
]
_ALREADY_SHOWN = {"format", "plant", "title", "duration_s", "gap_s", "start", "log", "results", "plant_file"}
_ALREADY_SHOWN |= {"findings"}


def cell(result: Fields, base: Fields, measure: Measure) -> str | Cell:
    _, field, show = measure
    if result.get(field) is None or (result is base and field in ("saving", "share_of_possible")):
        return ""
    if field == "saving":
        return saving_words(result)
    if field in _COSTS:
        return money(result[field], result.get("currency"))
    worse = field in (*HARMS, *SPILL_COUNTS) and is_worse(result, base, field)
    return Cell(show(result[field]), "bad") if worse else show(result[field])


def relevant(measures: list[Measure], results: list[Fields]) -> list[Measure]:
    """Those that the results have, and that mean something for their plant."""
    supplies = any(r["demand_m3"] or r["below_reserve_s"] for r in results)
    return [
        measure
        for measure in measures
        if any(measure[1] in result for result in results)
        and (measure not in (DEMAND_COST, BREACHES) or any(result.get(measure[1]) for result in results))
        and (supplies or measure not in (SHORTFALL, RESERVE))
    ]


def side_by_side(results: list[Fields]) -> Table:
    results = [with_margins(result) for result in results]
    base = baseline(results)
    caption = "" if base.get("currency") else "Costs are in the tariff's currency. "
    caption += (
        "Spills are counted by the 12/24 rule: one for the first 12 h "
        "of a discharge, and one for each 24 h after that. The time to spill is how long the tightest tank "
        "would have lasted had its pumps stopped at the worst moment; for a filled tank it runs to the reserve."
    )
    if len(results) > 1:
        caption += f" Red is worse than {base['controller']}."
    if len(results) > 1 and any(result["controller"] == "optimum" for result in results):
        caption += (
            " optimum knows all the flows in advance: it shows what is possible, and cannot be deployed."
        )
    return Table(
        ["", *(result["controller"] for result in results)],
        [[m[0], *(cell(result, base, m) for result in results)] for m in relevant(_RESULT, results)],
        caption=caption,
    )


def _by_part(results: list[Fields], key: str, heading: str, measures: list[Measure]) -> list[Block]:
    base = baseline(results)
    currency = {"currency": base.get("currency")}
    rows = [
        [
            f"{name}, {result['controller']}" if len(results) > 1 else name,
            *(cell(result[key][name] | currency, base[key][name], m) for m in measures),
        ]
        for name in base.get(key, ())
        for result in results
    ]
    table = Table([heading, *(measure[0] for measure in measures)], rows, sortable=True)
    if len(rows) > MOST_OPEN_ROWS:
        return [Folded(f"Each {heading.lower()} ({len(base[key])})", [table])]
    return [table] if rows else []


def equipment(results: list[Fields]) -> list[Block]:
    optional: list[Measure] = [SPILLS_COMPARED, RESERVE, MARGIN, OUTSIDE_RANGE]
    kept = relevant(optional, [with_margins(result) for result in results])
    tank = [m for m in _TANK if m in kept or m not in optional]
    return [
        *_by_part(results, "pumps", "Pump", [STARTS, RUN_HOURS, PUMPED, ENERGY, COST]),
        *_by_part(results, "tanks", "Tank", tank),
    ]


def overrides(results: list[Fields], step_s: float) -> list[Block]:
    rows = [
        [result["controller"], cause["why"], _count(cause["overrides"]), period(cause["steps"] * step_s)]
        for result in results
        for cause in result.get("guard", {}).get("causes", {}).values()
    ]
    caption = "The guard checks each step that the pumps can still keep the level within its limits."
    return [Table(["Controller", "Why", "Overrides", "For"], rows, 2, caption)] if rows else []


def _log_table(logs: Mapping[str, Fields]) -> Table:
    counts = {
        "Samples read": "valid",
        "Missing": "missing",
        "Not numbers": "unreadable",
        "Negative, taken as 0": "negative",
        "Duplicates": "duplicates",
        "Conflicts dropped": "conflicts",
        "Lines skipped": "skipped_lines",
        "Gaps": "gaps",
    }
    rows = [
        [flow, notes["column"], notes["unit"], *(_count(notes[key]) for key in counts.values())]
        for flow, notes in logs.items()
    ]
    return Table(["Feeds", "Column", "Unit", *counts], rows, left=3)


def _flattened(name: str, value: Any) -> Iterator[list[str]]:
    if name == "scenario.storms" and not value:
        yield [name, "the defaults"]
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for number, inner in enumerate(value[:100]):
            if isinstance(inner, Mapping):
                inner = ", ".join(f"{key} = {item}" for key, item in inner.items())
            yield [f"{name}.{number + 1}", str(inner)]
        if value[100:]:
            yield [name, f"and {len(value) - 100:,} more, in summary.json"]
    elif value is not None:
        yield [name, amount(value) if isinstance(value, float) else str(value)]


def provenance(summary: Fields) -> list[Block]:
    """What went in: the flows, what was dropped from the log, and each setting of the run."""
    results, logs = summary["results"], summary.get("log") or {}
    volumes = [
        f"{amount(volume_m3)} m³ of {kind}"
        for kind in ("inflow", "demand")
        if (volume_m3 := results[0][f"{kind}_m3"])
    ]
    text = f"The run covers {period(summary['duration_s'])}, with {' and '.join(volumes) or 'no flow'}."
    if summary["gap_s"]:
        text += f" Another {period(summary['gap_s'])} had no data: it was skipped, and levels carried over."
    error_m3 = max(result["balance_error_m3"] for result in results)
    blocks: list[Block] = [f"{text} The water balance closes to {error_m3:.1g} m³."]
    if logs:
        blocks += [_log_table(logs), Bullets([notes["sentence"] for notes in logs.values()])]
    facts = [row for key in summary if key not in _ALREADY_SHOWN for row in _flattened(key, summary[key])]
    return [*blocks, Folded("Settings of the run", [Table([], facts, left=2)])]
