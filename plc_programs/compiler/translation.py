"""A whole file: its units, and the scan that runs its programs under their tasks."""

import math
from dataclasses import dataclass

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import Raw, calculate, compare, number
from plc_programs.compiler.calls import TRUE, call
from plc_programs.compiler.datatypes import SECOND_NS, Field, Kind, Type
from plc_programs.compiler.declarations import Declarations, require_new, sections_of
from plc_programs.compiler.emitter import MAX_SCAN_STEPS, Emitter, Module, Routine
from plc_programs.compiler.expressions import arguments, term
from plc_programs.compiler.memory import BUDGET_OFFSET, ZONE_OFFSET, append
from plc_programs.compiler.qualified import join_qualified_names
from plc_programs.compiler.statements import write_unit
from plc_programs.compiler.syntax import Node, SourceError, rule
from plc_programs.dialects import Dialect

# What the OpenPLC editor gives a new project.
DEFAULT_INTERVAL_NS = 20_000_000


@dataclass(frozen=True)
class Task:
    name: Node
    interval_ns: int
    trigger: Node | None


@dataclass(frozen=True)
class Instance:
    name: Node
    record: Field
    task: str | None
    connections: Node | None


class Translation:
    """Checks a file and holds its LLVM code, its initial memory and the messages of its run-time checks."""

    def __init__(self, tree: Node, dialect: Dialect | None) -> None:
        join_qualified_names(tree)
        self.declarations = Declarations(tree, dialect)
        self._called: set[Type] = set()
        self.module = Module(self.declarations, self._callee)
        self._routines: dict[Type, Routine] = {}
        self._tasks: dict[str, Task] = {}
        self.instances: dict[str, Instance] = {}
        programs = []
        for unit in list(self.declarations.units.values()):
            if rule(unit) == "pou":
                name = unit.children[1]
                self._routine(self.declarations.type_named(name), name)
                programs += [name] if unit.children[0].type == "PROGRAM" else []
        for node in sections_of(tree, "task"):
            self._add_task(*node.children)
        for node in sections_of(tree, "instance"):
            self._add_instance(*node.children[-4:])
        for name in [] if self.instances else programs:
            if self.declarations.type_named(name) not in self._called:
                self._add_instance(name, None, name, None)
        if not self.instances:
            raise SourceError(None, "there is no PROGRAM to run.")
        self.interval_ns = (
            math.gcd(*(task.interval_ns for task in self._tasks.values())) or DEFAULT_INTERVAL_NS
        )
        self._write_scan()

    def _callee(self, unit: Type, where: Node) -> Routine:
        self._called.add(unit)
        return self._routine(unit, where)

    def _routine(self, unit: Type, where: Node) -> Routine:
        if unit not in self._routines:
            frame = append(self.declarations.memory, unit.initial, where) if unit.kind is Kind.FUNCTION else 0
            with self.declarations.entering(unit.name, where):
                code = Emitter(self.module, unit, frame)
                node: Node = self.declarations.unit(unit.name)
                write_unit(code, unit, node.children[-1])
            self._routines[unit] = Routine(
                code.function, code.steps, code.can_stop, frame, code.c_code, code.usage
            )
        return self._routines[unit]

    def _add_task(self, name: Node, settings: Node) -> None:
        require_new(name, self._tasks)
        given = {}
        for each in settings.children:
            if rule(each) != "input" or each.children[0].upper() not in ("INTERVAL", "PRIORITY", "SINGLE"):
                raise SourceError(each, "a task takes INTERVAL, PRIORITY and SINGLE, each with :=.")
            given[each.children[0].upper()] = each.children[1]
        interval_ns = (
            self.declarations.constants({}).value(given["INTERVAL"], dt.TIME) if "INTERVAL" in given else 0
        )
        if interval_ns < 0:
            raise SourceError(given["INTERVAL"], "a task's interval cannot be negative.")
        self._tasks[name.upper()] = Task(name, interval_ns, given.get("SINGLE"))

    def _add_instance(self, name: Node, task: Node, program: Node, connections: Node) -> None:
        require_new(name, self.instances)
        if task and task.upper() not in self._tasks:
            raise SourceError(task, f"there is no task {task}.")
        unit = self.declarations.type_named(program) if self.declarations.unit(program) else None
        if unit is None or unit.kind not in Kind.PROGRAM | Kind.FUNCTION_BLOCK:
            raise SourceError(program, f"there is no PROGRAM {program}.")
        own = self.declarations.program_named(name) if name.upper() == program.upper() else None
        record = own or Field(
            str(name), unit, append(self.declarations.memory, unit.initial, name), fixed=True
        )
        self.instances[name.upper()] = Instance(name, record, task and task.upper(), connections)

    def _write_scan(self) -> None:
        code = Emitter(self.module, None)
        self.usage = code.usage
        if self.module.has_loops:
            code.store(code.fixed_place(BUDGET_OFFSET, dt.LINT, None), number(MAX_SCAN_STEPS, dt.LINT))
        self._write_clock(code)
        due = {key: self._is_due(code, task) for key, task in self._tasks.items()}
        # Like OpenPLC, run programs in the order of their declaration, whatever their priority.
        for instance in self.instances.values():
            given = arguments(code, instance.connections) if instance.connections else []
            with code.builder.if_then(due[instance.task] if instance.task else TRUE.raw):
                call(code, code.place(instance.record, lambda: code.memory, instance.name), given).value()
        if code.c_code:
            raise SourceError(code.c_code, "C code in braces is not supported.")
        code.builder.ret(number(0, dt.DINT).raw)

    def _write_clock(self, code: Emitter) -> None:
        """OpenPLC's special registers: local time, the count of scans, and universal time."""
        for cell in self.declarations.located.values():
            if cell.location in ("%ML1024", "%ML1025", "%ML1027"):
                register = code.fixed_place(cell.offset, dt.LINT, None)
                if cell.location == "%ML1025":
                    value = calculate(code.builder, "+", code.load(register), number(1, dt.LINT))
                else:
                    value = calculate(code.builder, "/", code.now, number(SECOND_NS, dt.LINT))
                if cell.location == "%ML1024":
                    zone = code.load(code.fixed_place(ZONE_OFFSET, dt.LINT, None))
                    value = calculate(code.builder, "+", value, zone)
                code.store(register, value)

    def _is_due(self, code: Emitter, task: Task) -> Raw:
        if task.trigger is not None:
            sign, state = ">", code.coerce(term(code, task.trigger), dt.BOOL)
            earlier = code.scratch(dt.BOOL, task.name)
        elif task.interval_ns > self.interval_ns:
            sign, state = "<>", calculate(code.builder, "/", code.now, number(task.interval_ns, dt.LINT))
            earlier = code.scratch(dt.LINT, task.name, dt.LINT.encode(-1))
        else:
            return TRUE.raw
        due = compare(code.builder, sign, state, code.load(earlier))
        code.store(earlier, state)
        return due.raw
