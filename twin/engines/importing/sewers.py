"""Which nodes of a SWMM model are tanks, which sewers fill with each, and where each link out of one leads.

A tank's pool is its node, and the sewers above it that lie below its top. Its reach is that pool, and the sewers
that bring it water from other tanks. An outfall has a reach too. What enters a reach from elsewhere does not
depend on any setting, so a log can hold it. All this follows from the network alone, never from the weather.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from twin.engines.importing.swmm_runs import Survey
from twin.engines.models import Model
from twin.engines.sections import lines

LEVEL_M = 0.05  # sills within this of each other are level
CARRIED = 0.75  # of a full flow: SWMM floods the manhole by then, if the outlet runs shallow
LEAST_FALL_M = 0.0003  # that SWMM gives a level pipe
SPEED_M_S = 1.5  # of a change in flow along a sewer


def _search(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> dict[int, int]:
    """Each node that is reached, nearest first, with the node that it was reached from."""
    found = {start: start for start in starts}
    waiting = deque(found)
    while waiting:
        for other in neighbours(node := waiting.popleft()):
            if other not in found:
                found[other] = node
                waiting.append(other)
    return found


class Sewers:
    """Nodes and links go by their places in the layout. `controlled` are the links that rules act on."""

    def __init__(self, model: Model, survey: Survey, controlled: Collection[int]) -> None:
        self.nodes, self.links, self.survey = model.layout.nodes, model.layout.links, survey
        options = {words[0].upper(): words[-1].upper() for words in lines(model.text, "OPTION")}
        self.dynamic = options.get("FLOW_ROUTING", "DYNWAVE").startswith(("DYNWAVE", "DW"))
        self.leaving, self.entering = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for at, link in enumerate(self.links):
            self.leaving[link.source].append(at)
            self.entering[link.target].append(at)
        sections = {model.link(words[0].strip('"')): words for words in lines(model.text, "XSECT")}
        self._forced = {at for at, words in sections.items() if words[1].upper() == "FORCE_MAIN"}
        self._barrels = {
            at: int(words[6]) for at, words in sections.items() if words[6:] and words[6].isdigit()
        }
        self.outfalls = [at for at, node in enumerate(self.nodes) if node.kind == "outfall"]
        self.drives = [
            at
            for at, link in enumerate(self.links)
            if (link.kind == "pump" or at in controlled) and self.nodes[link.source].kind != "outfall"
        ]
        self.pool: dict[int, int] = {}  # the tank of each node that is in a pool
        self._filling: dict[int, int] = {}  # and the sewer by which it fills with that tank
        self.tanks = self._find_tanks()
        drives = set(self.drives)
        self.exits = self.drives + [
            at
            for at, link in enumerate(self.links)
            if link.source in self.pool
            and self.pool[link.source] != self.pool.get(link.target)
            and at not in drives
        ]
        self._relief = {at for node in list(self.leaving) for at in self._relief_links(node)}
        self._next = self._find_ways()

    def sill_m(self, link: int) -> float:
        """The elevation at which water enters it."""
        return float(self.nodes[self.links[link].source].floor_m + self.survey.inlet_m[link])

    def rim_m(self, node: int) -> float:
        """The elevation at which it floods."""
        return float(self.nodes[node].floor_m + self.nodes[node].height_m + self.survey.surcharge_m[node])

    def _is_gravity_sewer(self, at: int) -> bool:
        link = self.links[at]
        pumped = any(self.links[other].kind == "pump" for other in self.entering[link.source])
        return link.kind == "conduit" and at not in self._forced and not pumped

    def _well_behind(self, junction: int) -> int | None:
        """The storage unit from which a suction pipe leads straight to this junction."""
        for at in self.entering[junction] if self.dynamic else ():
            well = self.nodes[source := self.links[at].source]
            level = abs(self.sill_m(at) - well.floor_m) + abs(self.nodes[junction].floor_m - well.floor_m)
            if well.kind == "storage" and self.links[at].kind == "conduit" and level < well.height_m / 2:
                return source
        return None

    def _find_tanks(self) -> list[int]:
        self.pool |= {at: at for at, node in enumerate(self.nodes) if node.kind == "storage"}
        drives = set(self.drives)
        for link in (self.links[at] for at in self.drives):
            behind = self._well_behind(link.source) if link.kind == "pump" else None
            fed = drives.intersection(self.entering[link.source])
            self.pool.setdefault(link.source, link.source if behind is None or fed else behind)
        tanks = sorted(set(self.pool.values()))

        def filling(node: int) -> Iterator[int]:
            tank = self.nodes[self.pool[node]]
            for at in self.entering[node]:
                source = self.links[at].source
                low = self.sill_m(at) < tank.floor_m + tank.height_m and self.nodes[source].kind != "outfall"
                if low and source not in self.pool and at not in drives and self._is_gravity_sewer(at):
                    self.pool[source], self._filling[source] = self.pool[node], at
                    yield source

        _search(list(self.pool) if self.dynamic else (), filling)
        return tanks

    @cached_property
    def pools(self) -> dict[int, tuple[list[int], list[int]]]:
        """Each tank's nodes, and the conduits that fill with them."""
        pools: dict[int, tuple[list[int], list[int]]] = {tank: ([], []) for tank in self.tanks}
        for node, tank in self.pool.items():
            pools[tank][0].append(node)
            pools[tank][1].extend(
                at for at in self.entering[node] if self.dynamic and self._is_gravity_sewer(at)
            )
        return pools

    def _relief_links(self, node: int) -> list[int]:
        """The ways out that water takes only when the usual one cannot cope."""
        gravity = [at for at in self.leaving[node] if self.links[at].kind != "pump"]
        pumped = len(gravity) < len(self.leaving[node])
        lowest_m = self.nodes[node].floor_m if pumped else min(map(self.sill_m, gravity), default=0.0)
        return [at for at in gravity if self.sill_m(at) > lowest_m + LEVEL_M]

    def _sources(self, node: int) -> list[int]:
        return [self.links[at].source for at in self.entering[node] if at not in self._relief]

    def _find_ways(self) -> dict[int, int]:
        """For each node, the next on its way to a pool or an outfall: the usual way if there is one."""
        ways = _search([*self.pool, *self.outfalls], self._sources)

        def either_way(node: int) -> list[int]:
            ends = [self.links[at].source for at in self.entering[node]]
            return ends + [self.links[at].target for at in self.leaving[node]]

        return _search(ways, either_way) | ways

    def way(self, node: int) -> list[int]:
        """The nodes from this one to a pool or an outfall. In a dead end, that node alone."""
        way = [node]
        while (following := self._next.get(way[-1], way[-1])) != way[-1]:
            way.append(following)
        return way

    @cached_property
    def _ends(self) -> dict[int, int]:
        ends: dict[int, int] = {}
        for node in self._next:
            if node not in ends:
                way = [node]
                while way[-1] not in ends and self._next[way[-1]] != way[-1]:
                    way.append(self._next[way[-1]])
                ends |= dict.fromkeys(way, ends.get(way[-1], self.pool.get(way[-1], way[-1])))
        return ends

    def end(self, node: int) -> int | None:
        """The tank or the outfall that it drains to."""
        return self._ends.get(node)

    def pipes(self, link: int) -> list[int]:
        """The links that carry on what this one delivers."""
        way = self.way(self.links[link].target)
        return [
            next(at for at in self.leaving[node] + self.entering[node] if following in self.links[at][2:])
            for node, following in pairwise(way)
        ]

    def travel_time_s(self, link: int) -> float:
        pipes = [at for at in self.pipes(link) if self._is_gravity_sewer(at)]
        return float(np.sum(self.survey.length_m[pipes])) / SPEED_M_S

    def _capacity_m3s(self, pipe: int) -> float:
        """Its full flow by Manning, with the water at the rim of its manhole if the model lets it surcharge."""
        link, survey = self.links[pipe], self.survey
        outlet_m = self.nodes[link.target].floor_m + survey.outlet_m[pipe]
        fall_m = max(abs(self.sill_m(pipe) - outlet_m), LEAST_FALL_M)
        head_m = self.rim_m(link.source) - outlet_m - survey.depth_m[pipe] if self.dynamic else fall_m
        # A dummy conduit has no section, and passes on whatever comes.
        full_m3s = CARRIED * (survey.full_m3s[pipe] or np.inf) * np.sqrt(max(head_m / fall_m, 1))
        return float(min(full_m3s, survey.limit_m3s[pipe] or np.inf)) * max(self._barrels.get(pipe, 1), 1)

    def carried_m3s(self, link: int) -> float:
        """The most that the sewers below a link take without flooding, including those that fill with the next tank."""
        last, pipes = self.way(self.links[link].target)[-1], self.pipes(link)
        while last in self._filling:
            pipes.append(self._filling[last])
            last = self.links[pipes[-1]].target
        return min((self._capacity_m3s(at) for at in pipes if self._is_gravity_sewer(at)), default=np.inf)

    def summit_m(self, pump: int) -> float:
        """The highest point that its water has to pass."""
        crowns_m = [
            self.nodes[self.links[at].target].floor_m + self.survey.outlet_m[at] + self.survey.depth_m[at] / 2
            for at in self.pipes(pump)
        ]
        return float(max([self.nodes[self.links[pump].target].floor_m, *crowns_m]))

    @cached_property
    def reach(self) -> dict[int, int]:
        """The tank or outfall of each node that is in a reach."""

        def onward(node: int) -> list[int]:
            usual = [self.links[at].target for at in self.leaving[node] if at not in self._relief]
            return [] if node in self.pool else [*usual, self._next.get(node, node)]

        starts = [*self.pool, *self.outfalls, *(self.links[at].target for at in self.exits)]
        return {node: end for node in _search(starts, onward) if (end := self.end(node)) is not None}

    def boundaries(self) -> dict[int, tuple[list[int], list[int], list[int]]]:
        """For each tank and outfall: the nodes of its reach, and the links into and out of it that are no exits."""
        found: dict[int, tuple[list[int], ...]] = {end: ([], [], []) for end in (*self.tanks, *self.outfalls)}
        exits = set(self.exits)
        for node, end in self.reach.items():
            found[end][0].append(node)
        for at, link in enumerate(self.links):
            source, target = self.reach.get(link.source), self.reach.get(link.target)
            if source != target and at not in exits:
                for own, side in ((target, 1), (source, 2)):
                    if own is not None:
                        found[own][side].append(at)
        return {end: (nodes, into, out) for end, (nodes, into, out) in found.items()}

    def brooks(self) -> list[int]:
        """The outfalls that water reaches only by way of an overflow."""
        drives = (self.links[at] for at in self.drives)
        heads = [at for at in range(len(self.nodes)) if not self.entering[at]]
        pumped = [link.target for link in drives if link.kind == "pump"]
        usual = _search(
            heads + pumped,
            lambda node: [self.links[at].target for at in self.leaving[node] if at not in self._relief],
        )
        return [at for at in self.outfalls if at not in usual]
