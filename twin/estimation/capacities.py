"""A plant with the capacities that a period of its log shows."""

from dataclasses import replace
from typing import Any

import numpy as np

from twin.errors import InputError
from twin.estimation.balance import MIN_READINGS, Balance, estimate_capacities
from twin.estimation.evidence import Evidence, gather
from twin.estimation.switch_events import RUNNING
from twin.logs import Log
from twin.model.parts import Actuator
from twin.model.plant import Plant

DOUBTFUL = 0.03  # a relative standard error that the user must hear of
DISAGREEMENT = 0.05  # and a relative difference
_NUDGE = 1.05
# Shares of runs and rests that last one sample. Beyond the second, missed cycles ruin every estimate.
_FEW_BRIEF, _MOSTLY_BRIEF = 0.25, 0.55


def with_keys(plant: Plant, keys: dict[str, dict[str, Any]]) -> Plant:
    """`keys` holds the changes by the name of each part."""
    tables = ("tanks", "pumps", "valves", "inflows", "demands")
    return plant.changed(
        **{t: {name: keys[name] for name in getattr(plant, t) if name in keys} for t in tables}
    )


def _scaled(part: Actuator, factor: float) -> dict[str, Any]:
    """The keys that make it deliver `factor` times the flow at every lift."""

    def times(flow_m3s: float) -> float:
        return float(f"{flow_m3s * factor:.5g}")

    keys = part.model_dump(exclude_none=True) if factor != 1 else {}
    scaled: dict[str, Any] = {"flow_m3s": times(keys["flow_m3s"])} if "flow_m3s" in keys else {}
    for key in keys.keys() & {"head_curve", "efficiency_curve"}:
        scaled[key] = [(times(flow_m3s), other) for flow_m3s, other in keys[key]]
    if "level_flow_curve" in keys:
        scaled["level_flow_curve"] = [
            (level, times(flow_m3s)) for level, flow_m3s in keys["level_flow_curve"]
        ]
    return scaled


def _within(balance: Balance, period_s: tuple[float, float]) -> list[Balance]:
    first, end = np.searchsorted(balance.times_s, period_s)
    return (
        [balance.part(first, end - 1)]
        if balance.usable[first : max(end - 1, 0)].sum() >= MIN_READINGS
        else []
    )


def _against_mains(plant: Plant, log: Log, metered: set[str], evidence: Evidence) -> Evidence:
    """A larger pump also raises the loss in its main, so flow grows by less than the curve: use that tangent."""
    larger = with_keys(
        plant, {name: _scaled(pump, _NUDGE) for name, pump in plant.pumps.items() if pump.main}
    )
    nudged = gather(larger, log, metered)
    tanks = {}
    for name, tank in evidence.tanks.items():
        balance = tank.balance
        flows_m3s = balance.gains * evidence.rated_m3s[balance.pumps]
        more_m3s = nudged.tanks[name].balance.gains * nudged.rated_m3s[balance.pumps] - flows_m3s
        on_main = [
            key not in metered and bool(getattr(plant.actuators[key], "main", None)) for key in tank.duties
        ]
        response = np.divide(
            more_m3s / (_NUDGE - 1), flows_m3s, np.ones_like(flows_m3s), where=(flows_m3s != 0) & on_main
        )
        response = response.clip(0.05, 1)
        balance = replace(
            balance,
            gains=balance.gains * response,
            timing_sigma=balance.timing_sigma / response,
            metered_m3s=balance.metered_m3s + ((1 - response) * flows_m3s * balance.settings).sum(axis=1),
        )
        tanks[name] = replace(tank, balance=balance)
    shares = {}
    for name, share in evidence.metered_shares.items():
        response = np.log(share / nudged.metered_shares.get(name, share)) / np.log(_NUDGE)
        shares[name] = float(share ** (1 / response)) if response > 0.05 else share
    return replace(evidence, tanks=tanks, metered_shares=shares)


def fit_capacities(
    plant: Plant, log: Log, metered: set[str], period_s: tuple[float, float] = (-np.inf, np.inf)
) -> tuple[Plant, dict[str, float | None], list[str]]:
    """The plant, each capacity's relative standard error (None if the log says nothing of it), and remarks.

    `metered` names the pumps and valves whose columns are flows.
    """
    for _ in range(2 if plant.mains else 1):
        evidence = gather(plant, log, metered)
        for name in (name for name, duty in evidence.duties.items() if duty.brief_share() > _MOSTLY_BRIEF):
            raise InputError(
                f"{name} mostly runs or rests for one sample only, so the log misses whole cycles. "
                "Export it at a shorter step, or with a row at each change of state."
            )
        if plant.mains:
            evidence = _against_mains(plant, log, metered, evidence)
        balances = [part for tank in evidence.tanks.values() for part in _within(tank.balance, period_s)]
        found = estimate_capacities(balances, evidence.rated_m3s)
        switched = {
            balance.pumps[column]
            for balance in balances
            for column in np.flatnonzero(balance.timing_sigma[balance.usable].any(axis=0))
        }
        keys, notes = {}, []
        errors: dict[str, float | None] = {}
        for index, (name, part) in enumerate(plant.actuators.items()):
            factor = float(found.flows_m3s[index] / evidence.rated_m3s[index])
            error = float(found.errors_m3s[index] / evidence.rated_m3s[index])
            if factor < -3 * error:
                raise InputError(f"The level moves the wrong way when {name} runs. Check its column.")
            if name in evidence.metered_shares:
                if abs(factor - 1) > max(DISAGREEMENT, 3 * error):
                    notes.append(
                        f"The level shows {factor:.0%} of the flow that the meter of {name} shows. "
                        "The meter was believed: check it and the tank's area."
                    )
                factor, errors[name] = evidence.metered_shares[name], 0.0
            elif index in switched and name not in metered:
                factor = max(factor, 0.01)
                errors[name] = error / factor
            else:
                factor, errors[name] = 1, None
            keys[name] = _scaled(part, factor)
            notes += _remarks(name, evidence, errors[name])
        plant = with_keys(plant, keys)
    return plant, errors, notes


def _remarks(name: str, evidence: Evidence, error: float | None) -> list[str]:
    duty, notes = evidence.duties[name], []
    if error is None:
        rests = " The flows rest on it." if (duty.settings > RUNNING).any() else ""
        notes.append(f"{name} never switched where the level could show it, so its capacity stands.{rests}")
    elif error > DOUBTFUL:
        notes.append(
            f"The capacity of {name} may be {2 * error:.0%} out: it switched too seldom, only in storms, "
            "or always together with another."
        )
    if duty.brief_share() > _FEW_BRIEF:
        notes.append(
            f"{name} often runs or rests for one sample only, so whole cycles may be missing from the log. "
            "A shorter step would be safer."
        )
    return notes
