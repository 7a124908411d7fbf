"""A controller's settings and values over level and time of day, found by asking it about each state."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from controllers.explain.query import Query, State, action_values_of, deciders
from controllers.stations import Station, stations
from pumptwin.report.page import COLOURS, Chart, Section
from twin.clock import HOUR_MS, instant_ms, local_time
from twin.model.plant import Plant
from twin.seams import AnyController
from twin.series import Rows
from twin.simulation import Progress

LEVELS = 101
HOURS = np.arange(0, 24, 0.5)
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


def _chart(surface: Surface, tank: str, levels_m: Rows, values: Rows) -> Chart:
    """A line where the time of day makes no difference. Flat colour shows a surface better than perspective."""
    level = {"title": {"text": f"Level in {tank}, m"}}
    values = values.round(5)
    caption = surface.caption + " A gap was never seen." * (
        surface.kind == "value" and bool(np.isnan(values).any())
    )
    if np.array_equal(values, np.broadcast_to(values[:, :1], values.shape), equal_nan=True):
        line = {"x": levels_m, "y": values[:, 0], "mode": "lines", "line": {"color": COLOURS[1]}}
        layout = {
            "height": 280,
            "xaxis": level,
            "yaxis": {"title": {"text": surface.label}, "rangemode": "tozero"},
        }
        return Chart({"data": [line], "layout": layout}, f"{caption} It is the same at every time of day.")
    heatmap = {
        "type": "heatmap",
        "x": HOURS + 0.25,
        "y": levels_m,
        "z": values,
        "colorbar": {"title": {"text": surface.label, "side": "right"}, "thickness": 14},
        "hovertemplate": "%{y:.2f} m: %{z:.3~g}<extra></extra>",
        **_COLOURING[surface.kind],
    }
    layout = {"height": 360, "xaxis": {"title": {"text": "Hour of the day"}, "dtick": 3}, "yaxis": level}
    return Chart({"data": [heatmap], "layout": layout}, caption)


def _readings(query: Query, name: str, state: State, shown: list[Station]) -> dict[Surface, float]:
    observation, readings = query.ask(state), {}
    for number, station in enumerate(shown):
        setting = f"{'mean ' * (len(station.pumps) > 1)}setting of {', '.join(station.pumps)}"
        for whose, routine in (
            ("that it asks for", query.unguarded),
            ("behind the guard", query.routine),
        ):
            surface = Surface(POLICY_MAP, number, "setting", "Setting, %", f"The {setting} {whose}.")
            readings[surface] = 100 * routine.settings[list(station.drives)].mean()
    for voter, part in deciders(name, query.unguarded):
        for number, valued in enumerate(action_values_of(part, observation)[: len(shown)]):
            least, most = valued.alternatives[0], valued.alternatives[-1]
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
    midnight_ms = instant_ms(local_time(state.time_ms, plant.timezone).date(), plant.timezone)
    grids: dict[Surface, Rows] = defaultdict(lambda: np.full((LEVELS, len(HOURS)), np.nan))
    with closing(Query(plant, controller)) as query:
        query.remember()
        for row, levels in enumerate(levels_m.tolist()):
            for column, hour in enumerate(HOURS):
                asked = replace(state, levels_m=levels, time_ms=midnight_ms + round(hour * HOUR_MS))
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
        charts[surface.section].append(_chart(surface, station.tank, levels_m[:, station.tank_index], values))
    return [Section(title, own) for title, own in charts.items()]
