"""Turns `GVL.level` and `Mode.Auto`, which parse like fields of a structure, into single names."""

from collections.abc import Container

from lark import Tree

from plc_programs.compiler.syntax import Node, rule


def join_qualified_names(tree: Node) -> None:
    """A variable of a list becomes the name `GVL.level`, and a value the literal `Mode#Auto`."""
    lists = {node.children[0].upper() for node in tree.children if rule(node) == "namespace"}
    types = [each for node in tree.children if rule(node) == "types" for each in node.children]
    enumerations = {each.children[0].upper() for each in types if rule(each.children[1]) == "enumeration"}
    # A list that is pasted into a plain file has lost its name, so any unknown name may stand for it.
    unlisted = set().union(*(_declared(node) for node in tree.children if rule(node) == "variables"))
    if not (lists or enumerations or unlisted):
        return
    known = _declared(tree) | {node.children[1].upper() for node in tree.children if rule(node) == "pou"}

    def joined(node: Node, hidden: Container[str]) -> Node:
        owner, name = node.children
        if rule(owner) != "NAME" or rule(name) != "NAME" or owner.upper() in hidden:
            return node
        if owner.upper() in enumerations:
            return owner.update("LITERAL", f"{owner}#{name}")
        if owner.upper() in lists:
            return owner.update(value=f"{owner}.{name}")
        return name if owner.upper() not in known and name.upper() in unlisted else node

    of_unit: set[str] = set()
    for top in tree.children:
        if rule(top) != "method":
            of_unit = _declared(top) if rule(top) == "pou" else set()
        hidden = of_unit | _declared(top) if rule(top) == "method" else of_unit
        for node in top.iter_subtrees():
            node.children = [
                joined(child, hidden) if isinstance(child, Tree) and child.data == "part" else child
                for child in node.children
            ]


def _declared(node: Node) -> set[str]:
    return {name.upper() for names in node.find_data("names") for name in names.children}
