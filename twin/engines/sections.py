"""The sections of an .inp file, which SWMM and EPANET write alike. An edit keeps every line's number."""

import re
from collections.abc import Callable, Iterator

_HEADING = re.compile(r"^[ \t]*\[([A-Za-z_]+)[^\n]*", re.MULTILINE)
_WORD = re.compile(r'"[^"\n]*"?|[^\s"]\S*')
Edit = Callable[[list[str]], list[str] | None]


def headings(text: str) -> set[str]:
    return {name.upper() for name in _HEADING.findall(text)}


def _bodies(text: str, section: str) -> Iterator[tuple[int, int]]:
    """The engines know a section by its first letters."""
    found = list(_HEADING.finditer(text))
    for heading, end in zip(found, [*(each.start() for each in found[1:]), len(text)], strict=False):
        if heading[1].upper().startswith(section):
            yield heading.end(), end


def _words(line: str) -> list[str]:
    return _WORD.findall(line.partition(";")[0])


def lines(text: str, section: str) -> Iterator[list[str]]:
    """The words of each line, with any quotes."""
    for start, end in _bodies(text, section):
        yield from filter(None, map(_words, text[start:end].split("\n")))


def edited(text: str, section: str, edit: Edit, holding: str = "") -> str:
    """`edit` gets the words of each line that holds `holding`. It gives new words, or None to keep the line."""

    def replace(line: str) -> str:
        new = edit(words) if holding in line.upper() and (words := _words(line)) else None
        return line if new is None else " ".join(new)

    for start, end in reversed(list(_bodies(text, section))):
        if holding in (body := text[start:end]).upper():
            text = text[:start] + "\n".join(map(replace, body.split("\n"))) + text[end:]
    return text


def inserted(text: str, section: str, added: str) -> str:
    """With `added` before that section's first heading."""
    start = text.rfind("\n", 0, next(_bodies(text, section))[0]) + 1
    return text[:start] + added + text[start:]
