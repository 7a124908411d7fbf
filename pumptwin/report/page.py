"""One self-contained HTML file, made of sections of prose, tables, headline figures and charts.

Every string is plain text, in charts too, where a newline breaks the line. Only a chart's
`hovertemplate` and `texttemplate` are markup, so names go into those by reference, as `%{customdata}`.
"""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import jinja2

from twin.files import atomic_file

# Told apart by colour-blind readers too. The first, a grey, is for the controller to beat.
COLOURS = ["#5b6675", "#0072b2", "#e08a00", "#009e73", "#c2569b", "#56b4e9", "#d55e00", "#6f4fc2", "#8c7a1c"]

Tone = Literal["plain", "good", "warning", "bad"]


@dataclass(frozen=True)
class Callout:
    """A paragraph that stands out: the finding, or a warning."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    lines: Sequence["str | Cell"]


@dataclass(frozen=True)
class Stat:
    value: str
    label: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Stats:
    """Headline figures, in a row."""

    stats: Sequence[Stat]


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = "plain"
    order: float | None = None  # to sort by, in place of the text
    opens: str = ""  # the anchor of a Folded
    on_chart: tuple[int, int, int] | None = None  # a tank's place, and two times on the History's axis


@dataclass(frozen=True)
class Table:
    """The first `left` columns are text and the rest are numbers. The first stays in view on a narrow screen."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    left: int = 1
    caption: str = ""
    sortable: bool = False


@dataclass(frozen=True)
class Chart:
    """A plotly Figure, or the quicker `{"data": [...], "layout": {...}}`, which may hold NumPy arrays."""

    figure: Any
    caption: str = ""

    def described(self) -> Any:
        figure = self.figure if isinstance(self.figure, Mapping) else self.figure.to_dict()
        layout = {key: value for key, value in figure.get("layout", {}).items() if key != "template"}
        return as_plotly({"data": figure["data"], "layout": layout})


@dataclass(frozen=True)
class History:
    """A run's trace, which the page thins again at each zoom. `pumptwin.report.history` makes one."""

    data: Mapping[str, Any]
    caption: str = ""


@dataclass(frozen=True)
class Schematic:
    """The plant at one moment. `pumptwin.report.schematic` makes one."""

    markup: str
    state: Mapping[str, Any]
    caption: str = ""

    def described(self) -> Any:
        numbers = {key: as_plotly(self.state[key]) for key in ("levels_m", "settings")}  # JSON has no NaN
        return {**self.state, **numbers}


@dataclass(frozen=True)
class Folded:
    """Detail that opens on a click, and in print."""

    title: str
    blocks: Sequence["Block"]
    open: bool = False
    anchor: str = ""


Block = str | Callout | Bullets | Stats | Table | Chart | History | Schematic | Folded


@dataclass(frozen=True)
class Section:
    title: str  # may be empty
    blocks: Sequence[Block]


def as_plotly(value: Any, key: str = "") -> Any:
    """Plain JSON values, with text escaped, since plotly reads tags and links in labels."""
    if isinstance(value, str):
        markup = key.endswith(("template", "format"))
        return value if markup else html.escape(value, quote=False).replace("\n", "<br>")
    if isinstance(value, Mapping):
        return {name: as_plotly(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_plotly(item, key) for item in value]
    if hasattr(value, "tolist"):
        return as_plotly((value.astype(str) if value.dtype.kind == "M" else value).tolist(), key)
    if isinstance(value, float):
        return value if value - value == 0 else None
    return value.isoformat() if hasattr(value, "isoformat") else value


@cache
def assets() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.globals["asset"] = lambda package, *path: files(package).joinpath(*path).read_text("utf-8")
    return environment


def _has_charts(blocks: Sequence[Block]) -> bool:
    return any(
        _has_charts(block.blocks) if isinstance(block, Folded) else isinstance(block, Chart | History)
        for block in blocks
    )


def render_page(title: str, sections: Sequence[Section], subtitle: str = "") -> str:
    return (
        assets()
        .get_template("page.html")
        .render(
            title=title,
            subtitle=subtitle,
            sections=[section for section in sections if section.blocks],
            has_charts=any(_has_charts(section.blocks) for section in sections),
            colours=COLOURS,
        )
    )


def write_page(
    path: str | os.PathLike[str],
    title: str,
    sections: Sequence[Section],
    subtitle: str = "",
    overwrite: bool = False,
) -> None:
    with atomic_file(Path(path), overwrite) as scratch:
        scratch.write_text(render_page(title, sections, subtitle), encoding="utf-8", errors="replace")
