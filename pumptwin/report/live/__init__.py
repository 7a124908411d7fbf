"""The live, read-only page of `hil`, `serve`, `drive` and `shadow`."""

from pumptwin.report.live.server import LivePage

__all__ = ["LivePage"]
