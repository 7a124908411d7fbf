"""A station to try shadow mode on: a twin under storms, run by the soft-PLC.

The trial reads that PLC over a connection of its own, and learns nothing else from the twin but the time.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.linked_plc import LinkedPlc
from gateway.links.registry import connect
from gateway.soft_plc_process import soft_plc_process
from pumptwin.api.export import default_tags
from pumptwin.api.hil import program_file
from pumptwin.api.inputs import conditions_for
from pumptwin.shadow.monitor import Monitor
from pumptwin.shadow.polling import Station
from twin.loop import Loop
from twin.model.plant import Plant
from twin.simulation import Progress, Twin

_STEPS_BETWEEN_REPORTS = 200


@contextmanager
def simulated_plc(plant: Plant) -> Iterator[str]:
    """The URL of a soft-PLC that runs the plant's start and stop levels."""
    with program_file(plant, None) as path, soft_plc_process(path) as url:
        yield url


def watch_simulation(
    url: str,
    monitor: Monitor,
    duration_s: float,
    real_s: float | None,
    stop: threading.Event,
    progress: Progress,
) -> None:
    """It takes at least `real_s`. On a restart the weather repeats, and the trial goes on where it stopped."""
    plant, tags = monitor.trial.plant, default_tags(monitor.trial.plant)
    conditions = conditions_for(
        plant, duration=duration_s, storms=True, seed=monitor.trial.journal.trial["seed"]
    )
    with connect(url, tags) as link, Station(plant, url, tags) as station:
        plc = LinkedPlc(plant, link, speed=real_s and duration_s / real_s)
        for observation in Loop(Twin(plant, conditions), plc):
            done_s = (observation.time_ms + plant.step_ms - conditions.start_ms) / 1000
            monitor.watched_s = max(monitor.watched_s, done_s)
            monitor.add(station.read(), observation.time_ms)
            if plc.steps % _STEPS_BETWEEN_REPORTS == 0 or done_s >= duration_s:
                progress(min(done_s / duration_s, 1))
            if stop.is_set():
                break
