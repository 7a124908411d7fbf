"""stress."""

from functools import partial
from typing import Any

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.run import compare_and_finish


@app.command()
@o.taking(o.log_options, compare_and_finish)
def stress(
    plant: o.Plant,
    model: o.Model = None,
    log: o.Log = None,
    column: o.Columns = None,
    duration: o.Duration = None,
    regime: o.Regime = None,
    storms: o.Storms = False,
    tags: o.Tags = None,
    **options: Any,
) -> None:
    """Grade controllers under faults and storms.

    They and plc meet the same power cuts, pump and sensor faults, and storms.
    """

    work = partial(
        pumptwin.stress,
        plant,
        model=model,
        log=log,
        column=column,
        duration=duration,
        regime=regime,
        storms=storms,
    )
    compare_and_finish(work, "Testing", tags=tags, **options)
