"""How closely `calibrate` recovers stations that SWMM simulated, from levels with 1 cm of noise."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import pumptwin
from benchmarks.figures import Figure
from benchmarks.scaling import tenfold
from benchmarks.swmm_models import imported, tree
from pumptwin.api.calibrate import calibrate
from tests.twin.estimation.swmm_station import Station, daily_errors, scada_log

STATIONS = {
    "12 m2 well": Station(area_m2=12, storm_m3s=0.05, seed=1),
    "40 m2 well": Station(),
    "1,500 m2 well": Station(1500, 8, (0.62, 0.55), ((3, 1), (3.5, 1.5)), 0.35, 0.8, days=14, seed=2),
}
STEPS_S = (10, 60, 300)


def _ten_times_the_tanks() -> Figure:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        plants = {n: pumptwin.load_plant(imported(folder, tree(5 * n, 1, 10))[1]) for n in (1, 10)}
        for n, plant in plants.items():
            trace = pumptwin.run(plant, duration="4d", trace="10s").trace().gather_every(6)
            trace.select("time", pl.col(r"^.*\.(level_m|applied)$")).write_csv(folder / f"{n}.csv")
        return tenfold("tanks calibrated, from 5", lambda n: calibrate(plants[n], folder / f"{n}.csv"))


def measure() -> list[Figure]:
    figures = [_ten_times_the_tanks()]
    for name, station in STATIONS.items():
        capacities, levels, inflows = [], [], []
        with tempfile.TemporaryDirectory() as folder:
            truth, path = station.simulate(Path(folder)), Path(folder, "log.csv")
            for step_s in STEPS_S:
                scada_log(truth, step_s).write_csv(path)
                found = calibrate(station.plant(), path)
                pumps = found.plant.pumps.values()
                capacities.append(100 * (np.divide([pump.flow_m3s for pump in pumps], station.flows) - 1))
                in_use = [(pump.start_level_m, pump.stop_level_m) for pump in pumps]
                levels.append(100 * np.subtract(in_use, station.levels))
                inflows.append(100 * daily_errors(found.flows["sewer"], truth["time"], truth["inflow"]))
        for what, errors, unit, limit in (
            ("capacity", capacities, "%", 3),
            ("switch level", levels, "cm", 5),
            ("daily inflow", inflows, "%", 3),
        ):
            worst = [float(np.abs(each).max()) for each in errors]
            detail = ", ".join(f"{error:.1f} at {step} s" for error, step in zip(worst, STEPS_S, strict=True))
            figures.append(
                Figure(f"Calibration, {name}: worst {what} error", max(worst), unit, detail, at_most=limit)
            )
    return figures
