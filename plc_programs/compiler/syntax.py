"""Text to syntax tree, and the place in the text of every mistake."""

import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import platformdirs
from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

MAX_NESTING = 100

# A Lark tree or token. The grammar, not the type checker, fixes which children a node has.
Node: TypeAlias = Any

_KEYWORD = re.compile(r'"([A-Z_]{2,})"')
_OTHER_LANGUAGES = {
    r"(initial_step|step|action)\s+\w+\s*:|transition\s+(\w+\s+)?from\b": "Sequential Function Chart (SFC)",
    r"(\w+\s*:\s*)?(ldn?|stn?|calc?n?|jmpc?n?)\s+[\w%'+-]": "Instruction List (IL)",
}
NO_POINTERS = "references and pointers are not supported. Use VAR_IN_OUT."
_TERMINAL_WORDS = {"NAME": "a name", "NUMBER": "a value", "SECTION": "VAR", "$END": "the end of the file"}


class SourceError(Exception):
    """Something wrong at one place in the text. The front of the compiler adds the file's name."""

    def __init__(self, where: Node, message: str) -> None:
        super().__init__(message)
        self.place = place_of(where)


def place_of(node: Node) -> str:
    """`line:column` of the first word of a node."""
    if isinstance(node, Tree):
        node = next(node.scan_values(lambda value: isinstance(value, Token)), None)
    return f"{node.line}:{node.column}" if node is not None else "1:1"


def rule(node: Node) -> str:
    """The grammar's name for a node: lower case for a tree, capitals for a token."""
    return node.data if isinstance(node, Tree) else node.type


@cache
def _parser() -> Lark:
    grammar = files(__package__).joinpath("grammar.lark").read_text(encoding="utf-8")
    keywords = "".join(f"_{word}.2: /{word}\\b/i\n" for word in sorted(set(_KEYWORD.findall(grammar))))
    folder = platformdirs.user_cache_path("pumptwin")
    # Lark checks the stored tables against the grammar, and does without if it cannot read or write them.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return Lark(
        _KEYWORD.sub(r"_\1", grammar) + keywords,
        parser="lalr",
        start=["start", "factor"],
        g_regex_flags=re.ASCII,
        cache=str(folder / "structured-text.tables"),
    )


def parse(text: str, start: str = "start") -> Node:
    try:
        tree = _parser().parse(text, start=start)
    except UnexpectedInput as error:
        raise _explain(error, text) from None
    level: list[Node] = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level if isinstance(node, Tree) for child in node.children if child]
    if level:
        raise SourceError(level[0], f"nested deeper than the limit of {MAX_NESTING} levels.")
    return tree


def _explain(error: UnexpectedInput, text: str) -> SourceError:
    where = Token("", "", line=max(error.line, 1), column=max(error.column, 1))
    position = error.pos_in_stream or 0
    line = text[text.rfind("\n", 0, position) + 1 :].lstrip()
    for pattern, language in _OTHER_LANGUAGES.items():
        if re.match(pattern, line, re.IGNORECASE):
            return SourceError(where, f"{language} is not supported. Write this unit in ST, ladder or FBD.")
    if re.match(r"super\s*\^|(property|interface)\s+\w", line, re.IGNORECASE):
        return SourceError(where, "SUPER and interfaces are not supported, nor properties in a .st file.")
    if text.startswith("^", position) or re.match(r"[^;\n]*\bref=", line, re.IGNORECASE):
        return SourceError(where, NO_POINTERS)
    if re.match(r"[^\n]*\bl(time|t)#", line, re.IGNORECASE):
        return SourceError(where, "LTIME is not supported. Use TIME.")
    if "(*" in text[max(position - 1, 0) : position + 2]:
        return SourceError(where, "this comment is never closed with *).")
    if not isinstance(error, UnexpectedToken):
        return SourceError(where, f"unexpected character {text[position]!r}.")
    found = "end of the file" if error.token.type == "$END" else repr(error.token[:30])
    return SourceError(where, f"unexpected {found}.{_expected(error)}")


def _expected(error: UnexpectedToken) -> str:
    patterns = {terminal.name: terminal.pattern for terminal in _parser().terminals}
    words = set()
    for name in error.accepts or error.expected:
        if name in _TERMINAL_WORDS:
            words.add(_TERMINAL_WORDS[name])
        elif patterns[name].type == "str" and name != "POWER":
            words.add(repr(patterns[name].value))
        elif name in ("_ACCESS", "_INTERFACES", "_EXTENDS", "_NAMESPACE"):
            continue
        elif name.startswith("_") or name in ("PROGRAM", "FUNCTION", "FUNCTION_BLOCK"):
            words.add(name.lstrip("_"))
    if "IF" in words:
        words = {"a statement"} | {word for word in words if word.startswith(("END_", "UNTIL"))}
    elif "a value" in words:
        words = {"a value"}
    elif len(words) > 3:
        words -= {"'('", "'['", "'.'"}
    return f" Expected {' or '.join(sorted(words))}." if words else ""
