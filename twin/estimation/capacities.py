"""A plant with the capacities that a period of its log shows."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_dilation

from twin.errors import InputError
from twin.estimation.balance import MIN_READINGS, Balance, estimate_capacities
from twin.estimation.evidence import Evidence, TankEvidence, gather
from twin.estimation.meter_fit import PLAUSIBLE, fit_meters, scaled, with_keys
from twin.estimation.meters import ALWAYS, Period
from twin.estimation.station_log import StationLog
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant
from twin.series import Flags, Floats

DOUBTFUL = 0.03  # a relative standard error that the user must hear of
DISAGREEMENT = 0.05  # and a relative difference
_UNKNOWN = 0.1  # beyond this standard error, an estimate is no better than the plant file
_NUDGE = 1.05
_ONE_PUMP = 4 / 3  # of its rating: any more flow needs a second
_ROW_SHIFT = 0.25  # of a row
# Shares of runs and rests that last one sample. Beyond the second, missed cycles ruin every estimate.
_FEW_BRIEF, _MOSTLY_BRIEF = 0.25, 0.55


def _against_mains(plant: Plant, log: StationLog, metered: set[str], evidence: Evidence) -> Evidence:
    """A larger pump also raises the loss in its main, so flow grows by less than the curve: use that tangent."""
    larger = with_keys(plant, {name: scaled(pump, _NUDGE) for name, pump in plant.pumps.items() if pump.main})
    nudged = gather(larger, log)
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
    return replace(evidence, tanks=tanks)


@dataclass(frozen=True)
class Estimate:
    """What the level shows of a pump: its flow over its meter's if it has one, else over the plant file's."""

    factor: float
    error: float  # the standard error of that factor
    together: bool  # it only ever ran with another, so only their sum is known
    brief_share: float

    def differs(self, tolerance: float) -> bool:
        return abs(self.factor - 1) > max(tolerance, 3 * self.error)


def _switches_only(tank: TankEvidence, rated_m3s: Floats) -> tuple[Balance, Flags]:
    """The balance with only starts and stops left to fit, and for each pump the intervals that hold them.

    Under level control a speed follows the inflow, so that its changes move no level whatever the capacity.
    """
    balance = tank.balance
    switched = np.zeros(balance.settings.shape, bool)
    for column, duty in zip(switched.T, tank.duties.values(), strict=True):
        for times_s in (duty.times_s[duty.switches()], duty.times_s[duty.switches() + 1] - 1e-3):
            at = np.searchsorted(balance.times_s, times_s, side="right") - 1
            column[at[(at >= 0) & (at < len(column))]] = True
    if all(np.isin(duty.settings, (0, 1)).all() for duty in tank.duties.values()):
        return balance, switched
    near = binary_dilation(switched.any(axis=1), iterations=2)[:, None]
    shares, signs = balance.gains * balance.settings, np.sign(balance.gains.sum(axis=0) + 1e-12)
    stepped = np.cumsum(np.diff(shares, axis=0, prepend=0) * near, axis=0)
    balance = replace(
        balance,
        settings=stepped * signs,
        timing_sigma=balance.timing_sigma * np.abs(balance.gains),
        gains=np.broadcast_to(signs, shares.shape),
        metered_m3s=balance.metered_m3s + (shares - stepped) @ rated_m3s[balance.pumps],
    )
    return balance, switched


def _level_estimates(plant: Plant, log: StationLog, period_s: Period) -> dict[str, Estimate]:
    evidence = gather(plant, log)
    if plant.mains:
        evidence = _against_mains(
            plant, log, {name for name, pump in log.pumps.items() if pump.flow}, evidence
        )
    balances, together = [], {}
    for tank in evidence.tanks.values():
        balance, switched = _switches_only(tank, evidence.rated_m3s)
        first, end = np.searchsorted(balance.times_s, period_s)
        within = slice(first, max(end - 1, 0))
        if balance.usable[within].sum() >= MIN_READINGS:
            balances.append(balance.part(first, end - 1))
            switched = switched[within][balance.usable[within]]
            for name, own in zip(tank.duties, switched.T, strict=True):
                if own.any():
                    together[name] = np.sum((switched != own[:, None]).sum(axis=0) <= 0.05 * own.sum()) > 1
    found = estimate_capacities(balances, evidence.rated_m3s)
    ratios = np.column_stack([found.flows_m3s, found.errors_m3s]) / evidence.rated_m3s[:, None]
    return {
        name: Estimate(factor, error, bool(together[name]), evidence.duties[name].brief_share())
        for name, (factor, error) in zip(plant.actuators, ratios.tolist(), strict=True)
        if name in together
    }


def _estimates(plant: Plant, log: StationLog, period_s: Period) -> dict[str, Estimate]:
    """Of each pump that switched where a level could show it.

    Nothing says just how rows of means lie against the levels, so the effect of shifting them counts as error.
    """
    estimates = _level_estimates(plant, log, period_s)
    moves = {name: [0.0] for name in estimates}
    for shift in (-_ROW_SHIFT, _ROW_SHIFT) if any(pump.means for pump in log.pumps.values()) else ():
        pumps = {name: replace(pump, row_start=pump.row_start + shift) for name, pump in log.pumps.items()}
        shifted = _level_estimates(plant, replace(log, pumps=pumps), period_s)
        for name in shifted.keys() & estimates:
            moves[name].append(abs(shifted[name].factor - estimates[name].factor))
    return {
        name: replace(each, error=math.hypot(each.error, max(moves[name])))
        for name, each in estimates.items()
    }


@dataclass(frozen=True, eq=False)
class FittedPumps:
    plant: Plant
    log: StationLog  # without the columns that the level contradicts
    sources: dict[str, str]  # of each capacity: "level", "meter" or "plant file"
    errors: dict[str, float]  # relative standard errors, of those from the level
    suspects: set[str]  # the pumps of which the log does not show when they ran
    powers: set[str]  # the pumps whose efficiency a meter gave
    notes: list[str]


def without_copies(plant: Plant, log: StationLog) -> StationLog:
    """Where several pumps have the same tag but the level shows the flow of one, only the first is taken to run."""
    groups: dict[tuple[str, bytes], list[str]] = {}
    for name, pump in log.pumps.items():
        if not pump.flow and np.ptp(pump.shares.values):
            groups.setdefault((plant.actuators[name].tank, pump.shares.values.tobytes()), []).append(name)
    pumps, remarks = dict(log.pumps), list(log.remarks)
    for first, *others in (names for names in groups.values() if len(names) > 1):
        alone = {name: pump for name, pump in pumps.items() if name not in others}
        with suppress(InputError):  # a log that is too short to tell
            estimate = _level_estimates(plant, replace(log, pumps=alone), ALWAYS).get(first)
            if estimate and _is_told(estimate) and estimate.factor < _ONE_PUMP:
                pumps = alone
                remarks.append(
                    f"The tag of {' and '.join(others)} is suspect: it always says the same as that of {first}, but "
                    f"the level shows the flow of one pump. All that running counts as {first}'s."
                )
    return replace(log, pumps=pumps, remarks=remarks)


def _without_suspects(log: StationLog, estimates: dict[str, Estimate], notes: list[str]) -> StationLog:
    pumps, meters = dict(log.pumps), log.meters
    # A tag that flickers has switches that the level lacks, and they dilute the real ones.
    noise = {
        name
        for name, each in estimates.items()
        if each.differs(1 - (0.7 if each.brief_share > _FEW_BRIEF else PLAUSIBLE[0])) and each.factor < 1
    }
    for name, each in estimates.items():
        if each.brief_share > _MOSTLY_BRIEF and not (name in noise and estimates.keys() - noise):
            raise InputError(
                f"{name} mostly runs or rests for one sample only, so the log misses whole cycles, or its tag is "
                "noise. Export it at a shorter step, or with a row at each change of state."
            )
        if each.factor < min(-3 * each.error, -PLAUSIBLE[0]):
            raise InputError(
                f"The level moves the wrong way when {name} runs. Check its column. If that is 1 while it stands, "
                "give it scale = -1 and offset = 1 in a tag map, with --tags."
            )
        if (flow := pumps[name].flow) and each.differs(0.5) and not 0.5 < each.factor < 2:
            pumps[name] = replace(pumps[name], flow=None)
            meters = [meter for meter in meters if meter.signal is not flow]
            notes.append(
                f"The level shows {each.factor:.0%} of the flow that the meter of {name} shows. That meter is "
                "suspect, and was not used: check its unit, and the tank's area."
            )
        elif name in noise and not flow:
            del pumps[name]
            notes.append(
                f"The tag of {name} is suspect: the level hardly responds when it switches. Its capacity and switch "
                "levels stand. It counts as stopped, and the flow log is blank where the level says otherwise."
            )
    return replace(log, pumps=pumps, meters=meters)


def fit_capacities(filed: Plant, whole_log: StationLog, period_s: Period = ALWAYS) -> FittedPumps:
    """From a flow meter where there is one, and else from the level. With them, efficiency and friction."""
    plant, log, notes = filed, whole_log, list[str]()
    while True:
        estimates, known = _estimates(plant, log, period_s), len(notes)
        log = _without_suspects(log, estimates, notes)
        if len(notes) == known:
            break
    told = {name: each for name, each in estimates.items() if not log.pumps[name].flow and _is_told(each)}
    plant = with_keys(
        plant, {name: scaled(plant.actuators[name], each.factor) for name, each in told.items()}
    )
    if plant.mains and told:  # again, from nearer the answer
        told = {name: each for name, each in _estimates(plant, log, period_s).items() if name in told}
        factors = {name: max(each.factor, PLAUSIBLE[0]) for name, each in told.items()}
        plant = with_keys(
            plant, {name: scaled(plant.actuators[name], each) for name, each in factors.items()}
        )
    metered, suspects = fit_meters(plant, log, period_s), whole_log.pumps.keys() - log.pumps.keys()
    errors = {name: each.error / each.factor for name, each in told.items() if name not in metered.flows}
    sources = {
        name: "meter" if name in metered.flows else "level" if name in errors else "plant file"
        for name in plant.actuators
    }
    for name in (name for name in plant.actuators if name not in suspects):
        estimate = estimates.get(name)
        if estimate and name in metered.flows and not log.pumps[name].flow:  # by a meter that it shares
            new, old = (rated_flow_m3s(each, each.actuators[name]) for each in (metered.plant, filed))
            estimate = replace(estimate, factor=estimate.factor * old / new, error=estimate.error * old / new)
        notes += _remarks(name, log, estimate, sources[name])
    return FittedPumps(metered.plant, log, sources, errors, suspects, metered.powers, notes + metered.notes)


def _is_told(estimate: Estimate) -> bool:
    precise = estimate.error < _UNKNOWN * estimate.factor
    # Two pumps that each seem half their size more likely share one tag.
    pair = estimate.together and 2 / 3 < estimate.factor < 3 / 2
    return pair or (precise and PLAUSIBLE[0] < estimate.factor < PLAUSIBLE[1])


def _remarks(name: str, log: StationLog, estimate: Estimate | None, source: str) -> list[str]:
    pump, notes = log.pumps.get(name), []
    rests = " The flows rest on it." if pump and pump.shares.values.any() else ""
    if source == "meter" or (pump and pump.flow):
        if estimate and estimate.differs(DISAGREEMENT):
            notes.append(
                f"The level shows {estimate.factor:.0%} of the flow that the meter of {name} shows. "
                "The meter was believed: check it and the tank's area."
            )
    elif source == "plant file" and estimate:
        notes.append(
            f"The level cannot tell the capacity of {name}: it shows {estimate.factor:.0%} of the plant file's, "
            f"give or take {2 * estimate.error:.0%}. Its tag is suspect, or its switches are too few or too "
            f"coarsely logged. Its capacity stands.{rests}"
        )
    elif source == "plant file":
        notes.append(f"{name} never switched where the level could show it, so its capacity stands.{rests}")
    elif source == "level" and estimate and estimate.error > DOUBTFUL * estimate.factor:
        notes.append(
            f"The capacity of {name} may be {2 * estimate.error / estimate.factor:.0%} out: it switched too seldom, "
            "only in storms, or always together with another."
        )
    if estimate and estimate.brief_share > _FEW_BRIEF:
        notes.append(
            f"{name} often runs or rests for one sample only, so whole cycles may be missing from the log. "
            "A shorter step would be safer."
        )
    return notes
