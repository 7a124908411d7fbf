"""Steps a second under `--model`, with a Python controller on every step, against the engines' own loops."""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pumptwin
from benchmarks.figures import Figure, best_seconds
from twin.model.plant import Plant

EXAMPLES = Path(__file__).parents[1] / "examples"
STEP_S = 10
WELL = {"height_m": 4, "area_m2": 20, "initial_level_m": 1}
PUMP = {"from": "well", "outlet_m": 9, "flow_m3s": 0.05, "start_level_m": 2, "stop_level_m": 1}


class Switch:
    every_step = True

    def __init__(self, high_m: float, low_m: float, fills: bool = False) -> None:
        self.high_m, self.low_m, self.fills, self.on = high_m, low_m, fills, False

    def setting(self, level_m: float) -> float:
        if not self.low_m <= level_m <= self.high_m:
            self.on = (level_m > self.high_m) != self.fills
        return float(self.on)

    def decide(self, observation: pumptwin.Observation) -> float:
        return self.setting(observation.levels_m[0])


def sewer(manholes: int, hours: int, depths: str = "") -> str:
    """A line of manholes that drains to a pumped well."""
    names = ["well", *(f"m{number}" for number in range(1, manholes + 1))]
    lines = [
        f"[OPTIONS]\nFLOW_UNITS LPS\nFLOW_ROUTING DYNWAVE\nVARIABLE_STEP 0\nROUTING_STEP {STEP_S}",
        f"START_DATE 01/01/2024\nEND_DATE 01/{1 + hours // 24:02}/2024\nEND_TIME {hours % 24}:00",
        "[STORAGE]\nwell 10 4 1 FUNCTIONAL 0 0 20\n[OUTFALLS]\nworks 20 FREE\n[CURVES]\nc PUMP2 4 50",
        f"[PUMPS]\np well works c OFF{depths}\n[JUNCTIONS]",
        *(f"{name} {13 + number / 2} 2" for number, name in enumerate(names) if number),
        "[CONDUITS]",
        *(f"c{up} {up} {down} 100 0.013 0 0" for down, up in zip(names, names[1:], strict=False)),  # noqa: RUF007
        "[XSECTIONS]",
        *(f"c{name} CIRCULAR 0.5 0 0 0" for name in names[1:]),
        "[DWF]",
        *(f"{name} FLOW {20 / len(names)}" for name in names),
    ]
    return "\n".join(lines)


def _pyswmm(model: Path) -> None:
    from pyswmm import Links, Nodes, Simulation

    with Simulation(str(model)) as simulation:
        well, pump, switch = Nodes(simulation)["well"], Links(simulation)["p"], Switch(2, 1)
        for _ in simulation:
            pump.target_setting = switch.setting(well.depth)


def _bare(model: Path) -> None:
    """SWMM's own loop, in C, with the same levels as start and stop depths. Like us, it saves no results."""
    from swmm.toolkit import solver

    solver.swmm_open(*(str(model.with_suffix(suffix)) for suffix in (".inp", ".rpt", ".out")))
    solver.swmm_start(False)
    while solver.swmm_stride(86_400):
        pass
    solver.swmm_end()
    solver.swmm_close()


def _wntr(model: Path, steps: int, step_s: int) -> None:
    import wntr

    network, switch = wntr.network.WaterNetworkModel(str(model)), Switch(5, 3, fills=True)
    for name in list(network.control_name_list):
        network.remove_control(name)
    network.options.time.hydraulic_timestep = network.options.time.report_timestep = step_s
    for step in range(steps):
        setting = switch.setting(network.get_node("top").level)
        for _, pump in network.pumps():
            pump._user_status = wntr.network.LinkStatus(int(setting))
        network.options.time.duration = step * step_s
        wntr.sim.WNTRSimulator(network).run_sim()


def _swmm(folder: Path, manholes: int, hours: int) -> Figure:
    """Either target will do: twice pyswmm's steps a second, or within 1.3x of the bare engine's time."""
    plant = Plant.model_validate({"step_s": STEP_S, "tanks": {"well": WELL}, "pumps": {"p": PUMP}})
    (model := folder / "model.inp").write_text(sewer(manholes, hours), encoding="utf-8")
    (switched := folder / "switched.inp").write_text(sewer(manholes, hours, " 2 1"), encoding="utf-8")
    run = partial(pumptwin.run, plant, Switch(2, 1), model=model, guard=False)
    ours, peer, bare = (
        hours * 3600 / STEP_S / best_seconds(work, 2)
        for work in (run, partial(_pyswmm, model), partial(_bare, switched))
    )
    work = f"SWMM live, {manholes + 2:,} nodes"
    detail = f"{ours:,.0f} steps/s; pyswmm {peer:,.0f}; the bare engine {bare:,.0f}"
    if 2 * peer < bare / 1.3:
        return Figure(f"{work}, against pyswmm", ours / peer, "x", detail, at_least=2)
    return Figure(f"{work}, time against the bare engine", bare / ours, "x", detail, at_most=1.3)


def _epanet() -> Figure:
    model, work = EXAMPLES / "hillside.inp", "EPANET live, hillside, against WNTR"
    run = partial(
        pumptwin.run, EXAMPLES / "hillside.toml", Switch(5, 3, fills=True), model=model, guard=False
    )
    ours = 7 * 1440 / best_seconds(run, 2)
    if not find_spec("wntr"):
        return Figure(work, None, "", f"{ours:,.0f} steps/s. WNTR is absent: pip install wntr")
    peer = 60 / best_seconds(partial(_wntr, model, 60, 60), 2)
    return Figure(work, ours / peer, "x", f"{ours:,.0f} steps/s; WNTR {peer:,.0f}", at_least=2)


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        return [*(_swmm(Path(folder), *size) for size in ((1, 96), (1000, 6))), _epanet()]
