"""The systems for which a program may be written, and how its text shows which one."""

import re
from typing import Literal, get_args

from plc_programs.errors import ProgramError

Dialect = Literal["openplc-v3", "openplc-v4", "codesys", "twincat"]
DIALECTS: tuple[Dialect, ...] = get_args(Dialect)
# TwinCAT is built on Codesys.
CODESYS_FAMILY = ("codesys", "twincat")

_STATED = re.compile(r"(?:\(\*|//)[ \t]*dialect[ \t]*:[ \t]*([\w-]+)[ \t]*(?:\*\)|$)", re.I | re.M)
_DEBUGGER_LINE = re.compile(r"^\(\*DBG:", re.M)
_CODESYS_ONLY = re.compile(r"\{\s*attribute\s+'|\bPROGRAM\s+PLC_PRG\b|\bGVL\w*\.[a-z_]", re.I)
_COMMENT = re.compile(r"\(\*.*?(?:\*\)|\Z)|//[^\n]*|('[^'\n]*')", re.DOTALL)


def without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: "''" if found[1] else " ", text)


def dialect_named(name: str, file: str) -> Dialect:
    for dialect in DIALECTS:
        if dialect == name.lower():
            return dialect
    raise ProgramError(f"{file}: unknown dialect {name:.40}. Choose from: {', '.join(DIALECTS)}.")


def dialect_of(text: str, file: str, editor: Dialect | None) -> Dialect | None:
    """What a comment states, else the editor that saved the file, else what only one system writes."""
    if stated := _STATED.search(text):
        return dialect_named(stated[1], file)
    if editor:
        return editor
    if _DEBUGGER_LINE.search(text):
        return "openplc-v3"
    # Codesys takes no CONFIGURATION, so a program that has one was moved to another system.
    code = without_comments(text)
    return "codesys" if "END_CONFIGURATION" not in code.upper() and _CODESYS_ONLY.search(code) else None
