"""A station to try shadow mode on: a twin under storms, run by the soft-PLC.

The trial reads that PLC over a connection of its own, and learns nothing else from the twin but the time.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.linked_plc import LinkedPlc
from gateway.links.link import connect
from gateway.soft_plc_process import soft_plc_process
from pumptwin.api.export import default_tags
from pumptwin.api.hil import program_file
from pumptwin.api.inputs import conditions_for
from pumptwin.shadow.monitor import Watch
from pumptwin.shadow.polling import Station
from twin.model.plant import Plant
from twin.observation import Observation
from twin.simulation import Progress, Twin

_STEPS_BETWEEN_CHECKS = 200


@contextmanager
def simulated_plc(plant: Plant) -> Iterator[str]:
    """The URL of a soft-PLC that runs the plant's start and stop levels."""
    with program_file(plant, None) as path, soft_plc_process(path) as url:
        yield url


def watch_simulation(
    url: str, watch: Watch, duration_s: float, real_s: float | None, stop: threading.Event, progress: Progress
) -> None:
    """It takes at least `real_s`. On a restart the weather repeats, and the trial goes on where it stopped."""
    plant, tags = watch.trial.plant, default_tags(watch.trial.plant)
    conditions = conditions_for(
        plant, duration=duration_s, storms=True, seed=watch.trial.journal.trial["seed"]
    )

    def read(_: LinkedPlc, observation: Observation) -> None:
        watch.watched_s = max(
            watch.watched_s, (observation.time_ms + plant.step_ms - conditions.start_ms) / 1000
        )
        watch.add(station.read(), observation.time_ms)

    with connect(url, tags) as link, Station(plant, url, tags) as station:
        twin = Twin(
            plant, conditions, LinkedPlc(plant, link, speed=real_s and duration_s / real_s, watch=read)
        )
        while twin.time_ms < conditions.end_ms and not stop.is_set():
            twin.run(progress, until_ms=twin.time_ms + _STEPS_BETWEEN_CHECKS * plant.step_ms)
