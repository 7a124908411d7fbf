import textwrap

import pytest

from twin.model.plant import load_plant

CHEAP_HOURS = """
from limits import CHEAP

class CheapHours:
    calls = 0

    def decide(self, observation):
        CheapHours.calls += 1  # would differ if a module outlived its case
        with open("floor.txt") as file:
            floor_m = float(file.read())
        return float(observation.price_per_kwh < CHEAP and observation.levels_m[0] > floor_m and self.calls % 7 > 0)
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path / name

    return write


@pytest.fixture
def fleet(write):
    """Two stations, each with a log of its own, and a user's class with a helper and a data file."""
    for name, area_m2, flow in (("north", 1500, 900), ("south", 700, 1400)):
        plant = load_plant("storm-station").changed(name=name, tanks={"well": {"area_m2": area_m2}})
        write(f"stations/{name}.toml", plant.to_toml())
        rows = [
            f"2024-05-{day:02} {hour:02}:00,{flow + 9 * hour + 11 * day}"
            for day in range(1, 21)
            for hour in range(24)
        ]
        write(f"logs/{name}.csv", "\n".join(["time,flow (m3/h)", *rows]))
    write("mine.py", CHEAP_HOURS)
    write("limits.py", "CHEAP = 0.2")
    write("floor.txt", "1.5")
    return write(
        "fleet.toml",
        """
        plants = ["stations/*.toml"]
        controllers = [
          { name = "table", use = "q-learning", options = { updates = 20000 } },
          { name = "mine", use = "mine:CheapHours", files = ["floor.txt"] },
        ]
        seeds = 2

        [inflows.logged]
        log = "logs/{plant}.csv"
        from = 2024-05-11

        [faults.none]

        [faults.trip]
        plants = ["north"]
        faults = [{ kind = "trip", pump = "p1", at = "2d", duration = "1d" }]
        """,
    )
