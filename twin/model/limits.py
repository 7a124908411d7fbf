"""The levels that bound each tank: its hard limits, and the operating range inside them."""

from twin.model.plant import Plant

Levels = tuple[float, float]  # low, high


def hard_limits_m(plant: Plant) -> dict[str, Levels]:
    """From the highest of reserve, low float and dry-run cut-outs, to the lowest of top, high float and spill weirs."""
    lows = {name: [tank.reserve_m, tank.low_float_m] for name, tank in plant.tanks.items()}
    highs = {name: [top_m, plant.tanks[name].high_float_m] for name, top_m in plant.spill_levels_m.items()}
    for pump in plant.pumps.values():
        if pump.source:
            lows[pump.source].append(pump.dry_run_m)
    limits = {}
    for name in plant.tanks:
        high_m = min(level_m for level_m in highs[name] if level_m is not None)
        limits[name] = min(max(level_m or 0.0 for level_m in lows[name]), high_m), high_m
    return limits


def switch_levels_m(plant: Plant) -> dict[str, list[float]]:
    """By tank, the start and stop levels of its pumps and valves. Those of storm outlets are no usual levels."""
    switches_m: dict[str, list[float]] = {name: [] for name in plant.tanks}
    storm_outlets = plant.storm_outlets
    for name, part in plant.actuators.items():
        usual = not (part.throttles or name in storm_outlets)
        if part.start_level_m is not None and part.stop_level_m is not None and usual:
            switches_m[part.tank] += [part.start_level_m, part.stop_level_m]
    return switches_m


def operating_ranges_m(plant: Plant) -> dict[str, Levels]:
    """Where agents may keep each level: as granted, else as its switch levels do. Never past a hard limit."""
    switches_m, storm_outlets, ranges = switch_levels_m(plant), plant.storm_outlets, {}
    for name, part in plant.actuators.items():
        if part.throttles and name not in storm_outlets and switches_m[part.tank]:
            switches_m[part.tank].append(0.0)  # it goes on draining the tank once the others have stopped
    for name, (low_m, high_m) in hard_limits_m(plant).items():
        levels_m = plant.tanks[name].operating_range_m or switches_m[name] or (low_m, high_m)
        ranges[name] = min(max(min(levels_m), low_m), high_m), max(min(max(levels_m), high_m), low_m)
    return ranges
