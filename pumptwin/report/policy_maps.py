"""A controller's settings and values over level and time of day, found by asking it about each state."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import numpy as np

from controllers.explain.query import Query, State, action_values_of, deciders
from controllers.stations import Station, stations
from pumptwin.report.page import COLOURS, Chart, Section
from twin.clock import DAY_MS, HOUR_MS, local_time
from twin.model.nameplates import notches
from twin.model.plant import Plant
from twin.seams import AnyController
from twin.series import Rows
from twin.simulation import Progress

LEVELS = 101
MOST_STATIONS = 8
POLICY_MAP = "Policy map"

_WHITE_TO_BLUE = [[0, "#eef3f8"], [1, COLOURS[1]]]
_COLOURING = {
    "setting": {"colorscale": _WHITE_TO_BLUE, "zmin": 0, "zmax": 100},
    "value": {"colorscale": [[0, COLOURS[6]], [0.5, "#f4f4f4"], [1, COLOURS[1]]], "zmid": 0},
    "visits": {"colorscale": _WHITE_TO_BLUE, "zmin": 0},
}


@dataclass(frozen=True)
class Surface:
    section: str
    station: int
    kind: str
    label: str
    caption: str
    pumps: int = 0  # if it counts the pumps that run, how many there are


def _steps(pumps: int) -> dict[str, object]:
    """One shade for each number of pumps."""
    shades = [f"rgba(0,114,178,{0.06 + 0.94 * count / pumps:.2f})" for count in range(pumps + 1)]
    scale = [[(count + edge) / len(shades), shade] for count, shade in enumerate(shades) for edge in (0, 1)]
    return {"colorscale": scale, "zmin": -0.5, "zmax": pumps + 0.5}


def _chart(surface: Surface, tank: str, levels_m: Rows, times_ms: list[int], values: Rows) -> Chart:
    """A line where the time of day makes no difference. Flat colour shows a surface better than perspective."""
    level = {"title": {"text": f"Level in {tank}, m"}}
    values = values.round(5)
    caption = surface.caption + " A gap was never seen." * (
        surface.kind == "value" and bool(np.isnan(values).any())
    )
    if np.array_equal(values, np.broadcast_to(values[:, :1], values.shape), equal_nan=True):
        line = {
            "x": levels_m,
            "y": values[:, 0],
            "mode": "lines",
            "line": {"color": COLOURS[1], "shape": "hvh"},
        }
        layout = {
            "height": 280,
            "xaxis": level,
            "yaxis": {"title": {"text": surface.label}, "rangemode": "tozero"},
        }
        return Chart({"data": [line], "layout": layout}, f"{caption} It is the same at every time of day.")
    heatmap = {
        "type": "heatmap",
        "x": np.append(times_ms, DAY_MS) / HOUR_MS,  # the edges of the columns
        "y": levels_m,
        "z": values,
        "colorbar": {"title": {"text": surface.label, "side": "right"}, "thickness": 14}
        | ({"dtick": 1} if surface.pumps else {}),
        "meta": surface.label,
        "hovertemplate": "%{y:.2f} m at hour %{x:.1f}<br>%{meta}: %{z:.3~g}<extra></extra>",
        **(_steps(surface.pumps) if surface.pumps else _COLOURING[surface.kind]),
    }
    layout = {"height": 360, "xaxis": {"title": {"text": "Hour of the day"}, "dtick": 3}, "yaxis": level}
    return Chart({"data": [heatmap], "layout": layout}, caption)


def _readings(query: Query, name: str, state: State, shown: list[Station]) -> dict[Surface, float]:
    observation, readings = query.ask(state), {}
    for number, station in enumerate(shown):
        counted = all(
            name in query.plant.pumps and notches(query.plant.pumps[name]) == 1 for name in station.pumps
        )
        names = ", ".join(station.pumps)
        what = (
            f"How many of {names}"
            if counted
            else f"The {'mean ' * (len(station.pumps) > 1)}setting of {names}"
        )
        for whose, routine in (
            ("it asks for" if counted else "that it asks for", query.unguarded),
            ("run behind the guard" if counted else "behind the guard", query.routine),
        ):
            settings, pumps = routine.settings[list(station.drives)], len(station.pumps) * counted
            label, caption = "Pumps running" if counted else "Setting, %", f"{what} {whose}, at each level."
            surface = Surface(POLICY_MAP, number, "setting", label, caption, pumps)
            readings[surface] = settings.round().sum() if counted else 100 * settings.mean()
    for voter, part in deciders(name, query.unguarded):
        for number, valued in enumerate(action_values_of(part, observation)[: len(shown)]):
            least, most = valued.alternatives[0], valued.alternatives[-1]
            if least.visits is None and least.probability is None:
                continue  # A table of levels has nothing to show beyond its policy map.
            own = partial(Surface, f"Values of {voter}", number)
            label = f'"{most.action}" less "{least.action}"'
            gain = np.nan if most.value is None or least.value is None else most.value - least.value
            readings[own("value", label, f"{valued.heading} at {valued.tank}: {label}.")] = gain
            if least.visits is not None:
                caption = f"How often training met each state of {valued.tank}."
                readings[own("visits", "Visits", caption)] = sum(a.visits or 0 for a in valued.alternatives)
    return readings


def map_sections(
    plant: Plant, name: str, controller: AnyController, state: State, progress: Progress | None
) -> list[Section]:
    """The day, the inflows and whether the pumps are running stay as in `state`."""
    found = stations(plant)
    shown = found[:MOST_STATIONS]
    levels_m = np.linspace(0, [tank.height_m for tank in plant.tanks.values()], LEVELS).round(3)
    asked_at = local_time(state.time_ms, plant.timezone)
    midnight = asked_at.replace(hour=0, minute=0, second=0, microsecond=0)
    with closing(Query(plant, controller)) as query:
        # Both are on the wall clock, as `explain` takes them.
        times_ms = sorted({*query.turning_times_ms(), (asked_at - midnight) // timedelta(milliseconds=1)})
        instants_ms = [round((midnight + timedelta(milliseconds=ms)).timestamp() * 1000) for ms in times_ms]
        grids: dict[Surface, Rows] = defaultdict(lambda: np.full((LEVELS, len(times_ms)), np.nan))
        query.remember()
        for row, levels in enumerate(levels_m.tolist()):
            for column, time_ms in enumerate(instants_ms):
                asked = replace(state, levels_m=levels, time_ms=time_ms)
                for surface, value in _readings(query, name, asked, shown).items():
                    grids[surface][row, column] = value
            if progress:
                progress((row + 1) / LEVELS)
    notes = ["Only the level and the time of day differ from the state above."]
    if len(plant.tanks) > 1:
        notes.append("All tanks stand at the same share of their height.")
    if len(found) > MOST_STATIONS:
        notes.append(f"These are the first {MOST_STATIONS} of {len(found)} stations.")
    charts: dict[str, list[Chart | str]] = defaultdict(list, {POLICY_MAP: [" ".join(notes)]})
    asked_for: dict[int, Rows] = {}
    for surface, values in grids.items():
        if surface.kind == "setting":
            # A second map would only repeat the first where the guard changes nothing, or there is none.
            first = asked_for.setdefault(surface.station, values)
            if first is not values and np.array_equal(first, values, equal_nan=True):
                continue
        station = shown[surface.station]
        charts[surface.section].append(
            _chart(surface, station.tank, levels_m[:, station.tank_index], times_ms, values)
        )
    return [Section(title, own) for title, own in charts.items()]
