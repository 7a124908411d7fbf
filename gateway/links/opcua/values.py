"""Node ids and numbers in OPC UA's own types."""

from asyncua import ua

from plc_programs.errors import ProgramError
from plc_programs.tags import Node, Tag

# By the code of the struct module.
VARIANT_TYPES = {
    "?": ua.VariantType.Boolean,
    "b": ua.VariantType.SByte,
    "B": ua.VariantType.Byte,
    "h": ua.VariantType.Int16,
    "H": ua.VariantType.UInt16,
    "i": ua.VariantType.Int32,
    "I": ua.VariantType.UInt32,
    "q": ua.VariantType.Int64,
    "Q": ua.VariantType.UInt64,
    "f": ua.VariantType.Float,
    "d": ua.VariantType.Double,
}
CODES = {kind: code for code, kind in VARIANT_TYPES.items()}


def node_id(node: Node, namespace_index: int) -> ua.NodeId:
    try:
        parsed = ua.NodeId.from_string(node.identifier) if node.identifier[0] != "s" else None
        found = ua.NodeId(node.identifier[2:] if parsed is None else parsed.Identifier, namespace_index)
        ua.ua_binary.nodeid_to_binary(found)
    except Exception:  # asyncua passes on what uuid, base64 and struct raise.
        raise ProgramError(f"{node} is not a valid node id. Correct it in the tag map.") from None
    return found


def own_part(tag: Tag, value: float) -> float:
    """The tag's raw number in its node's value, which may be the word that holds its bit."""
    if tag.bit is None or isinstance(value, bool):
        return value
    return int(value) >> tag.bit & 1


def with_bit(word: float, bit: int, state: float) -> int:
    return int(word) & ~(1 << bit) | int(state) << bit
