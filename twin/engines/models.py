"""A user's SWMM or EPANET model, checked by its engine. The file itself is only ever read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from twin.engines import solver
from twin.engines.epanet import text as epanet_text
from twin.engines.process import EngineProcess
from twin.engines.sections import headings
from twin.engines.solver import Job, Layout
from twin.engines.swmm import text as swmm_text
from twin.errors import InputError
from twin.series import Floats
from twin.units import DAY_S

MAX_BYTES = 1_000_000_000
_SIGNS = {
    "swmm": {"CONDUITS", "OUTFALLS", "STORAGE", "SUBCATCHMENTS", "XSECTIONS", "RAINGAGES", "DWF", "INFLOWS"},
    "epanet": {"PIPES", "RESERVOIRS", "TANKS", "VALVES", "TIMES", "DEMANDS", "ENERGY"},
}
_OF_LINKS = ("flow_m3s", "setting", "status", "power_kw", "link_volume_m3")


@dataclass(frozen=True, eq=False)
class Samples:
    """`values[quantity]` has a row for each time, and a column for each name that was asked for."""

    times_s: Floats  # from the model's start, at the end of the engine's step
    values: dict[str, Floats]
    totals: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    engine: str  # swmm or epanet
    text: str = field(repr=False)  # as the engine gets it
    layout: Layout = field(repr=False)

    @property
    def duration_s(self) -> float:
        """An EPANET model of a single instant runs for a day."""
        return self.layout.duration_s or DAY_S

    def cut_to(self, duration_s: float) -> "Model":
        """A SWMM model that ends after so long. An EPANET model stays whole, since its patterns repeat."""
        return (
            replace(self, layout=replace(self.layout, duration_s=duration_s))
            if self.engine == "swmm"
            else self
        )

    @cached_property
    def _places(self) -> list[dict[str, int]]:
        found = []
        for parts in (self.layout.nodes, self.layout.links):
            exact = {part[0]: place for place, part in enumerate(parts)}
            found.append({name.casefold(): place for name, place in exact.items()} | exact)
        return found

    def node(self, name: str) -> int | None:
        """Its place in the layout: as spelt, or else in any case."""
        return self._places[0].get(name, self._places[0].get(name.casefold()))

    def link(self, name: str) -> int | None:
        return self._places[1].get(name, self._places[1].get(name.casefold()))

    def process(self, text: str | None = None) -> EngineProcess:
        """The engine in a child, with this model or an edit of its text open."""
        return EngineProcess(self.engine, text or self.text, self.path)

    def sample(self, wanted: Mapping[str, Sequence[str]], every_s: float = 0.0) -> Samples:
        """Run the whole period under the model's own controls. `every_s = 0` gives each of the engine's steps.

        `wanted` names nodes or links for each quantity. Both engines have level_m, head_m, volume_m3, flow_m3s
        and setting. SWMM adds inflow_m3s, lateral_m3s, flooding_m3s and link_volume_m3. EPANET adds demand_m3s,
        status and power_kw.
        """
        places = [
            (quantity, (self.link if quantity in _OF_LINKS else self.node)(name))
            for quantity, names in wanted.items()
            for name in names
        ]
        with self.process() as process:
            packed, totals = process.call(solver.sample, Job(self.duration_s), places, every_s)
        rows = np.frombuffer(packed).reshape(-1, len(places) + 1)
        columns = np.split(rows[:, 1:], np.cumsum([len(names) for names in wanted.values()]), axis=1)
        return Samples(rows[:, 0], dict(zip(wanted, columns, strict=False)), totals)


ModelLike = Model | str | os.PathLike[str]


def _read(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES // 10**9} GB. Move its time series into files of their own."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:  # as the engines' own editors save it
        return path.read_text(encoding="cp1252", errors="replace")


def load_model(model: ModelLike) -> Model:
    """Read a SWMM or EPANET .inp file, and let its engine check it. A Model is given back as it is.

    InputError gives the engine's own reason, or names a missing file or extra. RunError if the engine crashes.
    """
    if isinstance(model, Model):
        return model
    text = _read(path := Path(model))
    found = headings(text)
    engine = max(_SIGNS, key=lambda name: len(found & _SIGNS[name]))
    if not found & _SIGNS[engine]:
        raise InputError(
            f"{path} is no SWMM or EPANET model: it has no section such as [CONDUITS] or [PIPES]. "
            "If it is one, save it as UTF-8."
        )
    if not find_spec(engine):
        raise InputError(f"{path} needs {engine.upper()}. Install it with: pip install 'pumptwin[{engine}]'")
    if engine == "swmm":
        swmm_text.check_routed(text, path)
    text = swmm_text.movable(text, path) if engine == "swmm" else epanet_text.movable(text)
    with EngineProcess(engine, text, path) as process:
        try:
            return Model(path, engine, text, process.call(solver.describe))
        except InputError as error:
            raise InputError(f"{error} {next(swmm_text.missing_files(text, path), '')}".strip()) from None
