"""`import` on public models, and its time on a large one.

The models are read from the folder `models` in PUMPTWIN_DATA: every .inp file under `swmm` and `epanet`, and Astlingen
with its rain under `astlingen`.
"""

import os
import sys
import tempfile
from pathlib import Path

import pumptwin
from benchmarks.figures import Figure, not_measured
from benchmarks.swmm import command_seconds
from twin.engines.models import load_model
from twin.errors import InputError, RunError

MODELS = Path(os.environ.get("PUMPTWIN_DATA", "data")) / "models"


def city(manholes: int, hours: int) -> str:
    """A tree of sewers, four to a manhole, that drains to one pump."""
    depths, sections = [0], dict.fromkeys(("JUNCTIONS", "CONDUITS", "XSECTIONS", "DWF"), "")
    for number in range(1, manholes + 1):
        depths.append(depths[below := (number - 1) // 4] + 1)
        sections["JUNCTIONS"] += f"m{number} {12 + 1.2 * depths[-1]} 3\n"
        sections["CONDUITS"] += f"s{number} m{number} m{below} 100 0.013 0 {0 if below else 2}\n"
        sections["XSECTIONS"] += f"s{number} CIRCULAR {0.8 if depths[-1] < 3 else 0.3} 0 0 0\n"
        sections["DWF"] += f"m{number} FLOW {200 / manholes}\n"
    return (
        f"[OPTIONS]\nFLOW_UNITS LPS\nFLOW_ROUTING DYNWAVE\nEND_TIME {hours}:00:00\nROUTING_STEP 10\n"
        "[STORAGE]\nm0 10 5 0.5 FUNCTIONAL 0 0 100\n[OUTFALLS]\nworks 20 FREE\n"
        "[CURVES]\nduty PUMP2 5 400\n[PUMPS]\npump m0 works duty OFF 2 1\n"
    ) + "".join(f"[{name}]\n{body}" for name, body in sections.items())


def large_model(folder: Path) -> Figure:
    (model := folder / "city.inp").write_text(city(10_000, 3))
    swmm = "import sys; from swmm.toolkit import solver; solver.swmm_run(*sys.argv[1:])"
    peer_s = command_seconds("-c", swmm, model, folder / "city.rpt", folder / "city.out")
    ours_s = command_seconds("-m", "pumptwin", "import", model, "--out", folder / "city", "--force")
    detail = f"{ours_s:.1f} s of CPU, SWMM {peer_s:.1f} s"
    return Figure(
        "The import command on 10,000 manholes, against SWMM's run", ours_s / peer_s, "x", detail, at_most=2
    )


def twin_errors(model: Path, folder: Path) -> dict[str, float] | None:
    """The saved twin's replay against `--model`, in percent. None if the twin is refused, or there is none."""
    try:
        if (found := pumptwin.import_swmm(model, folder, overwrite=True)).mismatch:
            return None
    except (InputError, RunError) as error:
        print(error, file=sys.stderr)
        return None
    plant = folder / "plant.toml"
    (live,) = pumptwin.run(plant, model=model).results
    if found.log is None:
        (twin,) = pumptwin.run(plant, duration=load_model(model).duration_s).results
    else:
        (twin,) = pumptwin.replay(plant, folder / "inflows.csv").results
    # As in the import's own check, one start and a thousandth of the water are too little to count.
    least = {
        "pumped_m3": 0.02,
        "overflow_m3": 0.02 * max(twin.inflow_m3, twin.demand_m3, 1),
        "starts": 20,
        "cost": 0.02,
    }
    if any("chatters" in note.text for note in found.notes):
        del least["starts"]
    return {
        key: 100 * abs(getattr(twin, key) - getattr(live, key)) / max(abs(getattr(live, key)), floor)
        for key, floor in least.items()
    }


def corpus(engine: str, folder: Path) -> list[Figure]:
    work = f"Public {engine.upper()} models"
    if not (models := sorted((MODELS / engine).rglob("*.inp"))):
        return [not_measured(work, MODELS / engine)]
    usable = {model.stem: errors for model in models if (errors := twin_errors(model, folder))}
    wrong = [name for name, errors in usable.items() if max(errors.values()) > 5]
    share = 100 * len(usable) / len(models)
    return [
        Figure(f"{work} that give a usable twin", share, "%", f"{len(usable)} of {len(models)}", at_least=50),
        Figure(f"{work} that give a wrong twin", len(wrong), "models", ", ".join(wrong), at_most=0),
    ]


def benchmark(work: str, model: Path, key: str, at_most: float, folder: Path) -> Figure:
    if not model.is_file():
        return not_measured(work, model)
    return Figure(work, (twin_errors(model, folder) or {key: 100.0})[key], "%", at_most=at_most)


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        out, astlingen = folder / "twin", MODELS / "astlingen" / "astlingen_2000.inp"
        return [
            benchmark("Astlingen's overflow, twin against SWMM", astlingen, "overflow_m3", 5, out),
            benchmark(
                "Van Zyl's cost, twin against EPANET", MODELS / "epanet" / "van_zyl.inp", "cost", 1, out
            ),
            *corpus("swmm", out),
            *corpus("epanet", out),
            large_model(folder),
        ]
