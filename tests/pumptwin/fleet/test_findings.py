from pumptwin.fleet.ranking import case_table
from pumptwin.fleet.results import StudyResult


def cases(plant, cost, agent_cost, overflows_m3=((0, 0),), **agent):
    """A year for each pair of overflows, which are plc's and the agent's."""
    same = {"plant": plant, "inflow": "wet", "faults": "none", "duration_s": 365 * 86_400, "currency": "EUR"}
    same |= {"shortfall_m3": 0, "below_reserve_s": 0, "spills": 1, "starts": 1}
    return [
        same
        | {"controller": name, "seed": seed, "cost": own, "period_costs": [own / 2] * 2, "overflow_m3": m3}
        | more
        for seed, pair in enumerate(overflows_m3)
        for name, own, m3, more in zip(("plc", "agent"), (cost, agent_cost), pair, ({}, agent), strict=True)
    ]


def said(*stations):
    found = StudyResult("fleet", case_table([case for own in stations for case in own])).to_dict()["findings"]
    return [each["text"] for each in found]


def test_the_station_that_saves_most_is_the_one_that_saves_most_money():
    (verdict,) = said(cases("small", 1000, 600), cases("large", 100_000, 90_000))
    assert verdict.endswith("does no harm. large saves most: 10,000 EUR a year (10.0%) with agent.")


def test_years_that_overflow_more_are_harm_though_the_sum_is_less():
    years = [(100, 1100), (100, 150), (100, 120), *[(1000, 500)] * 7]
    assert said(cases("a", 1000, 600, years)) == [
        "No controller clearly saves money without doing harm.",
        "At a, agent did more harm than plc in 3 of 10 cases. "
        "The worst overflowed 1,100 m³ against 100 m³, 11 times as much.",
    ]


def test_a_saving_of_the_guards_is_not_the_agents():
    verdict, guarded = said(cases("a", 1000, 600, guard_share=0.999))
    assert verdict.startswith("No controller") and "overrode agent on 99.9% of the steps" in guarded
