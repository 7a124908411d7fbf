"""`explain`: what a controller does in one state, and why."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from controllers.explain.query import Query, State, action_values_of, deciders
from controllers.explain.values import ActionValues
from controllers.guard import GuardRoutine
from controllers.papers.vote import VoteRoutine
from controllers.planner.outlook import outlooks
from controllers.policy import Policy, load_policy
from pumptwin.api.choices import Choice, Chooser, named
from pumptwin.api.document import Document
from pumptwin.report.outlook import outlook_chart
from pumptwin.report.page import Block, Callout, Section, Table
from pumptwin.report.policy_maps import map_sections
from twin.clock import DAY_MS, instant_ms, local_time
from twin.conditions import DEFAULT_START
from twin.current_prices import CurrentPrices
from twin.errors import InputError
from twin.files import PathLike
from twin.model.calendar import DAYS
from twin.model.plant import Plant, PlantLike, bundled_plants, load_plant
from twin.model.schema import suggest
from twin.observation import Observation
from twin.routine import Routine

PerTank = float | str | Sequence[str] | Mapping[str, float] | None


def _plant_and_choice(subject: PlantLike | Policy, controller: Choice | None) -> tuple[Plant, Choice]:
    if isinstance(subject, Policy):
        return subject.plant, controller or subject
    if isinstance(subject, Plant) or controller is not None:
        return load_plant(subject), controller or "plc"
    if Path(subject).suffix == ".toml" or (not Path(subject).is_file() and str(subject) in bundled_plants()):
        return load_plant(subject), "plc"
    return load_policy(subject).plant, subject


def _per_tank(plant: Plant, flag: str, given: PerTank, defaults: dict[str, float]) -> list[float]:
    if isinstance(given, Mapping):
        given = [f"{tank}={value}" for tank, value in given.items()]
    for text in [] if given is None else given if isinstance(given, list | tuple) else [str(given)]:
        tank, _, number = text.rpartition("=")
        if not tank and len(defaults) > 1:
            raise InputError(f"Name the tank, as {flag} TANK={number}. {suggest('', list(defaults))}")
        if tank and tank not in defaults:
            raise InputError(f"{plant.name} has no tank {tank}. {suggest(tank, list(defaults))}")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not abs(value) < 1e12:
            raise InputError(f"{flag} takes a number, not {number!r}.")
        defaults[tank or next(iter(defaults))] = value
    return list(defaults.values())


def _day(plant: Plant, prices: CurrentPrices | None, weekday: str | None) -> date:
    """With a price log, the last such day for whose morrow it has prices."""
    if not (prices and prices.market):
        return date.fromisoformat(DEFAULT_START) + timedelta(DAYS.index(weekday or "mon"))
    last = local_time(int(prices.market.edges_ms[-1]) - DAY_MS * 3 // 2, plant.timezone).date()
    return last - timedelta((last.weekday() - DAYS.index(weekday)) % 7 if weekday else 0)


def _time_ms(plant: Plant, prices: CurrentPrices | None, time: str) -> int:
    match = re.fullmatch(rf"(?:({'|'.join(DAYS)})[a-z]*\s+)?([01]?\d|2[0-3]):([0-5]\d)", time.strip().lower())
    if match:
        return instant_ms(f"{_day(plant, prices, match[1])}T{int(match[2]):02}:{match[3]}", plant.timezone)
    if not re.match(r"\d{4}-", time):
        raise InputError(f'{time!r} is not a time. Write it as 08:00, "sat 08:00" or 2024-08-01T08:00.')
    return instant_ms(time, plant.timezone)


def _state(plant: Plant, level: PerTank, time_ms: int, inflow: PerTank, running: bool) -> State:
    levels_m = _per_tank(
        plant, "--level", level, {name: t.initial_level_m for name, t in plant.tanks.items()}
    )
    for (name, tank), level_m in zip(plant.tanks.items(), levels_m, strict=True):
        if not 0 <= level_m <= tank.height_m:
            raise InputError(f"The level of {name} must be from 0 to {tank.height_m:g} m, not {level_m:g}.")
    usual_m3s = dict.fromkeys(plant.tanks, 0.0)
    for name, flow in plant.flows.items():
        usual_m3s[flow.tank] += flow.mean_m3s if name in plant.inflows else -flow.mean_m3s
    return State(levels_m, _per_tank(plant, "--inflow", inflow, usual_m3s), time_ms, running)


def _account(name: str, routine: Routine, observation: Observation) -> dict[str, Any]:
    account = {
        "controller": name,
        "settings": dict(zip(routine.plant.actuators, _settings(routine), strict=True)),
        "reason": routine.reason(observation),
        "weighed": [asdict(valued) for valued in action_values_of(routine, observation)],
    }
    if isinstance(routine, VoteRoutine):
        voters = zip(routine.names, routine.parts, strict=True)
        account["ballots"] = [_account(voter, part, observation) for voter, part in voters]
    return account


def _settings(routine: Routine) -> list[float | None]:
    return [setting if math.isfinite(setting) else None for setting in routine.settings.tolist()]


def _listed(settings: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {'no number' if to is None else f'{to:.0%}'}" for name, to in settings.items())


def _guard_account(guard: GuardRoutine) -> dict[str, Any]:
    overrides = " ".join(guard.overrides().values())
    settings = dict(zip(guard.plant.actuators, _settings(guard), strict=True))
    reason = f"{overrides} It sets {_listed(settings)}." if overrides else "The guard lets this choice stand."
    return {"overrides": bool(overrides), "settings": settings, "reason": reason}


def _protections(observation: Observation) -> list[str]:
    plant = observation.plant
    floats = zip(plant.tanks, observation.high_floats, observation.low_floats, strict=True)
    return [
        f"The {'high' if high else 'low'} float of {tank} is reached, and it overrules every controller."
        for tank, high, low in floats
        if high or low
    ] + [
        f"The dry-run cut-out holds {name} off."
        for name, dry in zip(plant.actuators, observation.dry, strict=True)
        if dry
    ]


def _stand_in(prices: CurrentPrices | None, time_ms: int) -> str:
    return prices.alarm(time_ms) if prices else "The price log cannot be read, so the usual prices stand in."


def _values_table(valued: ActionValues) -> Table:
    columns = {
        valued.heading: ("value", ".4g"),
        "Visits": ("visits", ","),
        "Actor's probability": ("probability", ".1%"),
        "Remark": ("remark", ""),
    }
    rows = [asdict(alternative) for alternative in valued.alternatives]
    shown = {
        head: (key, spec)
        for head, (key, spec) in columns.items()
        if key == "value" or any(row[key] not in (None, "") for row in rows)
    }
    return Table(
        [f"Action at {valued.tank}", *shown],
        [
            [
                row["action"] + " (chosen)" * (number == valued.chosen),
                *(
                    ("" if row["remark"] else "never seen") if row[key] is None else format(row[key], spec)
                    for key, spec in shown.values()
                ),
            ]
            for number, row in enumerate(rows)
        ],
    )


def explain(
    subject: PlantLike | Policy,
    controller: Choice | None = None,
    *,
    level: PerTank = None,
    time: str = "12:00",
    inflow: PerTank = None,
    running: bool = False,
    tags: PathLike | None = None,
    guard: bool = True,
) -> Document:
    """Say what a controller would do in one state, and why.

    Args:
        subject: A Policy or its file, or else a plant.
        controller: With a plant, the controller to ask.
        level, inflow: The level in m, and the estimate of inflow less demand in m3/s. Each is one number, or
            one for each tank by name.
        time: The local time of day, perhaps with a weekday or a date. With a price log, the day is the last
            for whose morrow it has prices.
        running: Whether the pumps have been running so far.
        tags: The tag map of a Structured Text controller.
        guard: False runs learned and user-written controllers without the guard.

    Returns:
        The answer, with a planner's `plans` for the next day. Saving it also draws them, and maps the policy
        and its values over level and time.

    Raises:
        InputError: The subject, the controller or the state cannot be used.
    """
    plant, choice = _plant_and_choice(subject, controller)
    if not plant.actuators:
        raise InputError(f"{plant.name} has no pump or valve to control.")
    (name,), chosen = named([choice]), Chooser(plant, tags=tags, guard=guard)(choice)
    with closing(Query(plant, chosen)) as query:
        state = _state(plant, level, _time_ms(plant, query.prices, time), inflow, running)
        observation, routine = query.ask(state), query.routine
        account = _account(name, query.unguarded, observation)
        guarded = _guard_account(routine) if isinstance(routine, GuardRoutine) else None
        protections, plans = _protections(observation), outlooks(routine, observation)

        blocks: list[Block] = [
            Callout(f"{name} asks for {_listed(account['settings'])}. {account['reason']}")
        ]
        if guarded:
            blocks.append(Callout(guarded["reason"], "warning" if guarded["overrides"] else "good"))
        blocks += [Callout(sentence, "warning") for sentence in protections]
        if plans and (stand_in := _stand_in(query.prices, state.time_ms)):
            blocks.append(Callout(stand_in, "warning"))
        if query.prices and query.prices.notes:
            blocks.append(Callout(query.prices.notes.sentence()))
        sections = [Section("", [Callout(state.sentence(plant)), *blocks])]
        for voter, part in deciders(name, query.unguarded):
            ballot = [] if part is query.unguarded else [Callout(f"{voter}: {part.reason(observation)}")]
            sections.append(
                Section(voter, [*ballot, *map(_values_table, action_values_of(part, observation))])
            )
    sections.append(Section("The day ahead", [outlook_chart(plant, plan) for plan in plans]))
    described = {
        "time": local_time(state.time_ms, plant.timezone).isoformat(),
        "levels_m": dict(zip(plant.tanks, state.levels_m, strict=True)),
        "inflows_m3s": dict(zip(plant.tanks, state.inflows_m3s, strict=True)),
        "running": running,
    }
    fields = {
        "plant": plant.name,
        "state": described,
        **account,
        "guard": guarded,
        "protections": protections,
        "plans": [plan.to_dict() for plan in plans],
    }
    maps = partial(map_sections, plant, name, chosen, state)
    return Document(f"{plant.name}: a choice explained", name, fields, sections, maps)
