"""Single solves of a whole EPANET model at chosen settings and levels. This runs in the engine's process."""

from typing import Any

import numpy as np

from twin.engines.importing.epanet_runs import EDGE_M, WORST_PRESSURE_M
from twin.engines.solver import Job
from twin.series import Floats


def probe(
    solver: Any, job: Job, settings: Floats, levels_m: Floats, times_s: Floats, factors: Floats
) -> Floats:
    """A row for each probe: each of the job's tanks' inflow, each drive's kW, the least pressure and the demand.

    Other tanks stand at their first levels, and other links follow the model's controls.
    """
    from epanet import toolkit as en

    project, length_m, rows = solver.project, solver.length_m, []
    start_s, multiplier = en.gettimeparam(project, en.PATTERNSTART), en.getoption(project, en.DEMANDMULT)
    solver.start(job)
    en.setreport(project, "MESSAGES NO")
    floors, edge = np.array(solver.of_junctions(en.ELEVATION)), EDGE_M / length_m
    drives = [(own.link + 1, solver.layout.links[own.link].kind == "pump") for own in job.drives]
    for own, own_m, time_s, factor in zip(settings.tolist(), levels_m, times_s, factors, strict=True):
        en.settimeparam(project, en.PATTERNSTART, start_s + int(time_s))
        en.setoption(project, en.DEMANDMULT, multiplier * factor)
        for at, level_m in zip(job.tanks, own_m, strict=True):
            least, most = (solver.node(at + 1, key) for key in (en.MINLEVEL, en.MAXLEVEL))
            level = max(min(level_m / length_m, most - edge), least)
            en.setnodevalue(project, at + 1, en.TANKLEVEL, least if level < least + edge else level)
        en.initH(project, en.INITFLOW)
        solver.set(own, [1.0] * len(own))
        en.runH(project)
        solver.solves += 1
        demands, heads = (np.array(solver.of_junctions(key)) for key in (en.FULLDEMAND, en.HEAD))
        rows.append(
            [
                *(solver.node(at + 1, en.DEMAND) * solver.flow_m3s for at in job.tanks),
                *(solver.link(index, en.ENERGY) * pump for index, pump in drives),
                np.min((heads - floors)[demands > 0] * length_m, initial=WORST_PRESSURE_M),
                demands[demands > 0].sum() * solver.flow_m3s,
            ]
        )
    return np.array(rows)
