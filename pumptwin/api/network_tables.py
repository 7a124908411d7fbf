"""What an exported program does with other tanks' levels, as plain tables."""

from typing import Any

from controllers.guard.downstream import BAND, CROWDED, outlets
from controllers.network.rule import STICKING, most_still, rules_of
from controllers.policy import Policy
from controllers.stations import stations
from plc_programs.station import StationTables
from twin.model.plant import Plant


def network_tables(
    policy: Policy, plant: Plant, rows: StationTables
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What network.st.jinja reads as `net`, and the guard's columns by pump. Empty for stations on their own."""
    needs: dict[str, dict[str, None]] = {station.tank.name: {} for station in rows.stations}
    rules = [rule for rule in rules_of(policy, plant) if rule.feeder.station.tank in needs and not rule.idle]
    leading, names = outlets(plant, stations(plant), needs), list(plant.tanks)
    if leading is None and not rules:
        return {}, {}
    below = [] if leading is None else [names[tank] if tank >= 0 else "" for tank in leading["below"]]
    for part, tank in zip(plant.actuators.values(), below, strict=False):
        if tank:
            needs[part.tank][tank] = None
    for rule in rules:
        needs[rule.feeder.station.tank] |= dict.fromkeys(rule.gains)
    read = {name for own in needs.values() for name in own} or {rows.stations[0].tank.name}
    tanks = [tank for tank in rows.tanks if tank.name in read]
    number = {tank.name: place for place, tank in enumerate(tanks, 1)}
    network = {
        "tanks": tanks,
        "others": [tank for tank in tanks if tank.name not in needs],
        "needs": {tank: others for tank, own in needs.items() if (others := [n for n in own if n != tank])},
        "rules": [
            {
                "tank": rule.feeder.station.tank,
                "to": rule.feeder.to,
                "pumps": rule.feeder.names,
                "gates": rule.feeder.gates,
                "widest": rule.feeder.widest,
                "below": number[rule.feeder.to] if rule.feeder.to in rule.gains else 0,
                "base": rule.terms[0],
                "gains": [(number[tank], gain) for tank, gain in rule.gains.items()],
            }
            for rule in rules
        ],
        "sticking": STICKING,
        "most_still": most_still(plant),
        "crowded": CROWDED,
        "band": BAND,
    }
    if leading is None:
        return network, {}
    columns = {
        name: leading[name] for name in leading.dtype.names or () if name not in ("filling", "crowded")
    }
    return network, columns | {"below": [number.get(tank, 0) for tank in below]}
