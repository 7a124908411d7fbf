"""From a plant's tables to its function block, the program around it, and the files that go beside them."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

import jinja2

from plc_programs import wiring
from plc_programs.errors import ProgramError
from plc_programs.modes import Mode
from plc_programs.station import StationTables
from plc_programs.wiring import DEVICE_WORDS, FIELD_BUILDS, REMOTE_WORDS, Build, Wiring, wire

_REMOTE_AREAS = ("IW", "QW", "IX", "QX")
_OPENS = re.compile(r"(FUNCTION_BLOCK|PROGRAM \w+$|CONFIGURATION|RESOURCE|VAR|ELSE$|.*\b(THEN|DO)$)")
_CLOSES = re.compile(r"END_|ELSE$|ELSIF ")


def comment_text(text: str) -> str:
    """A user's name, without anything that could end a comment or that some editor could not store."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9 _.,+#-]+", " ", letters).strip() or "unnamed"


def literal(value: float, type_name: str) -> str:
    """An LREAL gets the shortest digits that give it, with a point and no exponent."""
    if type_name != "LREAL":
        return str(bool(value)).upper() if type_name == "BOOL" else str(int(value))
    digits = format(Decimal(repr(float(value))), "f")
    return digits if "." in digits else f"{digits}.0"


def indented(text: str) -> str:
    """Structured Text laid out by its own nesting, so that templates need not mind it."""
    lines, depth, continued, in_comment = [], 0, False, False
    for line in map(str.strip, re.sub(r"\n\s*\n", "\n\n", text).splitlines()):
        code = "" if in_comment else re.sub(r"\(\*.*?(\*\)|$)", "", line).strip()
        depth -= bool(_CLOSES.match(code))
        lines.append("  " * (depth + continued) + "   " * in_comment + line if line else "")
        depth += (opens := bool(_OPENS.match(code)))
        continued = bool(code) and not (opens or code.endswith(";") or code.startswith("END_"))
        in_comment = (in_comment or "(*" in line) and "*)" not in line
    return "\n".join(lines).strip() + "\n"


@cache
def templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("plc_programs"),
        autoescape=jinja2.select_autoescape(["xml.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    found.filters |= {"text": comment_text, "literal": literal, "from": lambda key, table: table[key]}
    return found


@dataclass(frozen=True)
class Sources:
    """The text of one build. `policy` holds what policy.st.jinja needs, if the block is to run one."""

    plant: StationTables
    policy: Mapping[str, Any] | None = None
    build: Build = "simulation"
    supervised: bool = False  # by the operator's enable and the limits, as a field build always is

    @property
    def task_ms(self) -> int:
        return min(100, self.plant.step_ms) if self.build in FIELD_BUILDS else 1

    def _render(self, template: str, **more: Any) -> str:
        pumps = self.plant.in_block_order
        if not pumps:
            raise ProgramError(f"{self.plant.name} has no pump or valve for a program to work.")
        number = {drive.name: place for place, drive in enumerate(pumps, 1)}
        timers = [(number[drive.name], *timer) for drive in pumps for timer in drive.schedule]
        return (
            templates()
            .get_template(template)
            .render(
                plant=self.plant,
                policy=self.policy,
                others=self.policy["network"].get("others", []) if self.policy else [],
                pumps=pumps,
                number=number,
                timers=timers,
                network=len(self.plant.stations) > 1,
                clocked=bool(self.policy or timers),
                modes=Mode,
                constants=wiring,
                **more,
            )
        )

    def _wired(self, template: str, **more: Any) -> str:
        return self._render(
            template,
            wiring=wire(self.plant, self.build),
            build=self.build,
            field=self.build in FIELD_BUILDS,
            supervised=self.supervised,
            task_ms=self.task_ms,
            **more,
        )

    def block(self) -> str:
        """The function block, which is the same in every build."""
        text = self._render("block.st.jinja")
        return indented(text if len(self.plant.stations) > 1 else text.replace("[stn]", ""))

    def program(self) -> str:
        """The block, its wrapper and OpenPLC's configuration."""
        return f"{self.block()}\n{indented(self._wired('wrapper.st.jinja'))}"

    def checklist(self) -> str:
        return self._wired("commissioning.md.jinja")


def fits_remote(remote: Wiring) -> bool:
    return max(map(remote.remote_count, _REMOTE_AREAS)) <= REMOTE_WORDS


def render_slave_devices(remote: Wiring, host: str, port: int, period_ms: int) -> str:
    """OpenPLC's mbconfig.cfg. It makes one request for each table of a device, so a large plant needs several."""
    sizes = {area: remote.remote_count(area) for area in _REMOTE_AREAS}
    devices = [
        (start, {area: min(max(size - start, 0), DEVICE_WORDS) for area, size in sizes.items()})
        for start in range(0, max(sizes.values()), DEVICE_WORDS)
    ]
    template = templates().get_template("mbconfig.cfg.jinja")
    return template.render(devices=devices, host=host, port=port, period_ms=period_ms)
