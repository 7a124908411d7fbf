"""Writes what ladder and block diagrams do as statements, whichever file they come from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from plc_programs.errors import ProgramError
from plc_programs.readers.project import Project
from plc_programs.readers.source import MAX_STATEMENTS, Line

_TESTS = ("NOT", "GT", "GE", "EQ", "LE", "LT", "NE", "AND", "OR", "XOR")
_TRIGGERS = {"rising": "R_TRIG", "falling": "F_TRIG"}
# What the editors store for a pin with nothing on it.
BLANK = ("", "???")
NO_SHORT_CIRCUIT = (
    "a function block in a branch with short-circuit evaluation is not supported. "
    "Toggle the branch's parallel mode."
)


class Call(Line):
    """A statement that runs a box."""


class Body(NamedTuple):
    """A unit's statements, and the variables that they need besides the user's."""

    statements: list[Line]
    variables: Sequence[Line] = ()


class Modifiers(NamedTuple):
    negated: bool = False
    edge: str | None = None  # rising or falling
    storage: str | None = None  # set or reset


class Networks:
    """Collects statements. Each is put down to `place`, which the reader keeps at the element in hand."""

    def __init__(self, project: Project, prefix: str) -> None:
        """`prefix` keeps the hidden variables of an action apart from those of its unit."""
        self.project, self.place = project, project.name
        self.codesys = project.codesys
        self._prefix = prefix
        self._statements: list[Line] = []
        self._variables: list[Line] = []
        self._jumps: dict[str, tuple[str, str]] = {}  # the flag and place of each that awaits its label

    def error(self, message: str) -> ProgramError:
        return ProgramError(f"{self.place}: {message}")

    def add(self, statement: str, kind: type[Line] = Line) -> None:
        if len(self._statements) > MAX_STATEMENTS:
            raise self.error(f"the diagram makes more than the limit of {MAX_STATEMENTS:,} statements.")
        self._statements += [kind(text, self.place) for text in statement.splitlines()]

    def declare(self, of: str = "__WIRE", section: str = "VAR", name: str | None = None) -> str:
        name = name or f"__{self._prefix}_{len(self._variables)}"
        self._variables.append(Line(f"{section} {name} : {of}; END_VAR", self.place))
        return name

    def include(self, body: Body) -> None:
        self._statements += body.statements
        self._variables += body.variables

    @contextmanager
    def postponing_calls(self, later: list[Line]) -> Iterator[None]:
        """The boxes do not run here, though their results are read. `later` gets the statements that run them."""
        start = len(self._statements)
        yield
        written = self._statements[start:]
        if any(isinstance(line, Call) for line in written):
            later += written
            self._statements[start:] = [
                Line(f"IF FALSE THEN {line.text} END_IF;", line.place) if isinstance(line, Call) else line
                for line in written
            ]

    def feed_back(self, box: str, wire: str) -> None:
        """A function's result leads back to its own input, so its type must be known beforehand."""
        if box.upper() not in _TESTS:
            raise self.error("its output leads back to its input. Put a variable in between.")
        position = int(wire.rpartition("_")[2])
        self._variables[position] = Line(f"VAR {wire} : BOOL; END_VAR", self.place)

    def wire(self, value: str) -> str:
        """A name for the value as it is now."""
        name = self.declare()
        self.add(f"{name} := {value};")
        return name

    def modified(self, value: str, modifiers: Modifiers) -> str:
        if modifiers.negated:
            value = f"NOT ({value})"
        if modifiers.edge not in _TRIGGERS:
            return value
        trigger = self.declare(_TRIGGERS[modifiers.edge])
        self.add(f"{trigger}(CLK := {value});", Call)
        return f"{trigger}.Q"

    def assign(self, target: str, value: str, modifiers: Modifiers, enabled: str | None = None) -> None:
        if target in BLANK:
            raise self.error("this coil or output has no variable.")
        value = self.modified(value, modifiers)
        statement = f"{target} := {value};"
        if modifiers.storage in ("set", "reset"):
            statement = f"IF {value} THEN {target} := {modifiers.storage == 'set'}; END_IF;"
        self.add(f"IF {enabled} THEN {statement} END_IF;" if enabled else statement)

    def instance_of(self, box: str, instance: str | None) -> str | None:
        """What holds a box's outputs: its instance, or itself if it is a program. None for a function."""
        return instance or (box if self.project.kind_of(box) == "PROGRAM" else None)

    def outputs(self, box: str, instance: str | None, pins: list[str]) -> dict[str, str]:
        """Names for a box's outputs and its ENO, by pin in capitals. A function's result is its first pin."""
        holder = self.instance_of(box, instance)
        named = {pin.upper(): f"{holder}.{pin}" if holder else self.declare() for pin in pins if pin != "ENO"}
        return named | {"ENO": self.declare("BOOL")}

    def call(
        self, box: str, instance: str | None, inputs: list[tuple[str, str]], outputs: dict[str, str]
    ) -> None:
        """Run a box. `inputs` holds the pins that are connected, each with its value."""
        holder, done = self.instance_of(box, instance), outputs["ENO"]
        enable = next((value for pin, value in inputs if pin.upper() == "EN"), None)
        # Codesys makes up names for the pins of operators.
        by_position = self.codesys and not holder and self.project.kind_of(box) is None
        given = [
            value if by_position or not pin else f"{pin} := {value}"
            for pin, value in inputs
            if pin.upper() != "EN"
        ]
        results = [] if holder else [(pin, name) for pin, name in outputs.items() if pin != "ENO"]
        if self.codesys and not results:
            self.add(f"{done} := {enable or 'TRUE'};")
            self.add(f"IF {done} THEN {holder or box}({', '.join(given)}); END_IF;")
            return
        given += [f"EN := {enable}"] * bool(enable) + [f"{pin} => {name}" for pin, name in results[1:]]
        result = f"{results[0][1]} := " if results else ""
        self.add(f"{result}{holder or box}({', '.join([*given, f'ENO => {done}'])});", Call)

    def execute(self, text: str, enable: str) -> str:
        """Run the Structured Text in a box, and give its ENO."""
        done = self.wire(enable)
        self.add(f"IF {done} THEN\n{text}\nEND_IF;")
        return done

    def leave(self, condition: str) -> None:
        self.add(f"IF {condition} THEN RETURN; END_IF;")

    def jump(self, label: str, condition: str) -> None:
        """Structured Text has no jump, so what follows is put under an IF until the label comes."""
        flag = self._jumps.get(label.upper(), ("",))[0] or self.declare("BOOL", "VAR_TEMP")
        self.add(f"{flag} := {condition};")
        self._skip_for(self._jumps | {label.upper(): (flag, self.place)})

    def label(self, label: str) -> None:
        self._skip_for({key: jump for key, jump in self._jumps.items() if key != label.upper()})

    def _skip_for(self, jumps: dict[str, tuple[str, str]]) -> None:
        if self._jumps:
            self.add("END_IF;")
        self._jumps = jumps
        if jumps:
            self.add(f"IF NOT ({' OR '.join(flag for flag, _ in jumps.values())}) THEN")

    def body(self) -> Body:
        for label, (_, place) in self._jumps.items():
            raise ProgramError(
                f"{place}: no later network has the label {label}. A jump back is not supported."
            )
        return Body(self._statements, self._variables)
