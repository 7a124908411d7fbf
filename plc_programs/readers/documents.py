"""XML files, read without entities, document types or the network."""

from pathlib import Path
from typing import Any, TypeAlias

from lxml import etree

from plc_programs.errors import ProgramError
from plc_programs.readers.source import read_bytes

# An element of lxml's. The file's schema, not the type checker, fixes which children it has.
Element: TypeAlias = Any


def read_document(path: Path) -> Element:
    """The root, with no namespace on any tag, since each version of a format has another."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, load_dtd=False, remove_comments=True, remove_pis=True
    )
    try:
        root: Element = etree.fromstring(read_bytes(path), parser)
    except etree.XMLSyntaxError as error:
        raise ProgramError(f"{path}:{error.lineno}: not well-formed XML: {error.msg}.") from None
    if root.getroottree().docinfo.internalDTD is not None:
        raise ProgramError(f"{path}: a program's XML may have no DOCTYPE or entities. Remove them.")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def is_set(element: Element, attribute: str) -> bool:
    return element.get(attribute) in ("true", "1")
