"""What `train` says of the tables that it chose."""

from controllers.battery import Verdict
from controllers.planner.chain import FLOOD
from controllers.planner.search import Candidate, Search
from controllers.retuned import RetunedSwitches, within_rules
from controllers.stations import Station
from controllers.trials import Trials
from twin.saving import savings


def remark(
    search: Search,
    chosen: dict[Station, Candidate],
    verdict: Verdict,
    inflows_m3s: dict[str, list[float]],
    ruled: bool,
) -> str:
    """`inflows_m3s` has each tank's least and greatest inflow in training.

    A policy that is `ruled` also pays for sparing other tanks, so its cost is not set against `retuned`.
    """
    outcome, cautions = _outcome(search.trials, chosen, verdict), _cautions(list(chosen), inflows_m3s)
    return " ".join([*outcome, *([] if ruled else _against_retuned(search, verdict)), *cautions])


def _outcome(trials: Trials, chosen: dict[Station, Candidate], verdict: Verdict) -> list[str]:
    sentences, result = [], verdict.result
    if (saving := savings(trials.plant, [trials.present, result])[1]) is not None:
        sentences.append(
            f"On the training flows it costs {abs(saving):.1%} {'less' if saving >= 0 else 'MORE'} than the "
            f"level switches, with {result.starts:,} starts against their {trials.present.starts:,}."
        )
    sentences += verdict.sentences()
    if tanks := [station.tank for station, each in chosen.items() if each.kind != "table"]:
        sentences.append(
            f"At {', '.join(tanks)} it keeps to fixed levels, since no table that passed did better."
        )
    scores = zip(trials.stations, trials.scores(result), strict=True)
    if busy := [station.tank for station, score in scores if score.start_share > 1]:
        sentences.append(f"The pumps at {', '.join(busy)} start more often than their limit.")
    return sentences


def _against_retuned(search: Search, verdict: Verdict) -> list[str]:
    """The search compares both behind the guard, but `retuned` runs without it."""
    trials = search.trials
    bare = trials.run(within_rules(RetunedSwitches(trials.plant, search.retuned)))
    ours, theirs = (sum(score.cost for score in trials.scores(each)) for each in (verdict.result, bare))
    if (
        theirs <= 0
        or ours <= 1.001 * theirs
        or any(tank.target_level_m for tank in trials.plant.tanks.values())
    ):
        return []
    return [
        f"It costs {ours / theirs - 1:.1%} more than `retuned`, whose fixed levels run without the guard and the "
        "battery, and so keep no room for a storm or a hard limit.",
        *(alarm for alarm in trials.present.alarms if alarm.startswith("step_s")),
    ]


def _cautions(found: list[Station], inflows_m3s: dict[str, list[float]]) -> list[str]:
    sentences = []
    peaks_m3s = {own: -inflows_m3s[own.tank][0] if own.fills else inflows_m3s[own.tank][1] for own in found}
    if floods := {own.tank: m3s for own, m3s in peaks_m3s.items() if m3s > FLOOD * own.capacity_m3s}:
        sentences.append(
            f"The flow at {', '.join(floods)} reaches {max(floods.values()):.3g} m3/s, "
            f"over {FLOOD} times what its pumps move, "
            "which makes the agent cautious. If that is a fault in the log, blank it and train again."
        )
    if bottomless := [station.tank for station in found if not station.fills and station.range_m[0] == 0]:
        sentences.append(
            f"The agent may pump {', '.join(bottomless)} down to the floor. "
            "If the pumps need cover, raise the bottom of operating_range_m and train again."
        )
    return sentences
