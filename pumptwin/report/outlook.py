"""An agent's plan for the next day, as one picture."""

from typing import Any

from controllers.planner.outlook import Outlook
from pumptwin.report.page import COLOURS, Chart
from twin.clock import to_local_ms, utc_offsets
from twin.model.plant import Plant
from twin.series import Rows


def outlook_chart(plant: Plant, outlook: Outlook) -> Chart:
    """Price, flows, level and pumps, one above the other on the plant's local clock."""
    times_ms, flow = outlook.times_ms, "demand" if outlook.fills else "inflow"
    offsets = utc_offsets(plant.timezone, int(times_ms[0]), int(times_ms[-1]) + 1)
    times = to_local_ms(times_ms, offsets).astype("datetime64[ms]").astype("datetime64[s]")
    published = int((times_ms < outlook.published_until_ms).sum())

    def line(row: int, name: str, values: Rows, colour: int, part: slice = slice(None), **style: Any) -> Any:
        return {
            "name": name,
            "x": times[part],
            "y": values[part].round(4),
            "yaxis": f"y{row}" if row > 1 else "y",
            "mode": "lines",
            "line": {"color": COLOURS[colour], "width": 1.5, "shape": "hv", **style},
        }

    data = [
        line(1, "Published price", outlook.prices, 2, slice(published + 1)),
        line(1, "Usual price", outlook.prices, 2, slice(published, None), dash="dot"),
        line(2, "Pumped", outlook.pumped_m3s, 0, width=1),
        line(2, f"Expected {flow}", outlook.expected_m3s, 3),
        line(3, "Level", outlook.levels_m, 1, shape="linear"),
        line(4, "Pumps running", outlook.running, 7) | {"fill": "tozeroy"},
    ]
    titles = (f"{plant.tariff.currency or 'Price'} a kWh", "Flow, m3/s", "Level, m", "Pumps")
    domains = ((0.79, 1), (0.52, 0.74), (0.19, 0.47), (0, 0.14))
    layout: dict[str, Any] = {
        f"yaxis{row if row > 1 else ''}": {"title": {"text": title}, "domain": domain, "rangemode": "tozero"}
        for row, (title, domain) in enumerate(zip(titles, domains, strict=True), 1)
    }
    layout["yaxis4"]["dtick"] = 1 + int(outlook.running.max()) // 4
    edge = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": "y3"}
    layout |= {
        "height": 560,
        "hovermode": "x unified",
        "hoversubplots": "axis",
        "xaxis": {"anchor": "y4", "type": "date", "tickformat": "%H:%M\n%a %d %b"},
        "shapes": [
            edge | {"y0": level_m, "y1": level_m, "line": {"color": COLOURS[0], "width": 1, "dash": "dash"}}
            for level_m in outlook.range_m
        ],
    }
    caption = (
        f"What it will do at {outlook.tank} if the {flow} comes as expected. It chooses again as the day goes on. "
        "The dashed lines are the operating range."
    )
    return Chart({"data": [each for each in data if len(each["x"]) > 1], "layout": layout}, caption)
