"""The report of `reproduce thesis`."""

from collections.abc import Sequence

from pumptwin.papers.grading import GRADES, NEAR_OPTIMAL_M, SETTLED_FROM, STEPS
from pumptwin.papers.thesis import ACTIONS, ACTOR_CRITIC, AGENTS, PROBLEMS, Q_LEARNING
from pumptwin.report.findings import Fields, claim_blocks
from pumptwin.report.page import COLOURS, Block, Bullets, Callout, Cell, Chart, Folded, Section, Table, Tone
from twin.wording import counted

DEPLOYMENTS = ("greedy", "softmax")
TONES: dict[str, Tone] = dict(zip(GRADES, ("good", "good", "plain", "warning", "bad"), strict=True))
NOTICEABLE = 0.2
CHOSEN = [
    "Gravity drains 0.4 x the root of the level, and a fully open valve lets in 2 (1 in the basic problem).",
    "The tank is a cylinder of area 5, and a step is 0.01 h.",
    "Demand is 0.3, with peaks of 0.9 and sigma 1.5 h at 08:00 and 20:00, and noise of sigma 0.1.",
    "Agents see the time to 0.1 h, and the table holds the level to 0.1.",
    "Q-learning makes 10^8 updates on the demand problem, 10^7 on its variations and 10^6 on the others.",
    "The networks learn from scaled levels and rewards in batches of 64. The actor sees its samples 5 times.",
    "The bounds of the grades, and the sizes of the variations.",
]
ERRATA = [
    "Section 2.3.1 gives an inflow of 0.5 and an outflow of 1, a tank that can never fill. They are swapped here.",
    "Equations 2.6 and 2.7 multiply areas by pi, and 2.7 and 2.9 treat a frustum as a prism. Geometry here is exact.",
    "Chapters 6 and 7 grade several runs differently, 7.1 says that the actor-critic never ran on the basic "
    "problem although 6.1 reports it, and the decimal basic problem has no result.",
    '"500 dense layers" is read as one layer of 500 units.',
    "A zero Q-value can mean that an action was never tried, and it outranks every negative value. Here visits are "
    "counted, an untried action is never chosen, and the level switches act in an unvisited state.",
]


def _graded(run: Fields) -> list[str | Cell]:
    return [Cell(run["grade"], TONES[run["grade"]]), f"{run['error_m']:.2f}"]


def _findings(problems: Sequence[Fields]) -> list[Block]:
    def errors(deployment: str, *agents: str) -> list[float]:
        return [case[deployment]["error_m"] for case in problems if case["agent"] in agents]

    def span(values: list[float]) -> str:
        return f"{min(values):.2f} to {max(values):.2f}"

    table, networks = errors("greedy", Q_LEARNING), errors("greedy", ACTOR_CRITIC)
    return [
        Callout(
            f"Our figures: deployed greedily, Q-learning settles {span(table)} from the target "
            f"over the {len(table)} problems, and the actor-critic {span(networks)}."
        ),
        Callout(
            f"Deployed by softmax, as in the thesis, the same agents settle {span(errors('softmax', *AGENTS))} "
            "from it. The thesis reports levels up to 3 off, and 4 in swings."
        ),
    ]


def _chart(cases: Sequence[Fields], caption: str) -> Chart:
    data = []
    steps = list(range(0, STEPS, 5))
    for case, colour in zip(cases, COLOURS[1:], strict=False):
        for deployment, axis in zip(DEPLOYMENTS, ("x", "x2"), strict=True):
            levels = case[deployment]["every_fifth_step_m"]
            line = {
                "x": steps,
                "xaxis": axis,
                "mode": "lines",
                "name": case["agent"],
                "legendgroup": case["agent"],
            }
            edge = line | {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
            data += [
                edge | {"y": levels["lower"]},
                edge | {"y": levels["upper"], "fill": "tonexty", "fillcolor": f"{colour}38"},
                line
                | {"y": levels["median"], "line": {"color": colour, "width": 1.5}, "showlegend": axis == "x"},
            ]
    layout = {
        "height": 280,
        "xaxis": {"domain": [0, 0.48], "title": {"text": "Step, greedy"}},
        "xaxis2": {"domain": [0.52, 1], "title": {"text": "Step, softmax"}},
        "yaxis": {"title": {"text": "Level"}, "range": [0, 20]},
    }
    return Chart({"data": data, "layout": layout}, caption)


def _effect(case: Fields) -> str:
    effects = []
    for key, lower, higher in (
        ("error_m", "closer", "further off"),
        ("steps_to_target", "quicker", "slower"),
    ):
        before, after = case["without"][key], case["with"][key]
        apart = after["max"] < before["min"] or after["min"] > before["max"]
        if apart and abs(after["median"] - before["median"]) >= NOTICEABLE * before["median"]:
            effects.append(lower if after["median"] < before["median"] else higher)
    return ", ".join(effects) or "none seen"


def _further_work(found: Fields) -> list[Block]:
    cases = found["further_work"]

    def change(case: Fields, key: str, spec: str) -> str:
        return " to ".join(
            f"{case[side][key]['median']:{spec}}" for side in ("without", "with") if key in case[side]
        )

    table = Table(
        ["Idea", "Agent", "Effect", "Error", "Steps to target", "Cells unknown"],
        [
            [
                *(case["idea"], case["agent"], _effect(case)),
                change(case, "error_m", ".2f"),
                change(case, "steps_to_target", ".0f"),
                change(case, "unknown_share", ".0%"),
            ]
            for case in cases
        ],
        left=3,
        caption="All ours: the thesis only proposes these. "
        "Without the idea and with it, on the decimal demand problem, greedy. Each figure is the median of "
        f"{counted(found['further_work_seeds'], 'training seed')}. An effect is a change of {NOTICEABLE:.0%} or more "
        "with no overlap between the seeds.",
    )
    setups = {case["idea"]: f"{case['without']['setup']}, against {case['with']['setup']}" for case in cases}
    return [table, Bullets([f"{idea}: {text}." for idea, text in setups.items()])]


def sections(found: Fields) -> list[Section]:
    problems = found["problems"]
    ours = ["Our grade, greedy", "Our error", "Our grade, softmax", "Our error"]
    grades = Table(
        [
            "Problem and agent",
            "Published: chapter 6",
            "Published: chapter 7",
            "Published level",
            *ours,
            "Our level",
        ],
        [
            [
                f"{case['actions']} {case['problem']}, {case['agent']}",
                *case["published"].values(),
                *_graded(case["greedy"]),
                *_graded(case["softmax"]),
                f"{case['softmax']['mean_level_m']:.1f}",
            ]
            for case in problems
        ],
        left=3,
        caption=f"The error is the mean distance from the target over steps {SETTLED_FROM} to {STEPS:,} of "
        f"{found['starts']} runs from random levels and times. The last column is the mean level under softmax.",
    )
    variations = Table(
        ["Variation and agent", "Published", *ours, "Our steps to target"],
        [
            [
                f"{case['variation']}, {case['agent']}",
                case["published"],
                *_graded(case["greedy"]),
                *_graded(case["softmax"]),
                f"{case['greedy']['steps_to_target']:.0f}",
            ]
            for case in found["variations"]
        ],
        left=2,
        caption=f"On the decimal demand problem. Steps to target is the greedy mean to come within {NEAR_OPTIMAL_M}. "
        "Targets 0.5 and 19.5 lie in the dangerous zone themselves.",
    )
    charts = [
        _chart(
            [case for case in problems if (case["problem"], case["actions"]) == (problem, actions)],
            f"The {actions} {problem} problem: our median level, in a band from the 25th to the 75th percentile.",
        )
        for problem in PROBLEMS
        for actions in ACTIONS
    ]
    method: list[Block] = [
        "D. Welham, Benchmarking the Performance of Q-Learning and Actor-Critic Agents on the Control of Water "
        "Systems, MSc thesis, Swansea University, 2023. It leaves some parameters out, so this is a reconstruction.",
        Folded("Grades: the worst that applies", [Table(["Grade", "Bound"], list(GRADES.items()), left=2)]),
        Folded("Chosen here, not given in the thesis", [Bullets(CHOSEN)]),
        Folded("Errata", [Bullets(ERRATA)]),
    ]
    return [
        Section("The thesis's claims", claim_blocks(found["claims"])),
        Section("Grades, published and ours", [*_findings(problems), grades]),
        Section("Levels", charts),
        Section("Variations (section 7.6)", [variations]),
        Section("Further work (section 7.9)", _further_work(found)),
        Section("Method", method),
    ]
