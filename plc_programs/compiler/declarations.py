"""Gives every declared type, unit and global its meaning and its layout. They may come in any order."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.constants import Constants
from plc_programs.compiler.datatypes import Field, Kind, Type
from plc_programs.compiler.library import library_unit
from plc_programs.compiler.memory import append, blank_memory, locate, require_room
from plc_programs.compiler.syntax import NO_POINTERS, Node, SourceError, place_of, rule
from plc_programs.dialects import CODESYS_FAMILY, Dialect

MAX_DEPTH = 40

_ENABLE = {"EN": "VAR_INPUT", "ENO": "VAR_OUTPUT"}
_CODESYS_TYPES = {"BIT": dt.BOOL, "T_MAXSTRING": dt.STRING}
_LIBRARIES = ("STANDARD", "TC2_STANDARD", "UTIL")


class Declarations:
    def __init__(self, tree: Node, dialect: Dialect | None) -> None:
        self.dialect, self.codesys = dialect, dialect in CODESYS_FAMILY
        self.memory = blank_memory()
        # The one record of each program that is used by its own name.
        self.programs: dict[str, Field] = {}
        self._methods: dict[tuple[str, str], Node] = {}
        self._listed: dict[str, list[str]] = {}
        self.units: dict[str, Node] = {}
        self.globals: dict[str, Field] = {}
        self.located: dict[int, Field] = {}
        self.undeclared: dict[int, Field] = {}  # locations that are used directly
        self._types: dict[str, Type] = (
            dt.ELEMENTARY | {"__WIRE": dt.WIRE} | (_CODESYS_TYPES if self.codesys else {})
        )
        self._global_nodes: dict[str, tuple[Node, Node, Node]] = {}
        self._enumerations: list[Type] = []
        self._under_way: list[str] = []
        self._described_bytes = 0
        for node in tree.children:
            for unit in node.children if rule(node) == "types" else [node] if rule(node) == "pou" else []:
                name = unit.children[rule(unit) == "pou"]
                require_new(name, self.units, self._types)
                self.units[name.upper()] = unit
            if rule(node) == "method":
                self._add_method(node)
        for section, declaration, name in _declared(list(sections_of(tree, "variables"))):
            require_new(name, self._global_nodes)
            self._global_nodes[name.upper()] = section, declaration, name
        unlisted = [name for *_, name in self._global_nodes.values()]
        for title, *sections in (node.children for node in sections_of(tree, "namespace")):
            for section, declaration, name in _declared(sections):
                qualified = name.update(value=f"{title}.{name}")
                require_new(qualified, self._global_nodes)
                self._global_nodes[qualified.upper()] = section, declaration, qualified
                self._listed.setdefault(name.upper(), []).append(qualified.upper())
        for key, unit in [
            *self.units.items(),
            *((key, nodes[2]) for key, nodes in self._global_nodes.items()),
        ]:
            if key.startswith("__"):
                raise SourceError(unit, "names that begin with two underscores are reserved.")
        # Enumerations go first, because their values are used without the type's name.
        for unit in self.units.values():
            if rule(unit.children[1]) == "enumeration":
                self.type_named(unit.children[0])
        for unit in self.units.values():
            self.type_named(unit.children[rule(unit) == "pou"])
        for name in unlisted:
            self.global_named(name)
        for *_, name in self._global_nodes.values():
            # A project's lists also hold what only its screens and drivers use, in types that we lack.
            with suppress(SourceError):
                self.global_named(name)

    def _add_method(self, node: Node) -> None:
        name, owner = node.children[1], next(reversed(self.units), "")
        if not owner or rule(self.units[owner]) != "pou":
            raise SourceError(name, f"{name} must follow the function block or program that it belongs to.")
        if name.upper() == "FB_INIT":
            raise SourceError(name, "FB_init is not supported. Give the variables initial values instead.")
        if (owner, name.upper()) in self._methods:
            raise SourceError(name, f"{name} is already declared.")
        self._methods[owner, name.upper()] = node

    @property
    def has_methods(self) -> bool:
        return bool(self._methods)

    def method(self, owner: Type, name: Node) -> Type | None:
        """A method or action as a function named `Owner.Name`. One that is inherited is made anew."""
        key, unit = f"{owner.name}.{name}".upper(), self.units.get(owner.name.upper())
        while key not in self._types and unit is not None and rule(unit) == "pou":
            if node := self._methods.get((unit.children[1].upper(), name.upper())):
                self.units[key] = node
                self._types[key] = replace(self._pou(node), name=f"{owner.name}.{node.children[1]}")
            base = _base(unit)
            unit = None if base is None else self.units.get(self._type(base, {}).name.upper())
        return self._types.get(key)

    @contextmanager
    def entering(self, name: str, where: Node) -> Iterator[None]:
        """Guard work on something that must not lead back to itself."""
        if name in self._under_way:
            circle = " -> ".join([*self._under_way[self._under_way.index(name) :], name])
            raise SourceError(where, f"recursion is not allowed: {circle}.")
        if len(self._under_way) >= MAX_DEPTH:
            raise SourceError(where, f"types or calls are nested deeper than the limit of {MAX_DEPTH}.")
        self._under_way.append(name)
        try:
            yield
        finally:
            self._under_way.pop()

    def unit(self, name: str) -> Node | None:
        """The text of a type or unit: the user's own, or else the library's."""
        return self.units.get(name.upper()) or library_unit(name.upper(), self.codesys)

    def type_named(self, name: Node) -> Type:
        if name.upper() not in self._types:
            unit = self.unit(name)
            if unit is None:
                raise SourceError(name, f"unknown type {name}.")
            with self.entering(name.upper(), name):
                self._types[name.upper()] = self._pou(unit) if rule(unit) == "pou" else self._derived(unit)
        return self._types[name.upper()]

    def global_named(self, name: Node) -> Field | None:
        key = name.upper()
        if key not in self._global_nodes and key in self._listed:
            key, *others = self._listed[key]
            if others:
                choices = " or ".join(self._global_nodes[each][2] for each in (key, *others))
                raise SourceError(name, f"{name} is in several lists of globals. Write {choices}.")
        if key not in self.globals and key in self._global_nodes:
            with self.entering(f"the global {key}", name):
                field = self._field(*self._global_nodes[key], self.memory, {})
            self.globals[key] = replace(field, fixed=True)
        return self.globals.get(key)

    def program_named(self, name: Node) -> Field | None:
        """As in Codesys, a program may be called, and its variables reached, by its own name."""
        key, unit = name.upper(), self.units.get(name.upper())
        if key not in self.programs and unit and rule(unit) == "pou" and unit.children[0].type == "PROGRAM":
            of = self.type_named(name)
            self.programs[key] = Field(of.name, of, append(self.memory, of.initial, name), fixed=True)
        return self.programs.get(key)

    def at_location(self, token: Node) -> Field:
        """The first variable declared at a location, or else its plain bits."""
        cell = locate(token)
        if cell is None:
            raise SourceError(
                token, f"OpenPLC has no {token}. Its locations look like %IX0.1 or %QW2, up to 1023."
            )
        return self.located.get(cell.offset) or self.undeclared.setdefault(cell.offset, cell)

    def constants(self, scope: Mapping[str, Field]) -> Constants:
        return Constants(lambda name: scope.get(name.upper()) or self.global_named(name), self.enumerated)

    def enumerated(self, token: Node, wanted: Type) -> tuple[Type, int]:
        owners = self.enumerations_with(token)
        if len(owners) > 1 and wanted not in owners:
            raise SourceError(token, f"{token} is in several enumerations. Write {owners[0].name}#{token}.")
        owner = wanted if wanted in owners else owners[0]
        return owner, owner.members[token.upper().rpartition("#")[2]]

    def enumerations_with(self, token: Node) -> list[Type]:
        prefix, _, member = token.rpartition("#")
        among = [self.type_named(token.update(value=prefix))] if prefix else self._enumerations
        if owners := [each for each in among if member.upper() in each.members]:
            return owners
        raise SourceError(token, f"{token} is not declared.")

    def _derived(self, node: Node) -> Type:
        if rule(node) == "extension":
            name, base, structure = node.children
            return self._structure(structure, {}, str(name), self.type_named(base))
        name, specification, initial = node.children
        derived = self._type(specification, {}, str(name))
        return replace(derived, initial=self.constants({}).initial(initial, derived))

    def _type(self, node: Node, scope: Mapping[str, Field], name: str = "") -> Type:
        specified = self._specified(node, scope, name)
        # Types take room here even if nothing uses them, and once more in each record that holds them.
        self._described_bytes += specified.size
        require_room(self._described_bytes // 4, node)
        return specified

    def _specified(self, node: Node, scope: Mapping[str, Field], name: str) -> Type:
        constants = self.constants(scope)
        match rule(node):
            case "NAME":
                named = self.type_named(node)
                if named.kind in Kind.FUNCTION | Kind.PROGRAM:
                    raise SourceError(node, f"{node} is a {str(named.kind.name).lower()}, not a type.")
                return named
            case "pointer":
                raise SourceError(node, NO_POINTERS)
            case "library_type":
                if node.children[0].upper() not in _LIBRARIES:
                    raise SourceError(node, f"unknown type {'.'.join(node.children)}.")
                return self.type_named(node.children[-1])
            case "sized_string":
                dt.require_kind(self.type_named(node.children[0]), Kind.STRING, node, "a length")
                return dt.STRING
            case "subrange":
                base = self.type_named(node.children[0])
                dt.require_kind(base, Kind.WHOLE, node, "a subrange")
                # OpenPLC starts at the lower limit, and enforces neither.
                span = constants.span(node.children[1], base)
                return replace(base, initial=base.encode(span.start))
            case "enumeration":
                return self._enumeration(node, constants, name)
            case "array":
                element = self._type(node.children[-1], scope)
                dimensions = tuple(constants.span(span, dt.LINT) for span in node.children[:-1])
                count = math.prod(span.stop - span.start for span in dimensions)
                require_room(count * element.size, node)
                spans = ", ".join(f"{span[0]}..{span[-1]}" for span in dimensions)
                name = f"ARRAY[{spans}] OF {element.name}"
                return Type(name, Kind.ARRAY, element.initial * count, element=element, dimensions=dimensions)
        return self._structure(node, scope, name)

    def _structure(self, node: Node, scope: Mapping[str, Field], name: str, base: Type | None = None) -> Type:
        record, fields = (bytearray(base.initial), dict(base.fields)) if base else (bytearray(), {})
        for declaration in node.children:
            for each in _names(declaration):
                require_new(each, fields)
                fields[each.upper()] = self._field(None, declaration, each, record, scope)
        return _record(name or f"STRUCT {id(node)}", Kind.STRUCT, record, fields)

    def _enumeration(self, node: Node, constants: Constants, name: str) -> Type:
        members: dict[str, int] = {}
        number = -1
        for member, given in (each.children for each in node.children if rule(each) == "member"):
            require_new(member, members)
            number = number + 1 if given is None else constants.value(given, dt.DINT)
            dt.require_fit(dt.ANY_INT, dt.DINT, member, number)
            members[member.upper()] = number
        first = dt.DINT.encode(next(iter(members.values())))
        if self.codesys and 0 in members.values():
            first = dt.DINT.initial
        name = name or f"({', '.join(members)})"
        enumeration = Type(name, Kind.ENUM, first, numeric=self.codesys, members=members)
        if enumeration not in self._enumerations:
            self._enumerations.append(enumeration)
        return enumeration

    def _pou(self, node: Node) -> Type:
        keyword, name, *result, sections, _ = node.children
        record = bytearray()
        fields: dict[str, Field] = {}
        if (base := _base(node)) is not None:
            inherited = self._type(base, {})
            dt.require_kind(inherited, Kind.FUNCTION_BLOCK, base, "EXTENDS")
            record, fields = bytearray(inherited.initial), dict(inherited.fields)
        elif result and result[0] is not None and result[0] != "VOID":
            returned = self._type(result[0], {})
            fields[name.upper()] = Field(str(name), returned, append(record, returned.initial, name))
        # Bounds may use constants that are declared further down.
        for section, declaration, each in _declared(sorted(sections.children, key=_is_variable)):
            require_new(each, fields)
            fields[each.upper()] = self._field(section, declaration, each, record, fields)
        for enable, section in _ENABLE.items():
            flag = replace(dt.BOOL, initial=b"\1")
            if keyword.type == "PROGRAM":
                continue
            if enable not in fields:
                fields[enable] = Field(
                    enable, flag, append(record, flag.initial, name), section, implicit=True
                )
            elif (fields[enable].type, fields[enable].section) != (flag, section):
                raise SourceError(name, f"{enable} must be a BOOL in {section}, or have another name.")
        return _record(
            str(name), Kind.FUNCTION if rule(node) == "method" else Kind[keyword.type], record, fields
        )

    def _field(
        self, section: Node, declaration: Node, name: Node, record: bytearray, scope: Mapping[str, Field]
    ) -> Field:
        _, location, specification, initial = declaration.children
        words = [word.upper() for word in section.children] if section else []
        heading, constant = words[0] if words else "VAR", "CONSTANT" in words
        declared = self._type(specification, scope)
        if heading == "VAR_EXTERNAL":
            shared = self.global_named(name)
            if shared is None:
                raise SourceError(name, f"{name} is VAR_EXTERNAL, but no VAR_GLOBAL declares it.")
            if shared.type != declared:
                raise SourceError(name, f"the global {name} is {shared.type.name}, not {declared.name}.")
            return replace(shared, section=heading, constant=constant or shared.constant)
        if initial is not None:
            declared = replace(declared, initial=self.constants(scope).initial(initial, declared))
        cell = self._cell(location, declared) if location else None
        if cell is None:
            offset, area = append(record, declared.initial, name), location[1].upper() if location else ""
            return Field(
                str(name), declared, offset, heading, constant=constant, area=area, declared_at=place_of(name)
            )
        field = replace(cell, name=str(name), section=heading, constant=constant)
        if any(declared.initial):
            self.memory[field.offset : field.offset + declared.size] = declared.initial
        if not declared.element:
            self.located.setdefault(field.offset, field)
        return field

    def _cell(self, location: Node, declared: Type) -> Field | None:
        try:
            return locate(location, declared)
        except SourceError:
            # In Codesys a value of any size may begin at a location. It is then known only by its name.
            if self.codesys:
                return None
            raise


def _base(pou: Node) -> Node | None:
    is_derived = pou.children[0].type == "FUNCTION_BLOCK" and pou.children[2] is not None
    return pou.children[2].children[0] if is_derived else None


def _is_variable(section: Node) -> bool:
    words = [word.upper() for word in section.children[0].children]
    return words[0] not in ("VAR", "VAR_EXTERNAL") or "CONSTANT" not in words


def sections_of(tree: Node, wanted: str) -> Iterator[Node]:
    """Nodes of one rule from the top of the file, its configuration and its resources, in their order."""
    for node in tree.children:
        if rule(node) == wanted:
            yield node
        elif rule(node) in ("configuration", "resource"):
            yield from sections_of(node, wanted)


def require_new(name: Node, *scopes: Mapping[str, object]) -> None:
    if any(name.upper() in scope for scope in scopes):
        raise SourceError(name, f"{name} is already declared.")


def _declared(sections: list[Node]) -> Iterator[tuple[Node, Node, Node]]:
    for section in sections:
        heading, *declarations = section.children
        for declaration in declarations:
            yield from ((heading, declaration, name) for name in _names(declaration))


def _names(declaration: Node) -> list[Node]:
    names, location, *_ = declaration.children
    if location is None and not names.children:
        raise SourceError(declaration, "this declaration has no name.")
    return names.children or [location]


def _record(name: str, kind: Kind, record: bytearray, fields: dict[str, Field]) -> Type:
    # Padded, so that every element of an array of records is aligned.
    return Type(name, kind, bytes(record).ljust(math.ceil(len(record) / 8 or 1) * 8, b"\0"), fields=fields)
