"""The systems for which a program may be written, and how its text shows which one."""

import re
from typing import Literal, get_args

from plc_programs.errors import ProgramError

Dialect = Literal["openplc-v3", "openplc-v4", "codesys", "twincat"]
DIALECTS: tuple[Dialect, ...] = get_args(Dialect)
# TwinCAT is built on Codesys.
CODESYS_FAMILY = ("codesys", "twincat")

_STATED = re.compile(r"(?:\(\*|//)[ \t]*dialect[ \t]*:[ \t]*([\w-]+)[ \t]*(?:\*\)|$)", re.I | re.M)
_SIGNS: dict[Dialect, re.Pattern[str]] = {
    "openplc-v3": re.compile(r"^\(\*DBG:", re.M),
    "codesys": re.compile(r"\{\s*attribute\s+'|^[ \t]*PROGRAM\s+PLC_PRG\b|\bGVL\w*\.[a-z_]", re.I | re.M),
}


def dialect_named(name: str, file: str) -> Dialect:
    for dialect in DIALECTS:
        if dialect == name.lower():
            return dialect
    raise ProgramError(f"{file}: unknown dialect {name:.40}. Choose from: {', '.join(DIALECTS)}.")


def dialect_of(text: str, file: str, editor: Dialect | None) -> Dialect | None:
    """What a comment states, else the editor that saved the file, else what only one system writes."""
    if stated := _STATED.search(text):
        return dialect_named(stated[1], file)
    return editor or next((dialect for dialect, sign in _SIGNS.items() if sign.search(text)), None)
