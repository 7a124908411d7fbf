"""A plant behind a PLC: `PlantReader` only reads it, and `RemotePlant` is the Process that also writes.

reader = PlantReader(plant, connect_read_only(url, tags))
readings = reader.read()       # plain values
readings.enter(observation, time_ms, elapsed_ms)
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from gateway.control import Control, Writer
from gateway.links.link import OUT_OF_RANGE, STALE_AFTER_S, Client, Reader, Reading
from gateway.lockstep import COUNT, SEQUENCE
from gateway.setpoint_writer import SetpointWriter
from gateway.signals import FOLLOWING, LAYOUT, MODE, SIGNALS, Signals
from gateway.steering.writer import WRITES_PER_DAY, LevelWriter, steers_by_levels
from plc_programs.errors import ProgramError
from plc_programs.modes import Mode
from twin.clock import HOUR_MS, WEEK_MS, unwrapped_ms
from twin.current_prices import CurrentPrices
from twin.model.plant import Plant
from twin.observation import AUTO, HAND, OFF, Observation
from twin.outside import Inbox
from twin.rates import LinkRates
from twin.seams import Settings
from twin.series import Series

LONGEST_POLL_S = 1.0
_NEARLY_EMPTY = 0.1  # of a tank's height
_STATES = {"level_ok": True, "auto": True} | dict.fromkeys(
    ("high_float", "low_float", "tripped", "dry", "hand", "off"), False
)


class Readings(NamedTuple):
    """One poll, in the plant file's order. A number that cannot be used is NaN; an unread state holds."""

    link_up: bool
    levels_m: list[float]
    ages_s: list[float]  # since each level could last be used
    applied: list[float]
    tripped: list[bool]
    dry: list[bool]
    modes: list[int]
    high_floats: list[bool]
    low_floats: list[bool]
    meters_m3s: list[float]
    following: bool | None  # whether the PLC follows an agent, if it says
    simulated_week_ms: int | None  # the clock of a twin that steps this PLC, since Monday began
    faults: dict[str, str]  # why a tag could not be used
    mode: Mode | None = None  # who is in control, if the program says

    def causes(self) -> list[str]:
        """The faults, as sentences. A link that is down is one."""
        if not self.link_up:
            return [f"The link is down: {why.rstrip('.')}." for why in self.faults.values()][:1]
        return [f"{tag} cannot be used: {why.rstrip('.')}." for tag, why in self.faults.items()]

    def enter(
        self,
        observation: Observation,
        time_ms: int,
        elapsed_ms: int,
        prices: Series | None = None,
        energy_kwh: float = 0.0,
    ) -> None:
        observation.take(
            time_ms,
            elapsed_ms,
            self.levels_m,
            self.applied,
            ages_s=self.ages_s,
            tripped=self.tripped,
            dry=self.dry,
            modes=self.modes,
            high_floats=self.high_floats,
            low_floats=self.low_floats,
            meters_m3s=self.meters_m3s,
            prices=prices,
            energy_kwh=energy_kwh,
        )


class PlantReader:
    """Levels are given only while the program is alive, which `sequence` or else `count` shows by changing.

    A register at zero is an empty tank only if a twin has stepped the program, the low float agrees, or the
    level was already low. The applied setting is `applied`, else `setting`, and 0 unless `running` or `run`.
    """

    def __init__(self, plant: Plant, link: Reader, clock: Callable[[], float] = time.monotonic) -> None:
        self.plant, self.link, self._clock = plant, link, clock
        self.signals = signals = Signals(plant, link.tags)
        self._pulse = signals.names(SEQUENCE) or signals.names(COUNT)
        self._names = [
            *self._pulse,
            *signals.names("level", "applied", "setting", "running", "run", "flow", *_STATES),
            *signals.names("clock", "clock_ms", LAYOUT, FOLLOWING, MODE),
        ]
        counts = {"gauges": len(plant.tanks), "drives": len(plant.actuators)}
        self._states = {word: [usual] * counts[SIGNALS[word].table] for word, usual in _STATES.items()}
        self._levels_m = [math.nan] * len(plant.tanks)
        self._used_at = [-math.inf] * len(plant.tanks)
        self._seen: list[float] = []
        self.fits = False  # The last poll showed the map's `layout`, or the map has none.
        self._changed_at = clock()
        self._stale_after_s = max(STALE_AFTER_S, 3 * plant.step_s)

    def read(self) -> Readings:
        """An outage raises nothing. ProgramError if the program belongs to another tag map."""
        read, now, found = self.link.read(self._names), self._clock(), self.signals.found
        if LAYOUT in read:
            self.signals.check_layout(read[LAYOUT], f"The program at {self.link.url}")
        self.fits = LAYOUT not in read or read[LAYOUT].good
        faults = {name: each.fault for name, each in read.items() if not each.good and name != LAYOUT}
        link_up = any(each.good or each.fault == OUT_OF_RANGE for each in read.values())
        frozen = link_up and self._frozen(read, now)
        values = {name: each.value for name, each in read.items() if each.good and not frozen}
        for word, held in self._states.items():
            for row, name in found[word].items():
                held[row] = bool(values.get(name, held[row]))
        for row, name in found["level"].items():
            if frozen:
                faults[name] = "the PLC's values have stopped changing"
            elif name in values and (doubt := self._level_fault(row, name, values)):
                faults[name] = doubt
            self._levels_m[row] = math.nan if name in faults else max(values[name], 0.0)
            self._used_at[row] = self._used_at[row] if name in faults else now
        states = {word: list(each) for word, each in self._states.items()}
        switches = zip(states["auto"], states["hand"], states["off"], strict=True)
        simulated = values.get(SEQUENCE) and "clock" in values
        return Readings(
            link_up,
            list(self._levels_m),
            [now - used_at for used_at in self._used_at],
            [self._applied(row, values) for row in range(len(states["auto"]))],
            states["tripped"],
            states["dry"],
            [OFF if off else HAND if hand else AUTO if auto else OFF for auto, hand, off in switches],
            states["high_float"],
            states["low_float"],
            [values.get(found["flow"].get(row, ""), math.nan) for row in range(len(self.plant.meters))],
            bool(values[FOLLOWING]) if FOLLOWING in values else None,
            round(1000 * (values["clock"] + values.get("clock_ms", 0))) if simulated else None,
            faults,
            next((mode for mode in Mode if mode == values.get(MODE)), None),
        )

    def _frozen(self, read: dict[str, Reading], now: float) -> bool:
        """Whether the program has a pulse that has stopped. A steady level alone proves nothing."""
        seen = [read[name].value for name in (*self._pulse, *self.signals.names("level")) if read[name].good]
        if seen != self._seen:
            self._seen, self._changed_at = seen, now
        has_pulse = any(read[name].value for name in self._pulse)
        return has_pulse and now - self._changed_at > self._stale_after_s

    def _level_fault(self, row: int, name: str, values: dict[str, float]) -> str:
        if not self._states["level_ok"][row]:
            return "the PLC marks it as bad"
        # Behind dead remote I/O the register keeps its last value. Of several tanks, the mode names none.
        if values.get(MODE) == Mode.FALLBACK and len(self.plant.tanks) == 1:
            return "the PLC has lost it, and is on its fallback"
        if values[name] != self.link.tags[name].decode(0) or values.get(SEQUENCE):
            return ""
        height_m = list(self.plant.tanks.values())[row].height_m
        expected = abs(self._levels_m[row] - values[name]) <= _NEARLY_EMPTY * height_m
        return "" if expected or self._states["low_float"][row] else "its register is zero, as at start-up"

    def _applied(self, row: int, values: dict[str, float]) -> float:
        found = self.signals.found
        amount = found["applied"].get(row) or found["setting"].get(row)
        contact = found["running"].get(row) or found["run"].get(row)
        if contact and not values.get(contact):
            return values.get(contact, math.nan)
        return min(max(values.get(amount, math.nan), 0.0), 1.0) if amount else 1.0 if contact else math.nan


class RemotePlant:
    """The plant for `duration_s`. It writes only the start and stop levels, or if the map has none, the
    setpoints and the heartbeat. If the map has a `layout`, it writes only while the PLC shows that.

    By default it polls once a step, and at least once a second.
    Beside a twin that steps the PLC, the time of day is the twin's. `close` hands control back at once.
    """

    def __init__(
        self,
        plant: Plant,
        link: Client,
        duration_s: float = math.inf,
        poll_s: float | None = None,
        level_writes: float = WRITES_PER_DAY,
    ) -> None:
        self.plant, self.link = plant, link
        self.reader = PlantReader(plant, link)
        self.observation = Observation(plant)
        self.readings = self.reader.read()
        if self.readings.link_up and not self.reader.fits:
            raise ProgramError(
                f"The PLC at {link.url} does not show the tag map's layout, so it is stopped or runs another "
                "program. Nothing was written. Check the address, and give the PLC's own map with --tags."
            )
        self.poll_s = poll_s or min(plant.step_s, LONGEST_POLL_S)
        self._inbox = Inbox(plant)
        self.prices = CurrentPrices(plant)
        self._rates = LinkRates(plant) if plant.tariff.demand_charge else None
        self._time_ms = 0
        self._simulated = False
        self._next_at = self._observed_at = time.monotonic()
        self._end_at = self._next_at + duration_s
        signals = self.reader.signals
        self.writer: Writer = (
            LevelWriter(signals, link, level_writes)
            if steers_by_levels(signals)
            else SetpointWriter(signals, link)
        )
        if unseen := [name for row, name in enumerate(plant.tanks) if row not in signals.found["level"]]:
            raise ProgramError(f"Driving a PLC needs the tag {unseen[0]}.level. Add it to the tag map.")

    @property
    def following(self) -> bool | None:
        """Whether the PLC does what the agent asks. None if there is no telling."""
        return self.writer.following if isinstance(self.writer, LevelWriter) else self.readings.following

    @property
    def control(self) -> Control:
        """Who runs the pumps now, and why."""
        control = self.writer.control
        if control.who == "other":
            return control
        if not self.readings.link_up:
            return Control("plc", "The link to the PLC is down.")
        if not self.reader.fits:
            return Control("plc", "The PLC does not show the tag map's layout, so nothing is written.")
        if control.who == "agent" and isinstance(self.writer, SetpointWriter) and self.following is False:
            mode = self.readings.mode
            cause = f" It is on its {mode.who}: {mode.why}." if mode and mode != Mode.AGENT else ""
            return Control("plc", f"The PLC is not following the setpoints.{cause}")
        return control

    def read(self) -> int:
        """Renew `readings` alone, and give their time."""
        self.readings, now_ms = self.reader.read(), time.time_ns() // 1_000_000
        if (simulated_ms := self.readings.simulated_week_ms) is not None:
            return unwrapped_ms(simulated_ms, self._time_ms or now_ms, self.plant.timezone, WEEK_MS // 2)
        return self._time_ms if self._simulated else now_ms  # The twin's clock cannot be read for now.

    def observe(self) -> Observation | None:
        time.sleep(max(min(self._next_at, self._end_at) - time.monotonic(), 0))
        if time.monotonic() >= self._end_at:
            return None
        time_ms, now = self.read(), time.monotonic()
        self._next_at = max(self._next_at + self.poll_s, now)
        elapsed_ms = round((now - self._observed_at) * 1000)
        if self._simulated or self.readings.simulated_week_ms is not None:
            elapsed_ms, self._simulated = max(time_ms - self._time_ms, 0) * self._simulated, True
        readings, elapsed_ms = self.readings, elapsed_ms if self._time_ms else 0
        power_kw = float(self._rates.total_kw(readings.levels_m, readings.applied)) if self._rates else 0.0
        self.prices.refresh()
        prices = self.prices.covering(time_ms, time_ms)
        readings.enter(self.observation, time_ms, elapsed_ms, prices, power_kw * elapsed_ms / HOUR_MS)
        self._time_ms, self._observed_at = time_ms, now
        return self.observation

    def apply(self, settings: Settings) -> None:
        self._inbox.put(settings)
        if self.readings.link_up and self.reader.fits:
            self.writer.send(self._inbox.settings.tolist(), self.observation)

    def close(self) -> None:
        self.writer.close()
