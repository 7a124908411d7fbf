"""The table of cases, and each station's saving with its interval."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from pumptwin.fleet.design import BASELINE
from pumptwin.fleet.work import Row
from pumptwin.report.findings import HARMS, MOST_GUARDED, YEAR_S, does_harm, is_worse
from twin.saving import saving_interval

SAME_WATER = ["plant", "inflow", "faults", "seed"]
COUNTS = ["spills", "starts", "guard_overrides"]
AMOUNTS = [
    *(
        "duration_s",
        "gap_s",
        "cost",
        "demand_cost",
        "energy_kwh",
        "inflow_m3",
        "demand_m3",
        "pumped_m3",
        *HARMS,
    ),
    *(
        "overflow_rate",
        "run_h",
        "stored_change_m3",
        "balance_error_m3",
        "peak_kw",
        "peak_flow_m3s",
        "guard_share",
    ),
]
SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["plant", "controller", "inflow", "faults"], pl.String),
    "seed": pl.Int64,
    **dict.fromkeys(AMOUNTS, pl.Float64),
    **dict.fromkeys(COUNTS, pl.Int64),
    "period_costs": pl.List(pl.Float64),
    **dict.fromkeys(["alarms", "other_harms", "policies"], pl.List(pl.String)),
    **dict.fromkeys(["currency", "remark", "error", "key"], pl.String),
}


def case_table(rows: Sequence[Row]) -> pl.DataFrame:
    """A row for each case. One that failed has an `error` and no numbers."""
    cost = pl.col("period_costs").list.sum()  # at equal stored water
    finished = pl.col("error").is_null()
    base, best = (
        cost.filter(finished & (pl.col("controller") == name)).max().over(SAME_WATER)
        for name in (BASELINE, "optimum")
    )
    return pl.DataFrame(rows, SCHEMA).with_columns(
        saving=pl.when(finished & (base > 0)).then((base - cost) / base),
        share_of_possible=pl.when(finished & (base > best)).then((base - cost) / (base - best)),
    )


def pooled_saving(pairs: Sequence[tuple[Row, Row]]) -> tuple[float, float | None, float | None]:
    """The saving of each first over its second, pooled, with its 95% interval.

    Weather varies between periods, and training between seeds. The interval is the wider of the two.
    """
    cells = [
        (case["seed"], period, ours, theirs)
        for case, base in pairs
        for period, (ours, theirs) in enumerate(zip(case["period_costs"], base["period_costs"], strict=True))
        if ours or theirs
    ]
    seeds, periods, costs, base_costs = map(np.array, zip(*cells, strict=True))
    low, high = saving_interval(base_costs, costs, seeds, periods) or (None, None)
    return float(1 - costs.sum() / base_costs.sum()), low, high


def _totals(pairs: Sequence[tuple[Row, Row]], per: float = 1) -> list[Row]:
    keys, sides = ("cost", *HARMS, "spills", "starts"), zip(*pairs, strict=True)
    return [{key: sum(case[key] for case in side) / per for key in keys} for side in sides]


def _worse_in(pairs: Sequence[tuple[Row, Row]]) -> list[str]:
    """Seeds are pooled, since luck goes both ways. Inflows are not, or a wet year would hide a dry one."""
    inflows = {case["inflow"] for case, _ in pairs}
    totals = [_totals([pair for pair in pairs if pair[0]["inflow"] == inflow]) for inflow in inflows]
    worse = [key for key in (*HARMS, "spills") if any(is_worse(ours, theirs, key) for ours, theirs in totals)]
    return worse + sorted({kind for case, _ in pairs for kind in case.get("other_harms") or ()})


def _worst_overflow(pairs: Sequence[tuple[Row, Row]]) -> Row | None:
    """The case that overflowed most beyond its baseline."""
    worse = [pair for pair in pairs if is_worse(*pair, "overflow_m3")]
    if not worse:
        return None
    case, base = max(worse, key=lambda pair: pair[0]["overflow_m3"] - pair[1]["overflow_m3"])
    return {key: case[key] for key in ("inflow", "seed", "overflow_m3")} | {
        "baseline_m3": base["overflow_m3"]
    }


def _pooled(pairs: Sequence[tuple[Row, Row]]) -> Row:
    years = sum(case["duration_s"] for case, _ in pairs) / YEAR_S
    ours, theirs = _totals(pairs, years)
    base_cost = sum(sum(base["period_costs"]) for _, base in pairs) / years
    saving, low, high = pooled_saving(pairs) if base_cost > 0 else (None, None, None)
    return {
        "saving": saving,
        "saving_low": low,
        "saving_high": high,
        "saved_per_year": base_cost - sum(sum(case["period_costs"]) for case, _ in pairs) / years,
        "currency": pairs[0][0].get("currency"),
        "worse_in": _worse_in(pairs),
        "harmful_cases": sum(does_harm(case, base) or bool(case.get("other_harms")) for case, base in pairs),
        "worst_overflow": _worst_overflow(pairs),
        "guard_share": float(np.mean([case.get("guard_share") or 0 for case, _ in pairs])),
        "per_year": ours,
        "baseline_per_year": theirs,
        "cases": len(pairs),
        "years": years,
    }


def rank(table: pl.DataFrame, by: Sequence[str] = ("faults", "plant", "controller")) -> list[Row]:
    """Each controller against the baseline, over the cases that both finished. The largest saving comes first."""
    cases = table.filter(pl.col("error").is_null()).to_dicts()
    bases = {tuple(map(case.get, SAME_WATER)): case for case in cases if case["controller"] == BASELINE}
    groups: dict[tuple[Any, ...], list[tuple[Row, Row]]] = {}
    for case in cases:
        if (base := bases.get(tuple(map(case.get, SAME_WATER)))) and base is not case:
            groups.setdefault(tuple(map(case.get, by)), []).append((case, base))
    rows = [dict(zip(by, labels, strict=True)) | _pooled(pairs) for labels, pairs in groups.items()]
    return sorted(rows, key=lambda row: math.inf if row["saving"] is None else -row["saving"])


def is_guarded(row: Row) -> bool:
    return bool(row.get("guard_share", 0) > MOST_GUARDED)


def is_harmful(row: Row) -> bool:
    """In any one case: a year that overflows more is not made good by another that overflows less."""
    return bool(row["worse_in"] or row["harmful_cases"])


def best_of_each(ranking: Sequence[Row]) -> list[Row]:
    """For each station, the controller that saves most with no harm; failing that, the one that saves most."""
    deployable = [row for row in ranking if row["controller"] != "optimum"] or ranking
    best: dict[str, Row] = {}
    for row in sorted(
        deployable, key=lambda row: ((row["saving"] or 0) <= 0, is_guarded(row), is_harmful(row))
    ):
        best.setdefault(row["plant"], row)
    return [row for row in ranking if best.get(row["plant"]) is row]
