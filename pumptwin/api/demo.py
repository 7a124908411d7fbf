"""`demo`: the main job from end to end, on the poster's plant."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from controllers.papers.vote import Vote
from controllers.policy import Policy
from pumptwin.api.choices import Choice
from pumptwin.api.hil import hil
from pumptwin.api.run import run
from pumptwin.api.summary import Summary
from pumptwin.api.train import train
from pumptwin.report.runs import write_report
from twin.errors import RunError
from twin.files import PathLike, atomic_folder, write_parquet, write_summary
from twin.simulation import Progress, part_of

PLANT = "poster"
AGENTS = ("q-learning", "actor-critic", "planner")
REGIMES = ("low", "normal", "high")
DURATION, LOOP_DURATION = "6h", "30min"
WHAT_RAN = (
    "One storm tank and its pump were simulated. Three agents learned to run the pump in normal rain: q-learning, "
    "actor-critic and planner. Each then met 6 h of low, normal and high rain, beside plc, the plain level "
    "switches that a station has today. In the ensemble, plc and the first two agents vote."
)
PLC_AGREED = (
    "The PLC in the loop agreed. plc and the ensemble also ran for 30 min through a real PLC program, on the "
    "soft-PLC over Modbus, and gave exactly the levels of the simulation without it."
)


@dataclass(frozen=True)
class Demo:
    """The `policies` that `demo` trained, and its `runs`, by name."""

    policies: dict[str, Policy]
    runs: dict[str, Summary]  # by title

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "about": [WHAT_RAN, PLC_AGREED],
            "runs": [summary.to_dict() | {"title": title} for title, summary in self.runs.items()],
        }

    def save(self, out: PathLike | None = None, overwrite: bool = False) -> Path:
        """Write the report, its data and the policies. Without `out`, into the first free pumptwin-demo folder."""
        names = (Path("pumptwin-demo" + f"-{number}" * (number > 1)) for number in count(1))
        path = Path(out) if out else next(name for name in names if overwrite or not name.exists())
        described, traces = self.to_dict(), [summary.trace() for summary in self.runs.values()]
        with atomic_folder(path, overwrite) as folder:
            write_summary(folder, described)
            titled = (
                trace.with_columns(run=pl.lit(title)) for title, trace in zip(self.runs, traces, strict=True)
            )
            write_parquet(folder / "trace.parquet", pl.concat(titled))
            runs = list(zip(described["runs"], traces, strict=True))
            write_report(runs, folder / "report.html", about=described["about"])
            for agent, policy in self.policies.items():
                policy.save(folder / f"{agent}.policy")
        return path


def demo(seed: int = 0, progress: Progress | None = None) -> Demo:
    """Train the agents in normal rain, compare them in three rains, and run the ensemble through the soft-PLC.

    Args:
        seed: For the rain and the training.
        progress: Called with the share that is done.

    Returns:
        The policies and the runs.

    Raises:
        RunError: The run through the soft-PLC failed.
    """
    jobs = len(AGENTS) + 1
    policies = {
        agent: train(PLANT, agent, seed=seed, progress=part_of(progress, number, jobs))
        for number, agent in enumerate(AGENTS)
    }
    learned, test_seed = {agent: policies[agent] for agent in AGENTS[:2]}, seed + 1
    # Under hil, the voter called plc is the running program.
    ensemble = Vote(["plc", *learned.values()], ["plc", *learned])
    compared: dict[str, Choice] = {
        "plc": "plc",
        **learned,
        "ensemble": ensemble,
        "planner": policies["planner"],
    }
    runs = {
        f"{regime.capitalize()} rain": run(
            PLANT, compared, duration=DURATION, regime=regime, seed=test_seed, trace=True
        )
        for regime in REGIMES
    }
    live = {name: compared[name] for name in ("plc", "ensemble")}
    looped = hil(
        PLANT,
        live,
        duration=LOOP_DURATION,
        seed=test_seed,
        trace=True,
        progress=part_of(progress, jobs - 1, jobs),
    )
    if "stopped" in looped.extra:
        raise KeyboardInterrupt
    alone = run(PLANT, live, duration=LOOP_DURATION, seed=test_seed)
    if [result.tanks for result in looped.results] != [result.tanks for result in alone.results]:
        raise RunError("The soft-PLC and the built-in level switches gave different results.")
    return Demo(policies, runs | {"Normal rain, through the soft-PLC over Modbus": looped})
