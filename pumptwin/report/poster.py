"""The report of `reproduce poster`."""

from collections.abc import Callable, Sequence

from pumptwin.papers.poster import CONTROLLERS, EPISODE_STEPS, FRONTIER_REGIMES
from pumptwin.report.findings import Fields, claim_blocks
from pumptwin.report.page import COLOURS, Block, Bullets, Callout, Chart, Folded, Section, Table
from twin.wording import percent

FITTED = (
    "The tank's height (30 m), the outlet (36 m), the price (0.114), k (0.108) and the inflows (1.5, 2.7 and 3.8 a "
    "step, gamma of shape 16) are fitted to the poster's PLC costs and its Q-learning levels and costs. Agreement "
    "with those figures checks the code, and is no independent confirmation of the poster."
)
CHOSEN = [
    "Agents train in normal rain. Shifting rain moves to another regime with probability 0.02 each step.",
    "Q-learning makes 3,000,000 updates with a discount of 0.1, and a learning rate that falls with each visit.",
    "Both networks are 24 units wide, have skip connections and learn with Adam. The actor scores the 11 settings.",
    "The ensemble takes the median setting, which is the majority whenever two agree.",
]


def _spread(spread: Fields, spec: str) -> str:
    median, low, high = (f"{spread[key]:{spec}}" for key in ("median", "min", "max"))
    return median if low == high else f"{median} ({low} to {high})"


def _tables(found: Fields) -> list[Block]:
    def table(headers: list[str], theirs: str, ours: Callable[[Fields], list[str]], caption: str) -> Table:
        rows = [
            [
                f"{row['regime']}, {row['controller']}",
                theirs.format(**row["published"]) if row["published"] else "",
                *ours(row),
            ]
            for row in found["table"]
        ]
        return Table(["Rain and controller", *headers], rows, caption=caption)

    return [
        Callout(
            f"Our figures are the median of {len(found['training_seeds'])} training seeds, with their range in "
            f"brackets, over {found['steps']:,} steps of the same rain."
        ),
        table(
            ["Poster's cost", "Our cost", "Our saving"],
            "{cost_per_step} ± {std_cost}",
            lambda row: [_spread(row["cost_per_step"], ".2f"), _spread(row["saving"], ".1%")],
            "The cost of a step, and the saving against the PLC.",
        ),
        table(
            ["Poster's overflow, %", "Our median", "Our mean"],
            "{median_overflow_percent}",
            lambda row: [
                _spread(row["median_overflow_percent"], ".3g"),
                _spread(row["overflow_percent"], ".3g"),
            ],
            f"Steps with overflow. The poster gives a median over episodes; ours have {EPISODE_STEPS:,} steps.",
        ),
        table(
            ["Poster's level, m", "Ours"],
            "{mean_level_m} ± {std_level_m}",
            lambda row: [f"{_spread(row['mean_level_m'], '.1f')} ± {row['std_level_m']['median']:.1f}"],
            "The mean level, and its standard deviation in time.",
        ),
    ]


def _frontier(points: Sequence[Fields], regime: str) -> Chart:
    data = []
    for name, colour in zip(CONTROLLERS, COLOURS, strict=False):
        own = [point for point in points if (point["controller"], point["regime"]) == (name, regime)]
        own = own[:1] if name == "plc" else own
        labels = ["" if name == "plc" else f"k = {point['k']:g}" for point in own]
        data.append(
            {
                "name": name,
                "x": [point["cost_per_step"] for point in own],
                # The root spreads out small rates and, unlike a logarithm, keeps zero.
                "y": [point["overflow_percent"] ** 0.5 for point in own],
                "customdata": [point["overflow_percent"] for point in own],
                "text": labels,
                "textposition": "top right",
                "cliponaxis": False,
                "mode": "lines+markers+text" if name == "ensemble" else "lines+markers",
                "line": {"color": colour},
                "marker": {"size": 12 if name == "plc" else 6},
                "hovertemplate": "%{text}<br>cost %{x:.2f}, overflow %{customdata:.3f}%",
            }
        )
    highest = max(point["overflow_percent"] for point in points if point["regime"] == regime)
    ticks = [
        0,
        *(tick for tick in (0.1, 0.5, 2, 5, 10, 20, 50, 100) if tick > highest / 100),
    ]  # or they overlap
    overflow = {"tickvals": [tick**0.5 for tick in ticks], "ticktext": [f"{tick}%" for tick in ticks]}
    layout = {
        "height": 380,
        "xaxis": {"title": {"text": "Cost a step"}},
        "yaxis": {"title": {"text": "Steps with overflow"}, **overflow},
    }
    return Chart(
        {"data": data, "layout": layout}, f"In {regime} rain, for one training seed. Lower left is better."
    )


def sections(found: Fields) -> list[Section]:
    by_weight: dict[float, list[str]] = {}
    for point in found["frontier"]:
        if point["controller"] == "ensemble":
            cells = [f"{point['cost_per_step']:.2f}", percent(point["overflow_percent"] / 100, 3)]
            by_weight.setdefault(point["k"], []).extend(cells)
    frontier: list[Block] = [
        "k weighs cost against risk in the reward. A larger k lets the level ride higher, where pumping is cheaper.",
        *(_frontier(found["frontier"], regime) for regime in FRONTIER_REGIMES),
        Table(
            [
                "k",
                *(f"{what} in {regime} rain" for regime in FRONTIER_REGIMES for what in ("Cost", "Overflow")),
            ],
            [[f"{k:g}", *cells] for k, cells in by_weight.items()],
            caption="The ensemble, for one training seed.",
        ),
    ]
    method: list[Block] = [
        "D. Welham, S. Sharifzadeh, C. Tizaoui and L. Butler, Multi-Objective Reinforcement Learning for the Control "
        "of Storm-water Systems under Distributional Shift. "
        "It leaves some parameters out, so this is a reconstruction.",
        Folded("Chosen here, not given in the poster", [Bullets(CHOSEN)]),
    ]
    return [
        Section("The poster's claims", [*claim_blocks(found["claims"]), Callout(FITTED, "warning")]),
        Section("Its table, and shifting rain", _tables(found)),
        Section("Cost against overflow as k varies", frontier),
        Section("Method", method),
    ]
