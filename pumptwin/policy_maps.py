"""A controller's settings and values over level and time of day, found by asking it about each state."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from controllers.stations import stations
from pumptwin.questioning import Interview, State, deciders, weighings
from pumptwin.report.page import COLOURS, Chart, Section
from twin.clock import HOUR_MS, instant_ms, local_time
from twin.kernel.compiled import Rows
from twin.plant import Plant
from twin.seams import AnyController
from twin.simulation import Progress

LEVELS = 101
HOURS = np.arange(0, 24, 0.5)
MOST_STATIONS = 8

_WHITE_TO_BLUE = [[0, "#eef3f8"], [1, COLOURS[1]]]
_COLOURING = {
    "setting": {"colorscale": _WHITE_TO_BLUE, "zmin": 0, "zmax": 100},
    "value": {"colorscale": [[0, COLOURS[6]], [0.5, "#f4f4f4"], [1, COLOURS[1]]], "zmid": 0},
    "visits": {"colorscale": _WHITE_TO_BLUE, "zmin": 0},
}


@dataclass(frozen=True)
class Surface:
    section: str
    tank: str
    kind: str
    label: str
    caption: str


def _chart(surface: Surface, levels_m: Rows, values: Rows) -> Chart:
    """A line where the time of day makes no difference. Flat colour shows a surface better than perspective."""
    level = {"title": {"text": f"Level in {surface.tank}, m"}}
    values = values.round(5)
    if np.array_equal(values, np.broadcast_to(values[:, :1], values.shape), equal_nan=True):
        line = {"x": levels_m, "y": values[:, 0], "mode": "lines", "line": {"color": COLOURS[1]}}
        layout = {
            "height": 280,
            "xaxis": level,
            "yaxis": {"title": {"text": surface.label}, "rangemode": "tozero"},
        }
        return Chart(
            {"data": [line], "layout": layout}, f"{surface.caption} It is the same at every time of day."
        )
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
    return Chart({"data": [heatmap], "layout": layout}, surface.caption)


def _readings(
    interview: Interview, name: str, state: State, shown: list[tuple[str, Rows]]
) -> dict[Surface, float]:
    observation, readings = interview.ask(state), {}
    routines = {"asks for": interview.unguarded}
    if interview.routine is not interview.unguarded:
        routines["gets from the guard"] = interview.routine
    for tank, drives in shown:
        for verb, routine in routines.items():
            caption = f"What it {verb} at {tank}, as the mean setting of {len(drives)} machines."
            caption = caption if len(drives) > 1 else f"The setting that it {verb} at {tank}."
            surface = Surface("Policy map", tank, "setting", "Setting, %", caption)
            readings[surface] = 100 * routine.settings[drives].mean()
    tanks = {tank for tank, _ in shown}
    for voter, part in deciders(name, interview.unguarded):
        for weighing in weighings(part, observation):
            if weighing.tank in tanks:
                least, most = weighing.alternatives[0], weighing.alternatives[-1]
                own = partial(Surface, f"Values of {voter}", weighing.tank)
                label = f'"{most.action}" less "{least.action}"'
                gain = np.nan if most.value is None or least.value is None else most.value - least.value
                readings[
                    own(
                        "value",
                        label,
                        f"At {weighing.tank}, {weighing.measure}: {label}. A gap was never seen.",
                    )
                ] = gain
                if least.visits is not None:
                    caption = f"How often training met each state of {weighing.tank}."
                    readings[own("visits", "Visits", caption)] = sum(
                        a.visits or 0 for a in weighing.alternatives
                    )
    return readings


def map_sections(
    plant: Plant, name: str, controller: AnyController, state: State, progress: Progress | None
) -> list[Section]:
    """The day, the inflows and whether the pumps are running stay as in `state`."""
    found = stations(plant)
    shown = [(station.tank, np.array(station.drives)) for station in found[:MOST_STATIONS]]
    levels_m = np.linspace(0, [tank.height_m for tank in plant.tanks.values()], LEVELS).round(3)
    midnight_ms = instant_ms(local_time(state.time_ms, plant.timezone).date(), plant.timezone)
    grids: dict[Surface, Rows] = defaultdict(lambda: np.full((LEVELS, len(HOURS)), np.nan))
    with closing(Interview(plant, controller)) as interview:
        interview.remember()
        for row, levels in enumerate(levels_m.tolist()):
            for column, hour in enumerate(HOURS):
                asked = replace(state, levels_m=levels, time_ms=midnight_ms + round(hour * HOUR_MS))
                for surface, value in _readings(interview, name, asked, shown).items():
                    grids[surface][row, column] = value
            if progress:
                progress((row + 1) / LEVELS)
    notes = ["Only the level and the time of day differ from the state above."]
    if len(plant.tanks) > 1:
        notes.append("All tanks stand at the same share of their height.")
    if len(found) > MOST_STATIONS:
        notes.append(f"These are the first {MOST_STATIONS} of {len(found)} stations.")
    charts: dict[str, list[Chart | str]] = defaultdict(list, {"Policy map": [" ".join(notes)]})
    for surface, values in grids.items():
        charts[surface.section].append(
            _chart(surface, levels_m[:, list(plant.tanks).index(surface.tank)], values)
        )
    return [Section(title, own) for title, own in charts.items()]
