"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Plant = Annotated[str, Argument(metavar="PLANT", help="A plant file, or the name of a bundled plant.")]
Controllers = Annotated[
    list[str] | None,
    Option(
        "--controller",
        metavar="C",
        help="plc, a policy file, a PLC program, vote:C,C,C, optimum, retuned, equal-filling or module:Class. "
        "Repeat to compare.",
    ),
]
Tags = Annotated[
    Path | None, Option("--tags", help="A tag map. Default: the one that export gives the plant.")
]
Duration = Annotated[str | None, Option("--duration", help="Such as 90min, 12h, 30d or 1y.")]
Model = Annotated[
    Path | None,
    Option(
        "--model", metavar="MODEL.inp", help="Let SWMM or EPANET move the water, over the model's own period."
    ),
]
Regime = Annotated[str | None, Option("--regime", help="The rain: low, normal, high or shifting.")]
Seed = Annotated[int, Option("--seed", min=0, help="The same seed gives the same numbers.")]
Faults = Annotated[Path | None, Option("--scenario", help="A scenario file of faults and storms.")]
NoGuard = Annotated[bool, Option("--no-guard", help="Run learned and user-written controllers unguarded.")]
Out = Annotated[
    Path | None, Option("--out", help="A folder for summary.json, trace.parquet and report.html.")
]
Json = Annotated[bool, Option("--json", help="Print the summary alone, as JSON.")]
Force = Annotated[bool, Option("--force", help="Replace an earlier result of the same name.")]

Log = Annotated[Path | None, Option("--log", help="A log: CSV, TSV, xlsx, Parquet, gz, zip or a folder.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", help="The log's column or tag. With several flows, repeat it as FLOW=COLUMN."),
]
Unit = Annotated[str | None, Option("--unit", help="The log's unit, such as m3/h or l/s.")]
Timezone = Annotated[
    str | None, Option("--timezone", help="The zone of the log's stamps. Default: the plant's.")
]
From = Annotated[str | None, Option("--from", help="The first local date or time to use.")]
To = Annotated[str | None, Option("--to", help="The local date or time to stop before.")]
DateOrder = Annotated[str | None, Option("--date-order", help="dmy or mdy, where the dates read both ways.")]
MaxGap = Annotated[str | None, Option("--max-gap", help="The longest time that a sample may hold.")]
Decimal = Annotated[
    str | None, Option("--decimal", help="point or comma, where numbers such as 1,234 read both ways.")
]
Where = Annotated[
    list[str] | None, Option("--where", metavar="COLUMN=VALUE", help="Read only the rows with this value.")
]
Stamps = Annotated[
    str | None, Option("--stamps", help="start or end: the end of its interval that a stamp marks.")
]
TrueUnit = Annotated[str | None, Option("--true-unit", help="The log's unit, where its header is wrong.")]
Storms = Annotated[bool, Option("--storms", help="Add a daily pattern and random storms to generated flows.")]
TraceStep = Annotated[str | None, Option("--trace-step", help="The time that each row of the trace covers.")]
LevelUnit = Annotated[str, Option("--level-unit", help="Of levels whose header gives none.")]

Command = Callable[..., None]


def log_options(
    *,
    unit: Unit = None,
    timezone: Timezone = None,
    start: From = None,
    end: To = None,
    date_order: DateOrder = None,
    max_gap: MaxGap = None,
    decimal: Decimal = None,
    where: Where = None,
    stamps: Stamps = None,
    true_unit: TrueUnit = None,
) -> None:
    """How to read a log: a group for `taking`."""


def taking(*groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command each group's keyword-only parameters as options. It gets them in its `**options`."""

    def extend(command: Command) -> Command:
        own = [
            each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD
        ]
        offered = [each for group in groups for each in inspect.signature(group).parameters.values()]
        shared = [each for each in offered if each.kind == each.KEYWORD_ONLY]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ |= {each.name: each.annotation for each in shared}
        return command

    return extend
