"""The edits that make a copy of a SWMM model ready to run in a scratch folder."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from twin.engines.sections import edited, inserted, lines
from twin.errors import InputError

STAND_IN = "pumptwin~"  # begins the names of what is added to a model
# The section, the place of the word that announces a file, that word, and the place of the file's name.
_READ_FILES = (
    ("RAINGAGE", 4, "FILE", 5),
    ("TIMESERIES", 1, "FILE", 2),
    ("TEMPERATURE", 0, "FILE", 1),
    ("FILE", 0, "USE", 2),
)
_LID_REPORT = 8


def _file(model: Path, word: str) -> Path:
    """A model that has moved between machines often keeps its old paths, with the files beside it."""
    folder, written = model.absolute().parent, word.strip('"').replace("\\", "/")
    beside = folder / Path(written).name
    return beside if beside.is_file() and not (folder / written).is_file() else folder / written


def _located(model: Path, at: int, key: str, name_at: int, words: list[str]) -> list[str] | None:
    if len(words) <= name_at or words[at].upper() != key:
        return None
    return [*words[:name_at], f'"{_file(model, words[name_at])}"', *words[name_at + 1 :]]


def missing_files(text: str, model: Path) -> Iterator[str]:
    """A sentence for each. SWMM may not need the file, but does not always name one that it does."""
    for section, at, key, name_at in _READ_FILES:
        for words in lines(text, section):
            if (
                words[name_at:]
                and words[at].upper() == key
                and not (file := _file(model, words[name_at])).is_file()
            ):
                yield f"There is no file {file}. Put it beside the model, or mend the path."


def check_routed(text: str, model: Path) -> None:
    """While SWMM skips its routing, its flows stand still and nothing is counted."""
    options = {words[0].upper(): words[-1].upper() for words in lines(text, "OPTION")}
    if options.get("IGNORE_ROUTING") == "YES":
        raise InputError(f"{model} has IGNORE_ROUTING YES, so no water reaches its pumps. Set it to NO.")
    if any(lines(text, "EVENT")):
        raise InputError(f"{model} moves its water only during its [EVENTS]. Remove that section.")


def movable(text: str, model: Path) -> str:
    """It finds the files that it reads from anywhere, and writes none."""
    for section, at, key, name_at in _READ_FILES:
        text = edited(text, section, partial(_located, model, at, key, name_at), key)
    text = edited(text, "FILE", lambda words: [] if words[0].upper() == "SAVE" else None)
    text = edited(text, "OPTION", lambda words: [], "TEMPDIR")
    text = edited(text, "REPORT", lambda words: [])
    return edited(
        text,
        "LID_USAGE",
        lambda words: [*words[:_LID_REPORT], "*", *words[_LID_REPORT + 1 :]] if words[_LID_REPORT:] else None,
    )


def switch_depths(text: str) -> dict[str, tuple[float, float]]:
    """Each pump's start and stop depths in the model's units, by its name in capitals. 0 is none."""
    return {
        words[0].strip('"').upper(): (float((words[5:] or ["0"])[0]), float((words[6:] or ["0"])[0]))
        for words in lines(text, "PUMP")
    }


def stand_in(link: str) -> str:
    return f"{STAND_IN}{link}"


def without_controls(text: str, links: Collection[str]) -> str:
    """The links lose their start and stop depths, and each rule's action on one goes to a stand-in.

    That is a dry pump apart from the network. So the rules stay whole, and what they ask for can be read.
    """
    ours, stand_ins, acting = {name.upper() for name in links}, {}, False

    def redirect(words: list[str]) -> list[str] | None:
        nonlocal acting
        acting = words[0].upper() in ("THEN", "ELSE") or (acting and words[0].upper() == "AND")
        if not acting or len(words) < 6 or (name := words[2].strip('"').upper()) not in ours:
            return None
        stand_ins[name] = stand_in(name)
        value = {"OPEN": "ON", "CLOSED": "OFF"}.get(words[5].upper(), words[5])
        return [words[0], "PUMP", stand_ins[name], *words[3:5], value, *words[6:]]

    text = edited(text, "PUMP", lambda words: words[:5] if words[0].strip('"').upper() in ours else None)
    # A steady state is not left for a setting that comes from outside.
    text = edited(text, "OPTION", lambda words: [], "SKIP_STEADY_STATE")
    text = edited(text, "CONTROL", redirect)
    added = "".join(
        f"[JUNCTIONS]\n{STAND_IN}in{number} 0 1\n[OUTFALLS]\n{STAND_IN}out{number} 0 FREE\n"
        f"[PUMPS]\n{name} {STAND_IN}in{number} {STAND_IN}out{number} * OFF\n"
        for number, name in enumerate(stand_ins.values())
    )
    return inserted(text, "CONTROL", added) if added else text


def with_step(text: str, step_s: float) -> str:
    return f"{text}\n[OPTIONS]\nROUTING_STEP {step_s}\n"


def scaled(text: str, factor: float) -> str:
    """With its dry-weather flows, direct inflows and rain times that factor."""

    def scale(places: tuple[int, ...], defaults: list[str], words: list[str]) -> list[str] | None:
        if words[1].strip('"').upper() != "FLOW":
            return None
        words = words + defaults[len(words) :]
        return [repr(float(word) * factor) if at in places else word for at, word in enumerate(words)]

    text = edited(text, "DWF", partial(scale, (2,), []))
    text = edited(text, "INFLOW", partial(scale, (5, 6), ["", "", '""', "FLOW", "1", "1"]))
    monthly = [words[1:] for words in lines(text, "ADJUST") if words[0].upper().startswith("RAIN")]
    rain = " ".join(repr(float(month) * factor) for month in (monthly[-1] if monthly else ["1"] * 12))
    return f"{text}\n[ADJUSTMENTS]\nRAINFALL {rain}\n"
