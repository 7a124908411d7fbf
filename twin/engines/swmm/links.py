"""Each link that leaves a tank, with the route beyond it, as a table of the plant file."""

from collections import defaultdict

from twin.engines.swmm import openings, pumps
from twin.engines.swmm.model import Keys, Part
from twin.engines.swmm.rules import Rules, Switch
from twin.engines.swmm.sewers import Route, Sewers, travel_time_s
from twin.model.parts import Tank


class Links:
    def __init__(self, sewers: Sewers, tanks: dict[str, Tank], peak_m3s: float) -> None:
        self.model, self.sewers, self.tanks, self.peak_m3s = sewers.model, sewers, tanks, peak_m3s
        self.rules = Rules(self.model)
        self._full_lifts_m: dict[str, float] = {}

    def tables(self) -> Keys:
        model = self.model
        found: dict[str, dict[str, Keys]] = defaultdict(dict)
        leaving = {name: link for name, link in model.links.items() if link.from_node in self.tanks}
        routes = {name: self.sewers.route(link.to_node) for name, link in leaving.items()}
        for name, link in leaving.items():
            if routes[name].tank == link.from_node:
                model.leave_out("a link that leads back to its own tank.", name)
                continue
            with model.reading(f"link {model.spelt(name)}"):
                table, keys = self._work(link, routes[name])
            found[table][name] = keys | self._ends(link, routes[name])
        self.rules.report_unused()
        mains = pumps.add_friction(model, found["pumps"], routes, self._full_lifts_m)
        spelt = {table: {model.spelt(name): parts[name] for name in parts} for table, parts in found.items()}
        return spelt | {"mains": mains}

    def _ends(self, link: Part, route: Route) -> Keys:
        source = {"from": self.model.spelt(link.from_node)}
        if route.tank is None:
            return source
        pipes = route.pipes[len(pumps.rising_main(route)) if link.section == "PUMPS" else 0 :]
        # A single conduit between two tanks is left without a travel time, so that water can flow back.
        if pipes and link.section == "CONDUITS":
            pipes = (self.sewers.pipes[link.name], *pipes)
        return source | {"to": self.model.spelt(route.tank), "travel_time_s": travel_time_s(pipes)}

    def _work(self, link: Part, route: Route) -> tuple[str, Keys]:
        model, tank = self.model, self.tanks[link.from_node]
        if link.section == "PUMPS":
            return "pumps", self._pump(link, route)
        if link.section == "WEIRS":
            return "weirs", self._opening(link, route, openings.weir(model, link, tank), "crest_m")
        if link.section == "CONDUITS":
            keys = openings.conduit(model, self.sewers.pipes[link.name], tank)
        elif link.section == "OUTLETS":
            keys = openings.outlet(model, link, tank)
        elif switch := self.rules.switch(link, route.tank):
            return "valves", openings.gate(model, link, tank) | self._levels(link, switch)
        else:
            keys = openings.orifice(model, link)
        return "orifices", self._opening(link, route, keys, "invert_m")

    def _pump(self, pump: Part, route: Route) -> Keys:
        model, well = self.model, self.tanks[pump.from_node]
        outlet_m = pumps.outlet_m(self.sewers, pump, route)
        upper = self.tanks.get(route.tank or "")
        top_m = max(outlet_m, upper.floor_m + upper.height_m) if upper else outlet_m
        self._full_lifts_m[pump.name] = top_m - well.floor_m - well.height_m
        if pump.curve_name == "*":
            keys: Keys = {"flow_m3s": self.peak_m3s, "variable_speed": True}
            model.assume("an ideal pump is given the model's whole peak inflow. Set its flow_m3s.", pump.name)
        else:
            keys = pumps.delivery(model, pump, well, top_m - well.floor_m)
        if route.pipes or not route.tank:
            keys["outlet_m"] = outlet_m
        switch = self.rules.switch(pump, route.tank) or self.rules.own_switch(pump, well.height_m)
        return keys | self._levels(pump, switch)

    def _levels(self, link: Part, switch: Switch) -> Keys:
        model, tank = self.model, self.tanks[switch.tank]
        if max(switch.start_m, switch.stop_m) > tank.height_m + 0.001:
            model.assume("a switch level above the top of its tank is lowered to the top.", link.name)
        start_m, stop_m = min(switch.start_m, tank.height_m), min(switch.stop_m, tank.height_m)
        between = min(start_m, stop_m) <= tank.initial_level_m <= max(start_m, stop_m)
        if between and start_m != stop_m and getattr(link, "status", "ON") == "ON":
            model.assume("it begins off, as everything does in the twin.", link.name)
        if switch.tank != link.from_node:  # it is their order that says which tank works the link
            start_m = min(start_m, stop_m - 0.001)
        return {"start_level_m": max(start_m, 0.0), "stop_level_m": stop_m}

    def _opening(self, link: Part, route: Route, keys: Keys, sill: str) -> Keys:
        model, tank = self.model, self.tanks[link.from_node]
        if keys[sill] > tank.height_m:
            keys[sill] = tank.height_m
            model.assume("it lies above the top of its tank, so nothing passes it.", link.name)
        flap = getattr(model.losses.get(link.name, link), "has_flap_gate", False)
        if flap and link.section != "CONDUITS":
            model.leave_out("the head that a flap gate loses.", link.name)
        sill_m = tank.floor_m + keys[sill]
        if route.tank:
            lower = self.tanks[route.tank]
            if not model.dynamic and lower.floor_m + lower.height_m > sill_m:
                model.assume(
                    "the level downstream holds it back, which the model's routing ignores.", link.name
                )
            return keys | {"flap_gate": flap or not model.dynamic}
        if model.dynamic and (stage_m := self.sewers.stage_m(route.end)) > sill_m:
            model.leave_out(
                "flow back from an outfall above the sill, and the drowning of a weir.", link.name
            )
            return keys | ({} if link.section == "WEIRS" else {"outlet_m": stage_m})
        return keys
