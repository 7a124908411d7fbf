"""Records numbered samples in a trial as fast as it can, and prints each number once it is committed."""

import os
import sys
from pathlib import Path

from pumptwin.shadow.samples import blank_samples
from tests.pumptwin.shadow.stations import STORM, trial_in
from twin.errors import RunError

START_MS, EVERY_MS = 1_700_000_000_000, 900_000


def level_m(number):
    return 1 + number % 100 / 50


def record(folder, report):
    with trial_in(folder) as trial:
        while True:
            number, sample = trial.journal.trial["polls"], blank_samples(STORM, 1)
            sample["time_ms"], sample["level_m"], sample["setting"] = (
                START_MS + number * EVERY_MS,
                level_m(number),
                number % 2,
            )
            trial.take(sample)
            report(number)
            trial.refresh()


if __name__ == "__main__":
    try:
        record(Path(sys.argv[1]), lambda number: os.write(1, b"%d\n" % number))
    except RunError as error:
        sys.exit(str(error))
