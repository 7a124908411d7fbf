"""A plant's operating rules as the plain tables from which a PLC program is rendered."""

from typing import Any

import numpy as np

from controllers.guard import rule_limits, turnover
from controllers.guard.ratings import RATING
from controllers.guard.selection import HALVINGS
from controllers.stations import Station
from twin.model.plant import Plant
from twin.model.rules import WET_WEATHER_S
from twin.observation import Observation

# The block uses these names for other things.
_RENAMED = {"low_m": "rated_low_m", "high_m": "rated_high_m", "change_m3s": "max_change_m3s"}
_RENAMED |= {f"p{term}": f"kw{term}" for term in range(5)}


def rule_tables(plant: Plant, found: list[Station]) -> dict[str, Any]:
    """What rules.st.jinja reads. A station without rules has zeros."""
    rules, rated = rule_limits.rule_tables(plant, found)
    pumps = np.zeros(sum(len(station.drives) for station in found), RATING)
    pumps["drive"] = [drive for station in found for drive in station.drives]
    counts = [len(station.drives) for station in found]
    pumps[np.repeat(rules["count"] > 0, counts)] = rated
    # A station's ranks take the places of its pumps, which the block numbers by tank.
    places = np.repeat([2 * station.tank_index + station.fills for station in found], counts)
    pumps = pumps[np.argsort(places, kind="stable")]
    by_rank = {name: pumps[name] for name in RATING.names or () if name != "drive"}
    by_rank["staggers"] = Observation(plant).drives["stagger_ms"][pumps["drive"]] > 0
    by_station = {name: rules[name] for name in rule_limits.RULE_LIMITS if name not in ("first", "count")}
    names = list(plant.actuators)
    return {
        "stated": {rule for own in plant.rules.values() for rule in own.stated},
        "ranked": [names[drive] for drive in pumps["drive"]],
        "by_rank": {_RENAMED.get(name, name): values for name, values in by_rank.items()},
        "by_station": {"has_rules": rules["count"] > 0}
        | {_RENAMED.get(n, n): v for n, v in by_station.items()},
        "halvings": HALVINGS,
        "constants": {
            "WET_WEATHER_S": WET_WEATHER_S,
            "START_SHARE": rule_limits.START_SHARE,
            **{name: getattr(turnover, name) for name in ("WET_SHARE", "PERSISTENCE_S", "FLOW_SHARE")},
        },
    }
