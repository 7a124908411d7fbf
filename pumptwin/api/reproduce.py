"""`reproduce`: the experiments of the thesis and of the poster. As in both, no guard watches the agents."""

from typing import Any

from pumptwin.api.document import Document
from pumptwin.papers import poster, thesis
from pumptwin.report.page import Callout, Section
from pumptwin.report.poster import sections as poster_sections
from pumptwin.report.thesis import sections as thesis_sections
from twin.errors import InputError
from twin.model.schema import suggest
from twin.simulation import Progress

_STUDIES = {
    "thesis": ("The thesis: hold a tank half full", thesis.experiments, thesis_sections),
    "poster": ("The poster: pump storm water cheaply", poster.experiments, poster_sections),
}


def reproduce(
    study: str, *, seed: int = 0, quick: bool = False, progress: Progress | None = None
) -> Document:
    """Run one of the two published studies again, and grade its claims.

    Args:
        study: "thesis" or "poster".
        seed: For the flows and the training.
        quick: Train and run too little to judge either.
        progress: Called with the share that is done.

    Returns:
        The figures, beside the published ones.

    Raises:
        InputError: There is no such study.
    """
    if study not in _STUDIES:
        raise InputError(f"There is no study called {study}. {suggest(study, list(_STUDIES))}")
    if seed < 0:
        raise InputError(f"The seed must not be negative: {seed}.")
    title, experiments, sections = _STUDIES[study]
    fields: dict[str, Any] = {
        "study": study,
        "seed": seed,
        "quick": quick,
        **experiments(seed, quick, progress),
    }
    if quick:  # An agent may have learned nothing at all.
        fields["claims"] = [claim | {"holds": None} for claim in fields["claims"]]
    caveat = Callout(
        "This is a quick run, too small to judge the study by. Its agents are barely trained.", "warning"
    )
    shown = [Section("", [caveat] * quick), *sections(fields)]
    return Document(title, f"A reconstruction, with seed {seed}", fields, shown)
