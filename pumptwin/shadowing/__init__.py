"""Shadow mode: candidates judged beside a real controller, which is only ever read."""

from pumptwin.shadowing.outcome import Outcome, read_journal, report_journal
from pumptwin.shadowing.workflow import shadow

__all__ = ["Outcome", "read_journal", "report_journal", "shadow"]
