"""`shadow`: a trial beside a PLC, on a log, or beside a simulated station."""

import math
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Unpack

from gateway.links.addresses import parse_url
from pumptwin.api.choices import Choices
from pumptwin.api.export import tags_for
from pumptwin.api.inputs import Columns, LogKeywords
from pumptwin.api.station_log import station_log
from pumptwin.report.live import LivePage
from pumptwin.shadow.candidates import Candidate, candidates_of
from pumptwin.shadow.folders import default_folder, describe, journal_in
from pumptwin.shadow.historian import Export
from pumptwin.shadow.journal import JOURNAL, Writer, create_journal, drop_side_files, sole_writer
from pumptwin.shadow.monitor import Monitor
from pumptwin.shadow.outcome import Outcome, read_journal
from pumptwin.shadow.polling import SHORTEST_POLL_S, Clock, Station, check_tags, poll
from pumptwin.shadow.simulated_station import simulated_plc, watch_simulation
from pumptwin.shadow.trial import Trial
from twin.clock import DAY_MS
from twin.durations import seconds
from twin.errors import InputError
from twin.estimation.meters import compare
from twin.files import PathLike, atomic_folder, refuse_existing
from twin.logs import LogOptions
from twin.model.plant import Plant, PlantLike, load_plant
from twin.simulation import Progress

DEFAULT_DURATION = "7d"
DEFAULT_POLL_S, LONGEST_POLL_S = 1.0, 900.0
MAX_CELLS_A_DAY = 10_000_000  # steps x tanks, pumps and valves
SHOWN_FOR_S = 45.0  # a simulated trial is slowed to this, so that there is time to look at the page


def _check_size(plant: Plant) -> None:
    if not plant.actuators:
        raise InputError(f"{plant.name} has no pump or valve, so there is nothing to advise on.")
    if DAY_MS / plant.step_ms * (len(plant.tanks) + len(plant.actuators)) > MAX_CELLS_A_DAY:
        raise InputError(
            f"Shadow mode takes up to {MAX_CELLS_A_DAY:,} steps x tanks and pumps a day. Use a longer step_s."
        )


def _check_zones(plant: Plant) -> None:
    for name in (name for name, zone in plant.zones.items() if not zone.is_one_station()):
        raise InputError(
            f"shadow cannot judge {plant.name}. It infers each tank's demand from that tank's level and pumps, but "
            f"the pipes of {name} also carry water to or from {', '.join(plant.zones[name].tanks)}. "
            "Compare controllers with pumptwin run --model instead."
        )


def _timing(
    plant: Plant, duration: str | float | None, poll_every: str | float | None
) -> tuple[float, float]:
    duration_s = seconds(DEFAULT_DURATION if duration is None else duration)
    poll_s = min(plant.step_s, DEFAULT_POLL_S) if poll_every is None else seconds(poll_every)
    if not duration_s:
        raise InputError("The trial has no length. Give a longer --duration.")
    if not SHORTEST_POLL_S <= poll_s <= LONGEST_POLL_S:
        raise InputError(f"--poll must lie between {SHORTEST_POLL_S:g} s and {LONGEST_POLL_S:g} s.")
    return duration_s, poll_s


def _on_log(
    export: Export,
    candidates: list[Candidate],
    seed: int,
    out: Path | None,
    overwrite: bool,
    progress: Progress,
) -> Outcome:
    """A log can be read again, so its trial appears whole or not at all."""
    described = describe(candidates, seed, "log", export.log.file) | {
        "log": export.log.columns,
        "remarks": export.log.remarks,
        "means": any(pump.means for pump in export.log.pumps.values()),
        "metered": [asdict(total) for total in compare(export.plant, export.log, export.period_s)],
    }
    with ExitStack() as stack:
        if out and (out / JOURNAL).exists():
            stack.enter_context(sole_writer(out))
        if out:
            folder = stack.enter_context(atomic_folder(out, overwrite))
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pumptwin-")))
        create_journal(folder / JOURNAL, export.plant, described)
        with Writer(folder / JOURNAL, durable=False) as journal, Trial(journal, candidates) as trial:
            for samples, share in export.batches():
                trial.take(samples)
                progress(share)
            trial.conclude()
        outcome = replace(read_journal(folder), folder=out)
        if out:
            outcome.save(folder, overwrite=True)
            drop_side_files(folder / JOURNAL)
            drop_side_files(out / JOURNAL)
    return outcome


def shadow(
    plant: PlantLike,
    controllers: Choices | None = None,
    *,
    plc: str | None = None,
    log: PathLike | None = None,
    simulate: bool = False,
    duration: str | float | None = None,
    poll_every: str | float | None = None,
    tags: PathLike | None = None,
    column: Columns = None,
    level_unit: str = "m",
    seed: int = 0,
    guard: bool = True,
    out: PathLike | None = None,
    overwrite: bool = False,
    page: LivePage | None = None,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
    announce: Callable[[str], None] | None = None,
    **log_options: Unpack[LogKeywords],
) -> Outcome:
    """Judge candidates beside a station, without writing to it.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        controllers: The candidates, given as for `run`.
        plc, log, simulate: The station, as a PLC's URL, a historian's log, or a simulated one.
        duration: How long a live or simulated trial lasts.
        poll_every: The time between polls of the PLC.
        tags: The tag map of the PLC or of the log's columns, and of a Structured Text candidate.
        column, level_unit: For a log, as for `calibrate`.
        seed: For generated flows, sensor noise and controllers that draw at random.
        guard: False runs learned and user-written controllers without the guard.
        out: The folder for the journal and the results. The same call resumes a live trial there.
        overwrite: Replace an earlier result.
        page: A LivePage to keep up to date.
        stop: Setting it ends a trial early, with its verdict so far.
        progress: Called with the share that is done.
        announce: Hears of each alarm.
        log_options: How to read the log, and which part: the fields of LogOptions.

    Returns:
        The verdict, and the results of the real controller and each candidate.

    Raises:
        InputError: The plant, the log, an option or a controller cannot be used.
        ProgramError: A program or its tag map is wrong.
        RunError: The trial could not go on.
    """
    plant, options, folder = load_plant(plant), LogOptions(**log_options), Path(out) if out else None
    progress, announce = progress or (lambda _: None), announce or (lambda _: None)
    stop = stop or threading.Event()
    if (plc is not None) + (log is not None) + simulate != 1:
        raise InputError("Give one of --plc URL, --log LOG and --simulate.")
    if poll_every is not None and plc is None:
        raise InputError("--poll is for a PLC. Add --plc.")
    _check_size(plant)
    _check_zones(plant)
    if log is not None:
        if page:
            raise InputError(
                "A log is read at once, so there is nothing live to show. Use --out for its report."
            )
        if folder:
            refuse_existing(folder, overwrite)
        candidates = candidates_of(plant, controllers, tags, guard)
        # The inflow is always inferred, so a flow is read only for a candidate that has a meter on it.
        unmetered = plant.flows.keys() - {meter.of for meter in plant.meters.values()}
        read = station_log(
            plant, log, column, tags, level_unit, options, [f"{name}.flow" for name in unmetered]
        )
        export = Export(plant, read, options.max_gap, math.inf if duration is None else seconds(duration))
        return _on_log(export, candidates, seed, folder, overwrite, progress)
    if column or options != LogOptions():
        raise InputError("--column, --unit, --timezone, --from and the like describe a log. Add --log.")
    duration_s, poll_s = _timing(plant, duration, poll_every)
    name = "a simulated station" if plc is None else str(parse_url(plc))
    if tag_map := tags_for(plant, tags) if tags and plc else None:
        check_tags(plant, tag_map)
    candidates = candidates_of(plant, controllers, tags, guard)
    described = describe(candidates, seed, "simulation" if plc is None else "plc", name)
    folder = folder or default_folder(plant, described, duration_s)
    with ExitStack() as stack:
        station = stack.enter_context(Station(plant, plc, tag_map)) if plc else None
        journal = stack.enter_context(journal_in(folder, plant, described, overwrite))
        announce(f"{'Resuming' if journal.trial['polls'] else 'Journal'}: {journal.path}")
        trial = stack.enter_context(Trial(journal, candidates))
        url = name if plc else stack.enter_context(simulated_plc(plant))
        monitor = Monitor(trial, url, page, announce, poll_s)
        if trial.last_ms and name != journal.trial["source"]["name"]:
            monitor.note(trial.last_ms, f"The trial went on at another address, {name}.")
        if monitor.watched_s >= duration_s:
            announce("This trial has already run its length. A longer --duration extends it.")
        elif station:
            poll(station, monitor, duration_s, poll_s, stop, progress, Clock())
        else:
            watch_simulation(url, monitor, duration_s, SHOWN_FOR_S if page else None, stop, progress)
        monitor.commit()
        journal.update(watched_s=round(monitor.watched_s, 3))
        trial.conclude()
        outcome = read_journal(folder)
        outcome.save(folder, overwrite=True)
        if page:
            monitor.show()
            page.end("stopped" if stop.is_set() else "finished", outcome.summary["findings"])
    return outcome
