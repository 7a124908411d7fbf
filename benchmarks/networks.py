"""The default agent on sewer networks: Astlingen in SWMM, and `sewer-network` against planning each station alone.

Astlingen is read from `models/astlingen` in PUMPTWIN_DATA. docs/reference/benchmarks.md says what its three files hold.
"""

import pumptwin
from benchmarks.figures import Figure, not_measured
from benchmarks.imports import MODELS

TRAINING_RAIN, TEST_RAIN = ("oct2005", "aug2008"), "2000"
MAY_OVERFLOW = {*(f"T{number}" for number in range(1, 7)), *(f"CSO{number}" for number in range(7, 11))}
TEST_SEED = 1000


def _street_flooding(result: pumptwin.Result) -> Figure:
    flooded_m3 = {
        node: own for node, own in result.notes["engine"]["flooding_m3"].items() if node not in MAY_OVERFLOW
    }
    return Figure("Its street flooding", sum(flooded_m3.values()), "m3", ", ".join(flooded_m3), at_most=0)


def astlingen() -> list[Figure]:
    *training, test = files = [
        MODELS / f"astlingen/astlingen_{rain}.inp" for rain in (*TRAINING_RAIN, TEST_RAIN)
    ]
    if absent := [file for file in files if not file.is_file()]:
        return [not_measured("Astlingen in SWMM", absent[0])]
    plant = pumptwin.import_swmm(training[0]).plant
    controllers = ["plc", "equal-filling", pumptwin.train(plant, model=training), "optimum"]
    fixed, equal, agent, best = pumptwin.run(plant, controllers, model=test).results
    detail = f"fixed settings {fixed.overflow_m3:,.0f}; equal filling {equal.overflow_m3:,.0f}"
    return [
        Figure("Astlingen in SWMM: the agent's overflow", agent.overflow_m3, "m3", detail, at_most=222_000),
        _street_flooding(agent),
        Figure("The overflow of optimum", best.overflow_m3, "m3", at_most=212_000),
        _street_flooding(best),
    ]


def sewer_network() -> list[Figure]:
    policies = [pumptwin.train("sewer-network", options={"coordinate": joint}) for joint in (False, True)]
    alone, joint = pumptwin.run(
        "sewer-network", policies, duration="10y", storms=True, seed=TEST_SEED
    ).results
    return [
        Figure(
            f"sewer-network over ten years: {work}, against each station alone",
            getattr(joint, key) / getattr(alone, key),
            "x",
            f"{getattr(joint, key):,.0f} against {getattr(alone, key):,.0f}",
            at_most=most,
        )
        for work, key, most in (("overflow", "overflow_m3", 0.999), ("cost", "cost", 1))
    ]


def measure() -> list[Figure]:
    return [*astlingen(), *sewer_network()]
