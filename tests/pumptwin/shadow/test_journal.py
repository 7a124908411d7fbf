import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import pumptwin
from pumptwin.api.shadow import shadow
from pumptwin.shadow.folders import default_folder, describe, journal_in
from pumptwin.shadow.outcome import read_journal, report_journal
from tests.pumptwin.shadow import recording_child as child
from tests.pumptwin.shadow.stations import HIGH_WELL, STORM, Replayed, history, trial_in, watch
from twin.errors import InputError, RunError

KILLS = int(os.environ.get("PUMPTWIN_KILLS", "2"))


def start_child(folder, **options):
    command = [sys.executable, "-m", child.__name__, folder]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True, **options
    )


def recorded(folder):
    """How many samples there are, once it is sure that each is there exactly once."""
    with closing(sqlite3.connect(folder / "journal.sqlite")) as journal:
        assert journal.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        rows = journal.execute("SELECT time_ms, level_m_0 FROM samples").fetchall()
        (counted,) = journal.execute("SELECT value FROM trial WHERE key = 'samples'").fetchone()
    assert rows == [
        (child.START_MS + number * child.EVERY_MS, child.level_m(number)) for number in range(int(counted))
    ]
    return len(rows)


def test_kills_lose_no_committed_sample_and_count_none_twice(tmp_path):
    draws, count = random.Random(0), 0
    for _ in range(KILLS):
        with start_child(tmp_path) as process:
            first = process.stdout.readline()
            time.sleep(draws.uniform(0, 0.1))
            process.kill()
            committed = [int(line) for line in (first, *process.stdout)]
        assert committed[0] == count
        count = recorded(tmp_path)
        assert count - (committed[-1] + 1) in (0, 1)  # it may have died between a commit and its report
    with trial_in(tmp_path) as trial:
        trial.conclude()
    assert read_journal(tmp_path).summary["duration_s"] == (count - 1) * child.EVERY_MS / 1000


def test_a_full_disk_gives_one_message_and_a_journal_that_resumes(tmp_path):
    resource = pytest.importorskip("resource")
    watch(tmp_path / "warm", Replayed(history()), hours=1)  # so that the child has no compiled code to store

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    with start_child(tmp_path / "out", stderr=subprocess.PIPE, preexec_fn=limit) as process:
        committed, message = process.communicate(timeout=120)
    assert message.startswith("Cannot write the journal")
    assert "disk is full" in message
    assert recorded(tmp_path / "out") == len(committed.split()) > 10
    with trial_in(tmp_path / "out") as trial:
        trial.conclude()
    assert read_journal(tmp_path / "out").verdict["data"]["samples"] == len(committed.split())


def test_a_database_with_no_room_left_is_a_run_error(tmp_path, monkeypatch):
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        (connection := connect(*arguments, **options)).execute("PRAGMA max_page_count = 14")
        return connection

    with monkeypatch.context() as patch, pytest.raises(RunError, match="database or disk is full"):
        patch.setattr(sqlite3, "connect", cramped)
        child.record(tmp_path, lambda _: None)
    assert recorded(tmp_path) > 0


def test_a_report_can_be_made_while_the_trial_runs(tmp_path):
    def report(number):
        if number == 1:
            report_journal(tmp_path / "out/journal.sqlite", tmp_path / "so-far.html")
        if number == 200:
            raise KeyboardInterrupt(read_journal(tmp_path / "out"))

    with pytest.raises(KeyboardInterrupt) as stopped:
        child.record(tmp_path / "out", report)
    (so_far,) = stopped.value.args
    assert so_far.verdict["data"]["samples"] == 201
    assert 86_400 < so_far.summary["duration_s"] <= 200 * 900
    assert "a verdict needs 3 days" in (tmp_path / "so-far.html").read_text(encoding="utf-8")


def test_another_plant_or_candidate_is_refused_and_the_trial_is_kept(tmp_path):
    watch(tmp_path, Replayed(history()), hours=1)
    before = read_journal(tmp_path).to_dict()
    others = {
        "another plant file": {"plant": STORM.changed(tariff={"price_per_kwh": 0.2})},
        "other candidates": {"controllers": pumptwin.LevelSwitches({"p1": (6.0, 4.0)})},
    }
    for message, other in others.items():
        with pytest.raises(InputError, match=message), trial_in(tmp_path, **other):
            pass
    with pytest.raises(InputError, match="already exists"):
        shadow(STORM, HIGH_WELL, log="log.csv", out=tmp_path)
    assert read_journal(tmp_path).to_dict() == before


def test_a_candidate_whose_file_was_edited_is_another_candidate(tmp_path):
    source, name = tmp_path / "mine.py", f"{tmp_path / 'mine.py'}:Mine"
    source.write_text("class Mine:\n    def decide(self, observation):\n        return 1\n")
    for _ in range(2):
        with trial_in(tmp_path / "out", name) as trial:
            trial.journal.update(polls=1)
    source.write_text(source.read_text().replace("1", "0.0"))
    with pytest.raises(InputError, match="other versions"), trial_in(tmp_path / "out", name):
        pass


def test_force_replaces_another_trial_but_never_the_same_one(tmp_path):
    same, other = describe([], 0, "plc", "test"), describe([], 1, "plc", "test")
    with journal_in(tmp_path, STORM, same, False) as journal:
        journal.update(watched_s=60, polls=60)
    for described, watched_s in ((same, 60), (other, 0)):
        with journal_in(tmp_path, STORM, described, True) as journal:
            assert journal.trial["watched_s"] == watched_s


def test_without_a_folder_a_trial_is_resumed_until_it_is_over(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path)
    described = describe([], 0, "plc", "test")
    with journal_in(folder := default_folder(STORM, described, 100), STORM, described, False) as journal:
        journal.update(watched_s=60, polls=60)
    assert default_folder(STORM, described, 100) == folder != default_folder(STORM, described, 60)


def test_two_processes_cannot_record_one_trial(tmp_path):
    with trial_in(tmp_path), pytest.raises(InputError, match="already running"), trial_in(tmp_path):
        pass


@pytest.mark.parametrize("content", [b"", b"no database at all" * 100])
def test_a_file_that_is_no_journal_is_refused(tmp_path, content):
    (tmp_path / "journal.sqlite").write_bytes(content)
    with pytest.raises(InputError, match="not the journal of a trial"):
        read_journal(tmp_path)
