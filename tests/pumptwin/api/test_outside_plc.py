"""Against a PLC that you run yourself, such as OpenPLC. docs/guides/openplc.md says how to set it up."""

import os

import pytest

from pumptwin.api.hil import hil, serve
from pumptwin.api.run import run
from twin.model.plant import load_plant

SERVER, MASTER = "PUMPTWIN_TEST_PLC", "PUMPTWIN_TEST_SERVE"
CONTROLLERS = ["plc", "tests.plc_programs.random_plants:Erratic"]


@pytest.mark.parametrize("role", [SERVER, MASTER])
def test_ten_thousand_steps_match_the_embedded_plc(role):
    if not (url := os.environ.get(role)):
        pytest.skip(f"set {role} to test against an outside PLC")
    plant = load_plant(os.environ.get("PUMPTWIN_TEST_PLANT", "poster"))
    duration_s = 10_000 * plant.step_s
    if role == SERVER:
        outside = hil(plant, CONTROLLERS, plc=url, duration=duration_s)
    else:
        outside = serve(
            plant, CONTROLLERS, duration=duration_s, **{"modbus" if "modbus" in url else "opcua": url}
        )
    assert outside.results == hil(plant, CONTROLLERS, duration=duration_s).results
    assert outside.results == run(plant, CONTROLLERS, duration=duration_s).results
