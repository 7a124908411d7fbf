"""Every command counts the breaches of operating rules, whoever is in control."""

import pumptwin
from pumptwin.cli.output import print_summary
from pumptwin.report.findings import alarms_of
from tests.pumptwin.api.test_drive import supervisor
from tests.pumptwin.shadow.stations import STORM, history

RULED = STORM.changed(
    pumps={"p3": {"variable_speed": True}}, rules={"well": {"min_running": 1, "max_speed": 0.9}}
)


def test_the_terminal_and_the_page_name_the_broken_rule(tmp_path, capsys):
    summary = pumptwin.run(RULED, duration="2d", trace=True)
    count = summary.to_dict()["results"][0]["rule_breaches"]["min_running"]
    print_summary(summary.to_dict())
    summary.save(tmp_path / "out")
    assert count > 5
    for shown in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert "reaches" in shown
        assert f"well broke the rule min_running {count} times" in shown


def test_shadow_counts_the_breaches_of_the_real_station(tmp_path):
    history().write_csv(tmp_path / "log.csv")
    true = pumptwin.run(RULED, duration="5d", storms=True, seed=3).results[0].rule_breaches
    summary = pumptwin.shadow(RULED, "plc", log=tmp_path / "log.csv", out=tmp_path / "trial").to_dict()
    assert summary["results"][0]["rule_breaches"] == true
    assert [each.kind for each in alarms_of(summary, RULED) if each.controller == "real"].count(
        "rule"
    ) == sum(map(bool, true.values()))


def test_drive_counts_what_the_station_did():
    class Idle:
        def decide(self, observation):
            return 0

    plant = pumptwin.load_plant("poster").changed(
        step_s=0.01, control_interval_s=0.01, rules={"tank": {"min_running": 1}}
    )
    with supervisor(plant) as plc, pumptwin.connect(plc.urls[0], pumptwin.default_tags(plant)) as link:
        link.write({"tank.level": 1.0})
        seen = pumptwin.drive(plant, plc.urls[0], Idle(), allow_writes=True, guard=False, duration=0.3)
    assert seen.to_dict()["results"][0]["rule_breaches"] == {"min_running": 1}


def test_stress_shows_the_breaches_in_each_test(capsys):
    summary = pumptwin.stress(RULED, "plc", duration="2d").to_dict()
    print_summary(summary)
    assert all(test["results"][0]["rule_breaches"]["min_running"] for test in summary["stress"]["tests"][:2])
    assert "rules broken" in capsys.readouterr().out
