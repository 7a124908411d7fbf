"""An engine's own totals and warnings, as part of a Result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from twin.conditions import Conditions
from twin.engines.fit import feeding_tanks
from twin.engines.models import Model
from twin.errors import RunError
from twin.model.plant import Plant
from twin.results import Result

SOUND_CONTINUITY_PERCENT = 5.0
MOST_WARNINGS = 100
SAME_HEIGHT = 0.1
_ADVICE = {
    "swmm": "Shorten ROUTING_STEP.",
    "epanet": "It misses the moment at which a tank fills or empties.",
}


def _some(names: Mapping[str, Any]) -> str:
    return ", ".join(list(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _alarms(plant: Plant, model: Model, own: dict[str, Any]) -> Iterator[str]:
    if warnings := own["warnings"]:
        more = f" It gave {len(warnings) - 1} more warnings, which --json lists." if warnings[1:] else ""
        yield f"{own['name']} warns: {warnings[0]}.{more}"
    if abs(error := own["continuity_error_percent"]) > SOUND_CONTINUITY_PERCENT:
        yield f"{own['name']}'s continuity error is {error:.3g}%, so its volumes are doubtful. {_ADVICE[model.engine]}"
    if ponded := own.get("ponded_m3"):
        yield f"{sum(ponded.values()):,.0f} m3 ponded at {_some(ponded)}. It can drain back, so it is no overflow."
    if low := own.get("low_pressures"):
        least_m = own["lowest_pressure"]["pressure_m"]  # millions of metres below 0 where a node is cut off
        yield f"The pressure was too low at {_some(low)}, down to {f'{least_m:.3g} m' if least_m > 0 else 'none'}."
    if unmet := own.get("unmet_demand_m3"):
        yield f"{sum(unmet.values()):,.1f} m3 of demand was not met, at {_some(unmet)}."
    if others := own["other_pumps"]:
        yield f"The totals leave out {_some(others)}, which only the model has. Its own controls ran them."
    for name, tank in plant.tanks.items():
        node = model.layout.nodes[model.node(name) or 0]
        if not plant.imported_network and not math.isclose(tank.height_m, node.height_m, rel_tol=SAME_HEIGHT):
            yield f"{name} is {tank.height_m:g} m high in the plant file, but {node.height_m:.4g} m in the model."


def amended(
    result: Result,
    plant: Plant,
    model: Model,
    conditions: Conditions,
    totals: dict[str, Any],
    in_control: bool,
) -> Result:
    """The recorder sees only the plant's tanks, once a step. The engine sees the whole network, all the time."""
    by_name = {
        name: totals["pumps"].pop(model.layout.links[model.link(name) or 0].name) for name in plant.pumps
    }
    pumps = {
        name: replace(pump, **{key: by_name[name][key] for key in ("pumped_m3", "starts", "run_h")})
        for name, pump in result.pumps.items()
    }
    own = {"name": model.engine.upper(), "version": model.layout.version, "model": str(model.path), **totals}
    own["warnings"] = [*model.layout.warnings, *totals.get("warnings", ())][:MOST_WARNINGS]
    own["other_pumps"] = own.pop("pumps")
    if model.engine == "epanet":
        own["fed_by"] = feeding_tanks(plant, model)
        # Under a fault the harm is what is asked for, and the levels are still right.
        lost = own["continuity_error_percent"]
        if lost > SOUND_CONTINUITY_PERCENT and not conditions.scenario.faults:
            raise RunError(
                f"{model.path}: EPANET's tanks do not account for {lost:.3g}% of the demand, so its costs would be "
                "wrong. It loses water that is pumped against a full tank. Stop the pumps below the top, or set a "
                "longer hydraulic_step_s in [model]."
            )
    alarms = [alarm for alarm in result.alarms if not (in_control and alarm.startswith("step_s"))]
    if in_control and any(fault.tank for fault in conditions.scenario.faults):
        alarms.append("The model's own controls read the true levels, so no sensor fault reached them.")
    return replace(
        result,
        pumps=pumps,
        pumped_m3=math.fsum(pump.pumped_m3 for pump in pumps.values()),
        starts=sum(pump.starts for pump in pumps.values()),
        run_h=math.fsum(pump.run_h for pump in pumps.values()),
        inflow_m3=own.pop("inflow_m3", 0.0),
        demand_m3=own.pop("demand_m3", 0.0),
        shortfall_m3=math.fsum(own.get("unmet_demand_m3", {}).values()),
        balance_error_m3=own.pop("continuity_error_m3"),
        alarms=[*alarms, *_alarms(plant, model, own)],
        notes=result.notes | {"engine": own},
    )
