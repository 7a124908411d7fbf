"""Where a trial lives, and whether what lies there is the same trial."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs

from pumptwin.shadow.candidates import Candidate
from pumptwin.shadow.journal import JOURNAL, Writer, create_journal, open_journal, sole_writer
from twin.errors import InputError
from twin.model.plant import Plant

_RESULTS = ("summary.json", "trace.parquet", "report.html")


def describe(candidates: list[Candidate], seed: int, kind: str, name: str) -> dict[str, Any]:
    return {
        "seed": seed,
        "source": {"kind": kind, "name": name},
        "candidates": [
            {"name": each.name, "fingerprint": each.fingerprint, "trained": each.trained_m3s is not None}
            for each in candidates
        ],
    }


def _has_begun(path: Path) -> bool:
    """A journal that a wrong address or tag map left behind holds nothing to keep."""
    if not path.exists():
        return False
    with open_journal(path) as journal:
        return journal.trial["polls"] > 0 and not journal.trial.get("never_answered")


def _difference(path: Path, plant: Plant, described: dict[str, Any]) -> str:
    with open_journal(path) as journal:
        old = journal.trial
    differences = {
        "another plant file": journal.plant != plant,
        f"other candidates ({', '.join(each['name'] for each in old['candidates'])}), or other versions of them": (
            [each["fingerprint"] for each in old["candidates"]]
            != [each["fingerprint"] for each in described["candidates"]]
        ),
        f"the seed {old['seed']}": old["seed"] != described["seed"],
        f"readings from {old['source']['name']}": old["source"]["kind"] != described["source"]["kind"],
    }
    return next((what for what, differs in differences.items() if differs), "")


def default_folder(plant: Plant, described: dict[str, Any], duration_s: float) -> Path:
    """In the user's data folder: this command's unfinished trial, or else a new one."""
    digest = hashlib.sha256(json.dumps([plant.to_toml(), described]).encode()).hexdigest()[:12]
    for number in count(1):
        folder = platformdirs.user_data_path("pumptwin") / "trials" / f"{digest}-{number}"
        if not _has_begun(folder / JOURNAL):
            break
        with open_journal(folder) as journal:
            if journal.trial["watched_s"] < duration_s:
                break
    return folder


@contextmanager
def journal_in(folder: Path, plant: Plant, described: dict[str, Any], overwrite: bool) -> Iterator[Writer]:
    """The same trial is resumed even with `overwrite`, so that no restart can wipe it."""
    path = folder / JOURNAL
    taken = folder.is_dir() and any(not each.name.startswith(".") for each in folder.iterdir())
    if taken and not path.exists() and not overwrite:
        raise InputError(f"{folder} already exists. Choose another name, or pass --force to replace it.")
    with sole_writer(folder):
        begun = _has_begun(path)
        difference = _difference(path, plant, described) if begun else ""
        if difference and not overwrite:
            raise InputError(
                f"{folder} holds a trial with {difference}. Choose another --out, or pass --force to replace it."
            )
        if difference or not begun:
            create_journal(path, plant, described)
            for name in _RESULTS:
                (folder / name).unlink(missing_ok=True)
        with Writer(path) as journal:
            journal.update(candidates=described["candidates"])
            yield journal
