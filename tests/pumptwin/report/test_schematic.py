import re

import pytest

import pumptwin
from pumptwin.report.schematic import schematic_html
from twin.model.plant import Plant, bundled_plants


def network(count, feeds=lambda number: (number - 1) // 3):
    """Station 0 is the works."""
    pump = {"outlet_m": 12, "start_level_m": 2.5, "stop_level_m": 1}
    return Plant.model_validate(
        {
            "step_s": 60,
            "tanks": {f"s{n}": {"area_m2": 200, "height_m": 5, "initial_level_m": 2} for n in range(count)},
            "inflows": {f"sewer{n}": {"to": f"s{n}", "flow_m3s": 0.02} for n in range(count)},
            "pumps": {
                f"p{n}": pump
                | {"from": f"s{n}", "flow_m3s": 0.3}
                | ({"to": f"s{feeds(n)}"} if feeds(n) >= 0 else {})
                for n in range(count)
            },
            "tariff": {"price_per_kwh": 0.2, "currency": "EUR"},
        }
    )


def places(plant):
    found = re.findall(
        r'translate\((\d+),(\d+)\)">\s*<g data-tank="\d+" data-part="(\w+)"', schematic_html(plant)
    )
    return {name: (int(x), int(y)) for x, y, name in found}


@pytest.mark.parametrize("name", bundled_plants())
def test_every_tank_and_drive_is_drawn(name):
    plant = pumptwin.load_plant(name)
    assert set(re.findall('data-part="(.*?)"', schematic_html(plant))) == {*plant.tanks, *plant.actuators}


def test_water_runs_to_the_right_and_no_station_hides_another():
    found = places(plant := network(50))
    assert len(set(found.values())) == 50
    assert all(found[pump.source][0] < found[pump.to][0] for pump in plant.pumps.values() if pump.to)


def test_a_loop_is_drawn():
    assert len(set(places(network(3, lambda number: (number + 1) % 3)).values())) == 3


def test_a_card_gives_what_an_engineer_checks():
    card = " ".join(re.sub("<[^>]+>", " ", schematic_html(pumptwin.load_plant("storm-station"))).split())
    for fact in (
        "8 m high · 12,000 m³",
        "range 1 to 4 m",
        "p2 to outlet at 14 m",
        "0.7 m³/s · on 3.5, off 1.5 m",
    ):
        assert fact in card
