"""The indicators of one run, the same for every controller."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from twin.kernel.records import DEMAND, EMPTY_M, FREE_DRAIN, INFLOW, OUTSIDE, SPILL
from twin.model.plant import Plant
from twin.model.steps import distortions, fine_step_s
from twin.network import Network

if TYPE_CHECKING:
    from twin.trace import Trace

__all__ = ["EMPTY_M", "PumpResult", "Result", "TankResult", "is_more_harm", "tally"]

SAME_HARM = 1.01  # times the baseline's


@dataclass(frozen=True)
class TankResult:
    mean_level_m: float
    std_level_m: float
    final_level_m: float
    min_level_m: float
    max_level_m: float
    overflow_m3: float
    spills: int
    below_reserve_s: float
    shortfall_m3: float
    outside_range_s: float
    dead_sensor_s: float
    time_to_spill_s: float | None  # the least, had its pumps stopped; None if nothing ever flowed
    rule_breaches: dict[str, int]


@dataclass(frozen=True)
class PumpResult:
    pumped_m3: float
    energy_kwh: float
    cost: float
    starts: int
    run_h: float
    dry_s: float  # running with its tank empty


@dataclass(frozen=True)
class Result:
    """One controller's totals, with those of each tank and pump. docs/reference/results.md defines them."""

    controller: str
    cost: float
    demand_cost: float  # the part of `cost` that is the demand charge
    energy_kwh: float
    inflow_m3: float
    demand_m3: float
    pumped_m3: float
    overflow_m3: float
    overflow_rate: float
    spills: int
    shortfall_m3: float
    below_reserve_s: float
    starts: int
    balance_error_m3: float
    run_h: float
    stored_change_m3: float
    peak_kw: float
    peak_flow_m3s: float
    rule_breaches: dict[str, int]  # for each operating rule that the plant file states
    rule_breach_s: dict[str, float]  # how long they lasted
    tanks: dict[str, TankResult]
    pumps: dict[str, PumpResult]
    links_m3: dict[str, float]  # through each valve, orifice and weir
    alarms: list[str]
    currency: str | None  # of every cost, if the tariff names it
    notes: dict[str, Any] = field(
        default_factory=dict
    )  # what the controller adds, such as the guard's overrides
    trace: "Trace | None" = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, trace=None))
        del fields["trace"]
        notes = fields.pop("notes")
        return fields | {key: value for key, value in notes.items() if key not in fields}


def _tank_result(
    tank: dict[str, Any], shortfall_m3: float, duration_s: float, breaches: dict[str, int]
) -> TankResult:
    mean_rise_m = tank["level_sum"] / duration_s
    return TankResult(
        mean_level_m=tank["initial_level_m"] + mean_rise_m,
        std_level_m=math.sqrt(max(tank["level_square_sum"] / duration_s - mean_rise_m**2, 0)),
        final_level_m=tank["level_m"],
        min_level_m=tank["min_level_m"],
        max_level_m=tank["max_level_m"],
        overflow_m3=tank["overflow_m3"],
        spills=tank["spills"],
        below_reserve_s=tank["below_reserve_ms"] / 1000,
        shortfall_m3=shortfall_m3,
        dead_sensor_s=tank["dead_ms"] / 1000,
        outside_range_s=tank["outside_range_ms"] / 1000,
        time_to_spill_s=tank["time_to_spill_s"] if tank["time_to_spill_s"] < math.inf else None,
        rule_breaches=breaches,
    )


def _step_alarms(plant: Plant, pumps: dict[str, PumpResult], tanks: dict[str, dict[str, Any]]) -> list[str]:
    """Names a step that distorts a pump's figures, unless flows drawn on each step make it part of the model."""
    if any(flow.gamma_shape for flow in plant.flows.values()):
        return []
    for name, pump in plant.pumps.items():
        if (work := pumps[name]).starts > 1 and work.pumped_m3 > 0:
            flow_m3s, spilled = work.pumped_m3 / work.run_h / 3600, tanks[pump.tank]["overflow_m3"] > 0
            if found := distortions(pump, plant.tanks[pump.tank], flow_m3s, plant.step_s, spilled):
                fine_s = fine_step_s(plant.tanks, plant.links.values(), plant.control_interval_s)
                remedy = (
                    f"Leave step_s out, and it will be {fine_s:g}" if fine_s < plant.step_s else "Shorten it"
                )
                return [
                    f"step_s = {plant.step_s:g} is too long for {name}, which overshoots its levels in "
                    f"{pump.tank}: {', and '.join(found)}. {remedy}."
                ]
    return []


def tally(network: Network, controller: str, notes: dict[str, Any], trace: "Trace | None") -> Result:
    plant, state, tanks, flows, links = (
        network.plant,
        network.state,
        network.tanks,
        network.flows,
        network.links,
    )
    rows = {
        name: dict(zip(tanks.dtype.names or (), row, strict=True))
        for name, row in zip(plant.tanks, tanks.tolist(), strict=True)
    }
    pumps = {
        name: PumpResult(
            float(link["total_m3"]),
            float(link["energy_kwh"]),
            float(link["cost"]),
            int(starts),
            int(link["run_ms"]) / 3_600_000,
            int(link["dry_ms"]) / 1000,
        )
        for name, link, starts in zip(plant.pumps, links, network.panel.drives["starts"], strict=False)
    }
    inflow_m3 = math.fsum(flows["total_m3"][np.isin(flows["kind"], (INFLOW, SPILL))])
    demand_m3 = math.fsum(flows["total_m3"][np.isin(flows["kind"], (DEMAND, FREE_DRAIN))])
    shortfall_m3, overflow_m3 = math.fsum(flows["shortfall_m3"]), math.fsum(tanks["overflow_m3"])
    shortfalls_m3 = np.bincount(flows["tank"], flows["shortfall_m3"], len(tanks))
    supplied_m3 = math.fsum(links["total_m3"][links["source"] == OUTSIDE]) + math.fsum(tanks["exchanged_m3"])
    discharged_m3 = math.fsum(links["total_m3"][(links["target"] == OUTSIDE) & ~links["spills"]])
    stored_change_m3 = (
        math.fsum(tanks["volume_m3"])
        + math.fsum(pipe.sum() for pipe in network.in_transit)
        - math.fsum(tanks["initial_m3"])
    )
    terms = (
        inflow_m3,
        supplied_m3,
        shortfall_m3,
        -demand_m3,
        -discharged_m3,
        -overflow_m3,
        -stored_change_m3,
    )
    duration_s = max(int(state["recorded_ms"]), 1) / 1000
    return Result(
        controller=controller,
        cost=float(state["cost"]),
        demand_cost=float(network.panel.state["demand_cost"]),
        energy_kwh=math.fsum(links["energy_kwh"]),
        inflow_m3=inflow_m3,
        demand_m3=demand_m3,
        pumped_m3=math.fsum(pump.pumped_m3 for pump in pumps.values()),
        overflow_m3=overflow_m3,
        overflow_rate=int(state["overflow_steps"]) / max(int(state["steps"]), 1),
        spills=int(tanks["spills"].sum()),
        shortfall_m3=shortfall_m3,
        below_reserve_s=int(state["below_reserve_ms"]) / 1000,
        starts=sum(pump.starts for pump in pumps.values()),
        balance_error_m3=abs(math.fsum(terms)),
        run_h=math.fsum(pump.run_h for pump in pumps.values()),
        stored_change_m3=stored_change_m3,
        peak_kw=float(state["peak_kwh_per_s"]) * 3600,
        peak_flow_m3s=float(state["peak_flow_m3s"]),
        rule_breaches=network.breaches.total("count"),
        rule_breach_s={rule: ms / 1000 for rule, ms in network.breaches.total("duration_ms").items()},
        tanks={
            name: _tank_result(
                row,
                float(short_m3),
                duration_s,
                network.breaches.total("count", name),
            )
            for (name, row), short_m3 in zip(rows.items(), shortfalls_m3, strict=True)
        },
        pumps=pumps,
        links_m3=dict(list(zip(plant.links, links["total_m3"].tolist(), strict=True))[len(pumps) :]),
        alarms=[
            *(
                f"The level sensor of {name} was dead for {row['dead_ms'] / 3_600_000:.3g} h."
                for name, row in rows.items()
                if row["dead_ms"]
            ),
            *_step_alarms(plant, pumps, rows),
            *notes.get("alarms", ()),
        ],
        notes={key: value for key, value in notes.items() if key != "alarms"},
        currency=plant.tariff.currency,
        trace=trace,
    )


def is_more_harm(harm: Any, baseline: Any, allowance: Any = 0.0) -> Any:
    """By more than timing explains, such as the level at which a storm happens to find a tank.

    For numbers or arrays. `allowance` is what the caller's own method adds to the doubt.
    """
    return harm > SAME_HARM * baseline + allowance + 1e-6
