"""A plain level-switch PLC in memory, which checks its levels after every single write."""

from gateway.links.link import Client, LinkError, reading
from gateway.signals import Signals
from gateway.steering.writer import LevelWriter
from plc_programs.tags import Tag, TagMap
from twin.model.limits import operating_ranges_m


class Killed(BaseException):
    pass


class IfThenPlc(Client):
    """`on_write(name, value)` gives what the PLC keeps, or raises. Pumps in a duty group take turns."""

    timeout_s = 1.0

    def __init__(self, plant, least_gap_m=0.0, **keys):
        self.plant, self.least_gap_m = plant, least_gap_m
        self.levels = {
            f"{name}.{side}_level": level
            for name, part in plant.actuators.items()
            for side, level in zip(("start", "stop"), plant.switch_levels(part) or (), strict=False)
        }
        names = [*self.levels, *(f"{tank}.level" for tank in plant.tanks)]
        keys = keys or {"unit": "mm"}
        tags = {name: Tag(table="holding", address=4 * n, **keys) for n, name in enumerate(names)}
        tags |= {f"{name}.run": Tag(table="coil", address=n) for n, name in enumerate(plant.actuators)}
        super().__init__("modbus://127.0.0.1:502", TagMap(tags=tags))
        self.originals, self.written = dict(self.levels), []
        self.on_write, self.down, self.requests_to_live = lambda name, value: value, False, -1
        self._on, self._leads = dict.fromkeys(plant.actuators, False), dict.fromkeys(plant.duty, 0)

    def writer(self, **options):
        return LevelWriter(Signals(self.plant, self.tags), self, **{"scan_s": 0} | options)

    def _count_down(self):
        self.requests_to_live -= 1
        if self.requests_to_live == 0:
            raise Killed

    def read(self, names):
        self._count_down()
        if self.down:
            return {name: self._missing(name, "The link is down.") for name in names}
        return {name: reading(self.tags[name], self.tags.encode(name, self.levels[name])) for name in names}

    def write(self, values):
        ((name, value),) = values.items()
        self._count_down()
        if self.down:
            raise LinkError("The link is down.")
        self.levels[name] = self.on_write(name, self.tags[name].decode(self.tags.encode(name, value)))
        self.written.append(name)
        self.check(name)
        self._count_down()

    def check(self, name):
        pump = name.rpartition(".")[0]
        part = self.plant.actuators[pump]
        low, high = operating_ranges_m(self.plant)[part.tank]
        assert low - 1e-6 <= self.levels[name] <= high + 1e-6 or self.levels[name] == self.originals[name]
        sign = -1 if part.fills else 1
        band = sign * (self.levels[f"{pump}.start_level"] - self.levels[f"{pump}.stop_level"])
        assert band >= self.least_gap_m - 1e-6 and band > 0, self.levels
        for duty in self.plant.duty.values():
            for side in ("start", "stop"):
                own = [name for each in duty.pumps if (name := f"{each}.{side}_level") in self.levels]
                was, now = ([sign * held[each] for each in own] for held in (self.originals, self.levels))
                assert pump not in duty.pumps or was != sorted(was) or now == sorted(now), self.levels

    def scan(self, observation):
        before = dict(self._on)
        for name, part in self.plant.actuators.items():
            if f"{name}.start_level" in self.levels:
                sign, level = -1 if part.fills else 1, observation.level_m(part.tank)
                start, stop = self.levels[f"{name}.start_level"], self.levels[f"{name}.stop_level"]
                self._on[name] = sign * level > sign * start or (
                    before[name] and not sign * level < sign * stop
                )
        runs = dict(self._on)
        for name, duty in self.plant.duty.items():
            self._leads[name] += any(map(before.get, duty.pumps)) and not any(map(self._on.get, duty.pumps))
            for role, owner in enumerate(duty.pumps):
                runs[duty.pumps[(role + self._leads[name]) % len(duty.pumps)]] = self._on[owner]
        return [float(run) for run in runs.values()]

    def reads_at_once(self, names):
        return True

    def close(self):
        pass
