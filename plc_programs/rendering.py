"""From a station's tables to its program, its tag map and OpenPLC's slave-device configuration."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any

import jinja2

from plc_programs import wiring
from plc_programs.station import StationTables
from plc_programs.wiring import DEVICE_WORDS, REMOTE_START, REMOTE_WORDS, Build, Wiring, wire


@dataclass(frozen=True)
class Requests:
    """What asks for each setting while no outside agent does: by default, the level switches alone.

    Another source is a template that extends station.st.jinja and fills its blocks. It gets `tables` by name.
    """

    template: str = "station.st.jinja"
    tables: Mapping[str, Any] = field(default_factory=dict)


def comment_text(text: str) -> str:
    """A user's name, without anything that could end a comment or that some editor could not store."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9 _.,+#-]+", " ", letters).strip() or "unnamed"


def real_literal(value: float) -> str:
    """The shortest digits that give this LREAL, with a point and no exponent."""
    digits = format(Decimal(repr(float(value))), "f")
    return digits if "." in digits else f"{digits}.0"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("plc_programs"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        text=comment_text, real=real_literal, bool=lambda value: str(bool(value)).upper()
    )
    return templates


def render_program(
    station: StationTables,
    build: Build = "simulation",
    supervised: bool = False,
    requests: Requests | None = None,
) -> str:
    """`supervised` adds the operator's enable, hard limits and a bumpless return. A field build always has them."""
    requests = requests or Requests()
    return (
        _templates()
        .get_template(requests.template)
        .render(
            station=station,
            wiring=wire(station, build),
            build=build,
            field=build == "field",
            supervised=supervised or build == "field",
            constants=wiring,
            **requests.tables,
        )
    )


def fits_remote(remote: Wiring) -> bool:
    return max(remote.used.values()) <= REMOTE_START + REMOTE_WORDS


def render_slave_devices(remote: Wiring, host: str, port: int) -> str:
    """OpenPLC's mbconfig.cfg. It makes one request for each table of a device, so a large plant needs several."""
    inputs, outputs = (remote.used[area] - REMOTE_START for area in ("IW", "QW"))
    devices = [
        (start, *(min(max(words - start, 0), DEVICE_WORDS) for words in (inputs, outputs)))
        for start in range(0, max(inputs, outputs), DEVICE_WORDS)
    ]
    return _templates().get_template("mbconfig.cfg.jinja").render(devices=devices, host=host, port=port)
