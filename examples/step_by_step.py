"""Step the twin yourself, and try two futures from one snapshot."""

import pumptwin

plant = pumptwin.load_plant("storm-station")
twin = pumptwin.Twin(plant, pumptwin.conditions_for(plant, duration="1d", storms=True))

while (observation := twin.observe()) and observation.time.hour < 16:
    twin.apply({"p1": float(observation.level_m("well") > 3)})
before_the_peak = twin.snapshot()

for setting in (0, 1):
    twin.restore(before_the_peak)
    while (observation := twin.observe()) and observation.time.hour < 19:
        twin.apply({"p1": setting})
    result = twin.result()
    print(
        f"p1 at {setting} through the peak: cost {result.cost:.0f}, level {result.tanks['well'].final_level_m:.2f} m"
    )
