"""HTML reports. `page` is the kit that every page is made with."""

from pumptwin.report.runs import write_report

__all__ = ["write_report"]
