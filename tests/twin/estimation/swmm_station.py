"""Logs of a two-pump wet well, made by SWMM, which shares no code with the twin."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from pyswmm import Links, Nodes, Simulation

from twin.estimation.evidence import integral_to
from twin.model.plant import Plant

START = datetime(2024, 5, 6)
SAMPLE_S = 10
MODEL = """
[OPTIONS]
FLOW_UNITS CMS
FLOW_ROUTING KINWAVE
START_DATE {start:%m/%d/%Y}
END_DATE {end:%m/%d/%Y}
END_TIME 00:00:00
ROUTING_STEP 2
REPORT_STEP 24:00:00
[STORAGE]
well 0 {height_m} 1.2 FUNCTIONAL 0 0 {area_m2} 0 0
[OUTFALLS]
o1 10 FREE
o2 10 FREE
[PUMPS]
p1 well o1 c1 OFF {levels[0][0]} {levels[0][1]}
p2 well o2 c2 OFF {levels[1][0]} {levels[1][1]}
[CURVES]
c1 PUMP2 100 {flows[0]}
c2 PUMP2 100 {flows[1]}
[INFLOWS]
well FLOW sewer FLOW 1 1
[TIMESERIES]
{series}
"""


@dataclass(frozen=True)
class Station:
    area_m2: float = 40
    height_m: float = 4
    flows: tuple = (0.052, 0.044)
    levels: tuple = ((1.8, 0.7), (2.3, 1.1))
    dry_weather_m3s: float = 0.018
    storm_m3s: float = 0.06
    days: int = 6
    seed: int = 0

    def inflow(self):
        """Every five minutes: two daily peaks, correlated wander, and a sharp storm every other day."""
        random = np.random.default_rng(self.seed)
        hours = np.arange(self.days * 288 + 1) / 12
        daily = 1 + 0.4 * np.sin((hours - 8) * np.pi / 12) + 0.25 * np.sin((hours - 5) * np.pi / 6)
        wander = np.convolve(random.normal(0, 0.04, len(hours)), 0.9 ** np.arange(60))[: len(hours)]
        flows = self.dry_weather_m3s * daily * np.exp(wander)
        for day in range(1, self.days, 2):
            since = np.maximum(hours - 24 * day - random.uniform(0, 14), 0) / 1.5
            flows += self.storm_m3s * since * np.exp(1 - since)
        return hours, flows

    def plant(self):
        """The station as its drawings have it: capacities a quarter too high, levels 20 cm off."""
        pumps = {
            name: {
                "from": "well",
                "outlet_m": 10,
                "flow_m3s": 1.25 * flow,
                "start_level_m": start - 0.2,
                "stop_level_m": stop + 0.2,
            }
            for name, flow, (start, stop) in zip(("p1", "p2"), self.flows, self.levels, strict=True)
        }
        well = {"area_m2": self.area_m2, "height_m": self.height_m, "initial_level_m": 1}
        inflows = {"sewer": {"to": "well", "flow_m3s": 0.01}}
        return Plant.model_validate(
            {"step_s": 5, "tanks": {"well": well}, "inflows": inflows, "pumps": pumps}
        )

    def simulate(self, folder):
        """The truth every ten seconds."""
        series = "\n".join(f"sewer {hour:.6f} {flow:.6f}" for hour, flow in zip(*self.inflow(), strict=True))
        path = folder / "station.inp"
        path.write_text(
            MODEL.format(start=START, end=START + timedelta(self.days), series=series, **vars(self))
        )
        rows = []
        with Simulation(str(path)) as simulation:
            well, first, second = Nodes(simulation)["well"], Links(simulation)["p1"], Links(simulation)["p2"]
            simulation.step_advance(SAMPLE_S)
            for _ in simulation:
                rows.append((well.depth, first.flow, second.flow, well.lateral_inflow, well.flooding))
        truth = pl.DataFrame(rows, schema=["level", "p1", "p2", "inflow", "spill"], orient="row")
        return truth.with_columns(time=START + pl.duration(seconds=SAMPLE_S * (1 + pl.int_range(pl.len()))))


def scada_log(truth, step_s, noise_m=0.01, seed=0):
    """What the station's own instruments record."""
    rows = truth.gather_every(step_s // SAMPLE_S)
    levels = rows["level"] + np.random.default_rng(seed).normal(0, noise_m, len(rows))
    states = {f"{pump} running": (rows[pump] > 0).cast(pl.Int8) for pump in ("p1", "p2")}
    return pl.DataFrame({"time": rows["time"], "Well level (m)": levels.round(3), **states})


def daily_errors(series, times, flows_m3s):
    """The relative error of a series in each day's volume, against true flows at regular times."""
    days = (
        pl.DataFrame({"time": times, "flow": flows_m3s})
        .group_by_dynamic("time", every="1d")
        .agg(pl.mean("flow"))
    )
    starts_ms = days["time"].dt.epoch("ms").to_numpy()
    volumes_m3, seconds = np.subtract(
        integral_to(series, starts_ms + 86_400_000), integral_to(series, starts_ms)
    )
    return volumes_m3 / seconds / days["flow"].to_numpy() - 1
