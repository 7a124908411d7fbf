"""How a plant's tanks feed each other."""

from twin.model.plant import Plant


def _feeders(plant: Plant) -> dict[str, list[str]]:
    feeders: dict[str, list[str]] = {name: [] for name in plant.tanks}
    for link in plant.links.values():
        if link.source and link.to:
            feeders[link.to].append(link.source)
    return feeders


def downstream_order(plant: Plant) -> list[str]:
    """Each tank before those that it feeds, as far as loops allow."""
    feeders, path = _feeders(plant), list(reversed(plant.tanks))
    order: dict[str, None] = {}
    while path:
        if feeders[path[-1]]:
            path.append(feeders[path[-1]].pop())
        else:
            order.setdefault(path.pop())
    return list(order)


def networks(plant: Plant) -> list[set[str]]:
    """The sets of tanks that links join."""
    joined = {name: {name} for name in plant.tanks}
    for link in plant.links.values():
        if link.source and link.to:
            both = joined[link.source] | joined[link.to]
            joined.update(dict.fromkeys(both, both))
    return [own for name, own in joined.items() if name == min(own)]


def usual_inflows_m3s(plant: Plant) -> dict[str, float]:
    """The mean of each tank's own inflows, and of all those above it."""
    feeders, flows_m3s = _feeders(plant), dict.fromkeys(plant.tanks, 0.0)
    for inflow in plant.inflows.values():
        flows_m3s[inflow.to] += inflow.mean_m3s
    for name in downstream_order(plant):
        flows_m3s[name] += sum(flows_m3s[source] for source in dict.fromkeys(feeders[name]))
    return flows_m3s
