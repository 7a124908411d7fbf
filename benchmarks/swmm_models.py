"""SWMM models on which the twin is checked and timed, and what SWMM itself makes of them."""

import math
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pyswmm import Links, Nodes, Simulation

from pumptwin.api.import_model import LOG_FILE, PLANT_FILE, import_swmm
from pumptwin.api.run import replay

START = datetime(2024, 3, 4)
START_M, STOP_M = 2.5, 0.8


def _options(days: float, step_s: float, routing: str = "KINWAVE") -> str:
    end = START + timedelta(days)
    return f"""
[OPTIONS]
FLOW_UNITS CMS
FLOW_ROUTING {routing}
START_DATE {START:%m/%d/%Y}
START_TIME 00:00:00
END_DATE {end:%m/%d/%Y}
END_TIME {end:%H:%M:%S}
REPORT_STEP 24:00:00
ROUTING_STEP {step_s}
VARIABLE_STEP 0
THREADS 1
"""


def _sewage(days: float) -> str:
    """About 1 in dry weather, by the hour, with a storm of 5 more on every third day."""
    lines = ["[TIMESERIES]"]
    for hour in range(math.ceil(days * 24) + 1):
        storm = 5 * math.exp(-(((hour % 72 - 30) / 3) ** 2))
        lines.append(f"sewage {hour} {1 + 0.4 * math.sin(hour * math.pi / 12) + storm:.4f}")
    return "\n".join(lines) + "\n"


def tree(tanks: int, days: float, step_s: float, control: str = "depths") -> str:
    """Each wet well pumps into its parent, and the first into the river. Storms overwhelm them.

    `control` is "depths" for the pumps' own start and stop depths, "rules" for control rules, or "none".
    """
    served = [1] * tanks
    for index in range(tanks - 1, 0, -1):
        served[(index - 1) // 2] += served[index]
    sections: dict[str, list[str]] = defaultdict(list)
    for index, size in enumerate(served):
        parent = f"well{(index - 1) // 2}" if index else "river"
        levels = f"{START_M} {STOP_M}" if control == "depths" else "0 0"
        sections["STORAGE"].append(f"well{index} 0 4 1 FUNCTIONAL 0 0 {(60 + index % 7 * 5) * size} 0 0")
        sections["PUMPS"].append(f"pump{index} well{index} {parent} curve{index} OFF {levels}")
        sections["CURVES"].append(f"curve{index} PUMP2 4 {(0.06 + index % 5 * 0.004) * size:.4f}")
        sections["INFLOWS"].append(f"well{index} FLOW sewage FLOW 1 0.02")
        for state, test in (("ON", f"> {START_M}"), ("OFF", f"< {STOP_M}")) if control == "rules" else ():
            rule = f"RULE {state}{index}\nIF NODE well{index} DEPTH {test}\nTHEN PUMP pump{index} STATUS = {state}"
            sections["CONTROLS"].append(rule)
    text = "".join(f"[{name}]\n" + "\n".join(lines) + "\n" for name, lines in sections.items())
    return _options(days, step_s) + "[OUTFALLS]\nriver 12 FREE\n" + text + _sewage(days)


def curve_pump(days: float, step_s: float) -> str:
    """A pump on its head curve, in a well that widens towards the top."""
    parts = f"""
[STORAGE]
well 100 5 1 TABULAR shape 0 0
[OUTFALLS]
river 108 FIXED 110
[PUMPS]
pump well river duty OFF {START_M} {STOP_M}
[CURVES]
shape STORAGE 0 40 2 70 5 80
duty PUMP3 3 0.11 6 0.09 9 0.055 12 0
[INFLOWS]
well FLOW sewage FLOW 1 0.022
"""
    return _options(days, step_s, "DYNWAVE") + parts + _sewage(days)


def orifice_and_weir(days: float, step_s: float) -> str:
    """A storm tank drains through a throttle into a wet well, and spills over a weir."""
    parts = f"""
[STORAGE]
basin 2 4 0 FUNCTIONAL 30 1 200 0 0
well 0 6 1 FUNCTIONAL 0 0 50 0 0
[OUTFALLS]
works 12 FREE
river 0 FREE
[PUMPS]
pump well works duty OFF {START_M} {STOP_M}
[ORIFICES]
throttle basin well SIDE 0 0.62 NO
[WEIRS]
spillway basin river TRANSVERSE 2.5 1.84 NO
[XSECTIONS]
throttle CIRCULAR 0.13 0 0 0
spillway RECT_OPEN 1.5 2 0 0
[CURVES]
duty PUMP4 0 0.07 6 0.09
[INFLOWS]
basin FLOW sewage FLOW 1 0.02
"""
    return _options(days, step_s, "DYNWAVE") + parts + _sewage(days)


def shared_main(days: float, step_s: float) -> str:
    """Two pumps on their curves deliver through one rising main, in feet and gallons a minute."""
    parts = """
[STORAGE]
well 100 16 3 CYLINDRICAL 30 30 0 0 0
[JUNCTIONS]
manifold 102 2 20 300 0
[OUTFALLS]
works 120 FIXED 122
[PUMPS]
duty well manifold curve OFF 7 2.5
assist well manifold curve OFF 9 4
[CONDUITS]
rising manifold works 1500 0.012 0 0
[XSECTIONS]
rising FORCE_MAIN 0.8333 120 0 0 1
[CURVES]
curve PUMP3 10 1400 25 1100 40 700 55 0
[INFLOWS]
well FLOW sewage FLOW 1 350
"""
    return _options(days, step_s, "DYNWAVE").replace("CMS", "GPM") + parts + _sewage(days)


CHECKED = {
    "one tank": tree(1, 12, 5),
    "a tree of 50": tree(50, 6, 5),
    "a curve pump": curve_pump(12, 5),
    "an orifice and a weir": orifice_and_weir(12, 5),
}


class Totals(NamedTuple):
    pumped_m3: float
    spilled_m3: float
    starts: int


def imported(folder: Path, text: str) -> tuple[Path, Path, Path]:
    """The model, its plant file and its log."""
    (model := folder / "model.inp").write_text(text)
    import_swmm(model, folder, overwrite=True)
    return model, folder / PLANT_FILE, folder / LOG_FILE


def twin_totals(plant: Path, log: Path) -> Totals:
    (result,) = replay(plant, log).results
    return Totals(result.pumped_m3, result.overflow_m3, result.starts)


def swmm_totals(model: Path) -> Totals:
    """Flooding counts as a spill, and so does whatever a weir sends to an outfall."""
    with Simulation(str(model)) as simulation:
        links, nodes = list(Links(simulation)), Nodes(simulation)
        m3 = 0.3048**3 if simulation.system_units == "US" else 1
        simulation.step_advance(3600)
        for _ in simulation:
            pass
        pumps = [link.pump_statistics for link in links if link.is_pump()]
        spilled = sum(node.statistics["flooding_volume"] for node in nodes)
        spilled += sum(nodes[link.outlet_node].cumulative_inflow for link in links if link.is_weir())
    pumped, starts = (sum(pump[key] for pump in pumps) for key in ("total_volume", "number_startups"))
    return Totals(pumped * m3, spilled * m3, starts)
