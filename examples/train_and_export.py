"""Train on the first months of a log, test on the rest, and export the policy as a PLC program."""

import sys
from pathlib import Path

import pumptwin

LOG, SPLIT = Path(__file__).with_name("inflow.csv"), "2024-05-01"
out = Path(sys.argv[1] if len(sys.argv) > 1 else "pumptwin-example")

policy = pumptwin.train("storm-station", log=LOG, end=SPLIT)
pumptwin.export(policy, out=out / "plc")
controllers = {"plc": "plc", "agent": policy, "exported": out / "plc" / "program.st"}
summary = pumptwin.replay("storm-station", LOG, controllers, start=SPLIT, trace=True)
summary.save(out / "test")

for result in summary.results:
    print(f"{result.controller}: cost {result.cost:,.0f}, overflow {result.overflow_m3:,.0f} m3")
