"""When each alarm of a finished run stood, and each fault of its scenario: a list, and marks for its chart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pumptwin.report.alarms import KINDS, LEAST_DRY_S, AlarmRules, Spell, fault_alarm
from pumptwin.report.findings import Fields
from pumptwin.report.page import Block, Cell, Folded, Table
from twin.clock import HOUR_MS, local_time
from twin.model.plant import Plant
from twin.model.scenario import Fault
from twin.series import Floats
from twin.wording import amount, counted, period

if TYPE_CHECKING:
    import polars as pl

MOST_EVENTS = 1000
MOST_OPEN_EVENTS = 15
SCENARIO = "scenario"  # in place of a controller, for what strikes them all


class Event(NamedTuple):
    spell: Spell
    whose: str
    spilled_m3: float = 0.0

    def tank(self, plant: Plant) -> str:
        """Empty for what concerns no one station."""
        part = self.spell.alarm.part
        if part in plant.tanks and not self.spell.alarm.of_drive:
            return part
        drive = plant.pumps.get(part) or plant.valves.get(part)
        return drive.tank if drive else ""


def wall_ms(plant: Plant, time_ms: int) -> int:
    """As a chart's axis shows it."""
    offset = local_time(time_ms, plant.timezone).utcoffset()
    return time_ms + (round(offset.total_seconds() * 1000) if offset else 0)


def _faults(summary: Fields, plant: Plant) -> Iterator[Event]:
    start_ms = round(datetime.fromisoformat(summary["start"]).timestamp() * 1000)
    end_ms = start_ms + round((summary["duration_s"] + summary["gap_s"]) * 1000)
    for given in summary.get("scenario", {}).get("faults", [])[:MOST_EVENTS]:
        first_ms, last_ms = (fault := Fault.model_validate(given)).period_ms(start_ms, plant.timezone)
        if first_ms < end_ms and last_ms > start_ms:
            yield Event(
                Spell(max(first_ms, start_ms), int(min(last_ms, end_ms)), fault_alarm(fault)), SCENARIO
            )


def _traced(rules: AlarmRules, frame: "pl.DataFrame", whose: str) -> Iterator[Event]:
    """Spells less than an hour apart are one, or each cycle of a pump would be listed."""
    plant, columns = rules.plant, frame.to_dict()

    def table(parts: Sequence[str], field: str) -> Floats:
        own = [columns[f"{part}.{field}"].to_numpy() for part in parts]
        return np.column_stack(own) if own else np.zeros((len(frame), 0))

    tanks = list(plant.tanks)
    first = f"{tanks[0]}.min_level_m" in columns
    lows_m, highs_m = (table(tanks, f"{end}_level_m" if first else "level_m") for end in ("min", "max"))
    settings = table(list(plant.actuators), "applied")
    flags = {kind: rules.flags(lows_m, settings)[kind] for kind in ("dry_running", "reserve")}
    spilled_m3 = table(tanks, "overflow_m3") if f"{tanks[0]}.overflow_m3" in columns else None
    flags["spill"] = rules.flags(highs_m, settings)["spill"] if spilled_m3 is None else spilled_m3 > 0
    starts_ms = frame["time"].dt.epoch("ms").to_numpy()
    ends_ms = starts_ms + np.rint(frame["duration_s"].to_numpy() * 1000).astype(np.int64)
    places = {tank: place for place, tank in enumerate(tanks)}
    for spell in rules.spells(flags, starts_ms, ends_ms, HOUR_MS):
        if spell.alarm.kind == "spill" and spilled_m3 is not None:
            rows = slice(*np.searchsorted(starts_ms, spell[:2]))
            yield Event(spell, whose, float(spilled_m3[rows, places[spell.alarm.part]].sum()))
        elif spell.alarm.kind != "dry_running" or spell.end_ms - spell.start_ms > 1000 * LEAST_DRY_S:
            yield Event(spell, whose)


def events_of(summary: Fields, plant: Plant, trace: "pl.DataFrame") -> list[Event]:
    rules, events = AlarmRules(plant), list(_faults(summary, plant))
    for frame in trace.partition_by("controller") if len(trace) else ():
        events += _traced(rules, frame, frame["controller"][0])
    return events


def shown(events: Sequence[Event]) -> list[Event]:
    """In time order. Of too many, the faults, the largest spills and the longest of the rest."""

    def weight(event: Event) -> tuple[bool, float, int]:
        return event.whose == SCENARIO, event.spilled_m3, event.spell.end_ms - event.spell.start_ms

    return sorted(sorted(events, key=weight, reverse=True)[:MOST_EVENTS])


def _table(plant: Plant, events: Sequence[Event]) -> Table:
    places = {tank: place for place, tank in enumerate(plant.tanks)}
    spills = any(event.spilled_m3 for event in events)
    rows = []
    for event in events:
        start_ms, end_ms, alarm = event.spell
        place = places.get(event.tank(plant), -1), wall_ms(plant, start_ms), wall_ms(plant, end_ms)
        row: list[str | Cell] = [
            Cell(f"{local_time(start_ms, plant.timezone):%Y-%m-%d %H:%M}", order=start_ms, on_chart=place),
            Cell(alarm.past_text.removesuffix("."), alarm.priority),
            event.whose,
            Cell(period((end_ms - start_ms) / 1000), order=end_ms - start_ms),
        ]
        spilled = Cell(amount(event.spilled_m3) if event.spilled_m3 else "", order=event.spilled_m3)
        rows.append(row + [spilled] * spills)
    return Table(["From", "What", "Under", "For", *["Spilled, m³"] * spills], rows, 3, sortable=True)


def event_lists(plant: Plant, events: Sequence[Event]) -> list[Block]:
    """A list for each station, the worst first."""
    stations: dict[str, list[Event]] = defaultdict(list)
    for event in shown(events):
        stations[event.tank(plant) or "The whole plant"].append(event)
    blocks: list[Block] = []
    for tank, own in sorted(stations.items(), key=lambda pair: -sum(each.spilled_m3 for each in pair[1])):
        kinds = [event.spell.alarm.kind for event in own]
        worst = own[kinds.index(min(kinds, key=list(KINDS).index))].spell.alarm
        spilled_m3 = max((event.spilled_m3 for event in own), default=0)
        title = f"{tank}: " * (worst.part != tank or worst.kind == "notice") + worst.past_text.removesuffix(
            "."
        )
        title += (
            f", up to {amount(spilled_m3)} m³ at a time" * bool(spilled_m3)
            + f" ({counted(len(own), 'event')})"
        )
        blocks.append(Folded(title, [_table(plant, own)], len(events) <= MOST_OPEN_EVENTS))
    more = f" These are the largest {MOST_EVENTS:,} of {len(events):,}." * (len(events) > MOST_EVENTS)
    return [f"Click a time to see it on the chart.{more}", *blocks] if blocks else []
