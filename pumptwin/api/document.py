"""The findings of `reproduce` and `explain`, as data and as a page."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pumptwin.report.page import Section, write_page
from twin.files import PathLike, atomic_folder, write_summary
from twin.simulation import Progress


@dataclass(frozen=True, eq=False)
class Document:
    """An explanation or a reproduced study: its `fields` as data, and a page that `save` writes."""

    title: str
    subtitle: str
    fields: dict[str, Any]
    sections: list[Section]
    slow_sections: Callable[[Progress | None], list[Section]] | None = None  # made only for the page

    def to_dict(self) -> dict[str, Any]:
        """What summary.json holds."""
        return {"format": 1, **self.fields}

    def save(self, out: PathLike, overwrite: bool = False, progress: Progress | None = None) -> None:
        """Write summary.json and report.html, both or neither."""
        with atomic_folder(Path(out), overwrite) as folder:
            write_summary(folder, self.to_dict())
            more = self.slow_sections(progress) if self.slow_sections else []
            write_page(folder / "report.html", self.title, self.sections + more, self.subtitle)
