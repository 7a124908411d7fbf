"""The live, read-only page of `shadow`, `hil` and `drive`."""

from pumptwin.report.live.board import Advice, LinkHealth
from pumptwin.report.live.server import LivePage

__all__ = ["Advice", "LinkHealth", "LivePage"]
