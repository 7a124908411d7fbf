"""run and replay."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, finish, progress

if TYPE_CHECKING:
    from pumptwin.api.summary import Summary


def compare_and_finish(
    work: Callable[..., "Summary"],
    label: str,
    *,
    controller: o.Controllers = None,
    scenario: o.Faults = None,
    seed: o.Seed = 0,
    no_guard: o.NoGuard = False,
    out: o.Out = None,
    trace_step: o.TraceStep = None,
    as_json: o.Json = False,
    force: o.Force = False,
    **options: Any,
) -> "Summary":
    """What run, replay, hil and serve share, options included."""
    check_out(out, force)
    trace = bool(out) and (trace_step or True)
    with progress(label) as report:
        summary = work(
            controller,
            scenario=scenario,
            seed=seed,
            guard=not no_guard,
            trace=trace,
            progress=report,
            **options,
        )
    finish(summary, out, as_json, force)
    return summary


@app.command()
@o.taking(compare_and_finish)
def run(
    plant: o.Plant,
    model: o.Model = None,
    duration: o.Duration = None,
    regime: o.Regime = None,
    storms: o.Storms = False,
    start: o.From = None,
    tags: o.Tags = None,
    **options: Any,
) -> None:
    """Compare controllers on generated flows, or in a model.

    Generated flows last 30 days by default.
    """

    work = partial(
        pumptwin.run, plant, model=model, duration=duration, regime=regime, storms=storms, start=start
    )
    compare_and_finish(work, "Running", tags=tags, **options)


@app.command()
@o.taking(o.log_options, compare_and_finish)
def replay(
    plant: o.Plant,
    log: Annotated[Path, Argument(metavar="LOG", help="A log of flows: CSV, TSV, xlsx or Parquet.")],
    column: o.Columns = None,
    tags: o.Tags = None,
    **options: Any,
) -> None:
    """Compare controllers on a log of real flows."""

    compare_and_finish(partial(pumptwin.replay, plant, log), "Replaying", column=column, tags=tags, **options)
