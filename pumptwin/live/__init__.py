"""The live, read-only page of `shadow`, `hil` and `drive`."""

from pumptwin.live.board import Advice, LinkHealth
from pumptwin.live.server import LivePage

__all__ = ["Advice", "LinkHealth", "LivePage"]
