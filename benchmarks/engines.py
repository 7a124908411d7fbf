"""Steps a second under `--model`, with a Python controller on every step, against the engines' own loops."""

import tempfile
from functools import partial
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


def sewer(manholes: int, hours: int) -> str:
    """A line of manholes that drains to a pumped well."""
    names = ["well", *(f"m{number}" for number in range(1, manholes + 1))]
    lines = [
        f"[OPTIONS]\nFLOW_UNITS LPS\nFLOW_ROUTING DYNWAVE\nVARIABLE_STEP 0\nROUTING_STEP {STEP_S}",
        f"START_DATE 01/01/2024\nEND_DATE 01/{1 + hours // 24:02}/2024\nEND_TIME {hours % 24}:00",
        "[STORAGE]\nwell 10 4 1 FUNCTIONAL 0 0 20\n[OUTFALLS]\nworks 20 FREE\n[CURVES]\nc PUMP2 4 50",
        "[PUMPS]\np well works c OFF\n[JUNCTIONS]",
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


def _ratio(work: str, ours: float, peer: float, name: str, **target: float) -> Figure:
    return Figure(work, ours / peer, "x", f"{ours:,.0f} steps/s; {name} {peer:,.0f}", **target)


def measure() -> list[Figure]:
    figures, plant = (
        [],
        Plant.model_validate({"step_s": STEP_S, "tanks": {"well": WELL}, "pumps": {"p": PUMP}}),
    )
    with tempfile.TemporaryDirectory() as folder:
        for manholes, hours in ((1, 96), (1000, 6)):
            (model := Path(folder, "model.inp")).write_text(sewer(manholes, hours), encoding="utf-8")
            steps = hours * 3600 / STEP_S
            ours = steps / best_seconds(
                partial(pumptwin.run, plant, Switch(2, 1), model=model, guard=False), 2
            )
            peer = steps / best_seconds(partial(_pyswmm, model), 2)
            # On a large model, pyswmm's loop is the bare engine's time.
            target = 2 if manholes == 1 else 1 / 1.3
            figures.append(_ratio(f"SWMM live, {manholes + 2} nodes", ours, peer, "pyswmm", at_least=target))
    model, work = EXAMPLES / "hillside.inp", "EPANET live, hillside"
    run = partial(
        pumptwin.run, EXAMPLES / "hillside.toml", Switch(5, 3, fills=True), model=model, guard=False
    )
    ours = 7 * 1440 / best_seconds(run, 2)
    try:
        peer = 60 / best_seconds(partial(_wntr, model, 60, 60), 2)
    except ImportError:
        return [*figures, Figure(work, None, "", f"{ours:,.0f} steps/s. Install wntr to compare.")]
    return [*figures, _ratio(work, ours, peer, "WNTR", at_least=2)]
