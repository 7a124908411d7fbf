"""The bill through the front door: its currency, and a price file that changes beside a real station."""

import re
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pytest import approx

import pumptwin
from pumptwin.cli.output import print_summary
from pumptwin.shadow.monitor import Monitor
from pumptwin.shadow.outcome import read_journal
from pumptwin.shadow.polling import poll
from tests.pumptwin.api.test_drive import supervisor
from tests.pumptwin.shadow.stations import STORM, Replayed, history, trial_in
from twin import current_prices
from twin.wording import amount

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "bills.md").read_text(encoding="utf-8")
CHARGE = {"price_per_kw": 8}


@pytest.fixture(autouse=True)
def always_looking(monkeypatch):
    monkeypatch.setattr(current_prices, "LOOK_EVERY_S", 0)


def download(file, start, hours, price):
    rows = [f"{(start + timedelta(hours=hour)).isoformat()},{price}" for hour in range(hours)]
    file.write_text("\n".join(["time,price (EUR/kWh)", *rows]))


def with_tariff(plant, **tariff):
    return plant.changed(tariff=None).changed(tariff=tariff)


class Listener:
    def __init__(self, each=lambda count: None):
        self.each, self.seen = each, []

    def __deepcopy__(self, memo):
        return self

    def decide(self, observation):
        self.seen.append((observation.price_per_kwh, observation.prices, observation.month_peak_kw))
        self.each(len(self.seen))
        return 1.0


def test_the_guides_tariff_shows_its_currency_and_its_demand_charge(tmp_path, capsys):
    tariff = re.search("```toml\n(.*?)```", GUIDE, re.DOTALL)[1]
    (tmp_path / "plant.toml").write_text(STORM.changed(tariff=None).to_toml() + tariff)
    summary = pumptwin.run(tmp_path / "plant.toml", duration="2d", trace=True)
    summary.save(tmp_path / "out")
    (result,) = summary.to_dict()["results"]
    assert result["demand_cost"] == approx(8 * result["peak_kw"] * 2 / 31, rel=0.05)
    print_summary(summary.to_dict())
    assert re.search("Cost, GBP +Demand charge", capsys.readouterr().out)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for cost in (result["cost"], result["demand_cost"], result["pumps"]["p1"]["cost"]):
        assert f"{amount(cost)} GBP" in page


def test_a_study_adds_up_each_currency_apart(tmp_path):
    for code in ("EUR", "SEK"):
        (tmp_path / f"{code}.toml").write_text(STORM.changed(name=code, tariff={"currency": code}).to_toml())
    (tmp_path / "study.toml").write_text(
        'plants = ["EUR.toml", "SEK.toml"]\ncontrollers = ["plc", "optimum"]\n[inflows.dry]\nduration = "14d"'
    )
    result = pumptwin.study(tmp_path / "study.toml", tmp_path / "out", jobs=1)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert {(row["plant"], row["currency"]) for row in result.ranking} == {("EUR", "EUR"), ("SEK", "SEK")}
    assert page.count("saved a year at those") == 2
    assert "of the fleet" not in page


def test_drive_falls_back_on_usual_prices_until_the_download_comes(tmp_path):
    file, events = tmp_path / "prices.csv", []
    now = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    download(file, now - timedelta(days=9), 48, 0.25)
    plant = with_tariff(pumptwin.load_plant("poster"), log=str(file), demand_charge=CHARGE)
    plant = plant.changed(step_s=0.01, control_interval_s=0.01)

    def after(decisions):
        if decisions == 3:
            download(file, now, 72, 0.5)
        if decisions == 6:
            raise KeyboardInterrupt

    agent = Listener(after)
    with supervisor(plant) as plc, pumptwin.connect(plc.urls[0], pumptwin.default_tags(plant)) as link:
        link.write({"tank.level": 10.0})
        seen = pumptwin.drive(
            plant, plc.urls[0], agent, allow_writes=True, guard=False, duration=60, on_event=events.append
        )
    assert [each[0] for each in agent.seen[:4]] == [0.25, 0.25, 0.25, 0.5]
    assert set(agent.seen[0][1].values) == {0.25}
    assert events[1].startswith("Read 48 samples") and "prices.csv has no price from" in events[2]
    assert "prices.csv" not in events[-1]
    total, told = (each["text"] for each in seen.to_dict()["findings"] if each["kind"] == "prices")
    assert "the cost takes the usual one" in total and told == events[2]


def test_shadow_keeps_each_days_download_over_a_restart_and_charges_for_the_peak(tmp_path):
    file, log, heard = tmp_path / "prices.csv", history(), []
    start, agent = log["time"][0], Listener()
    plant = with_tariff(STORM, log=str(file), published_at="00:00", demand_charge=CHARGE)

    def watch(first_h, last_h, downloads):
        def shown(hours, readings):
            if hours in downloads:
                download(file, start + timedelta(days=downloads[hours]), 24, 1 + downloads[hours])
            return readings

        station = Replayed(log, shown, first_s=first_h * 3600)
        with trial_in(tmp_path / "trial", agent, plant) as trial:
            watching = Monitor(trial, "test", None, heard.append)
            poll(station, watching, last_h * 3600, 30, threading.Event(), lambda _: None, station.clock)
            watching.commit()
            trial.conclude()

    download(file, start, 24, 1)
    watch(0, 12, {})
    assert "prices.csv has no price from 2024-01-02 00:00, so the usual prices stand in." in heard
    watch(12, 36, {13: 1})
    download(file, start + timedelta(days=2), 24, 3)
    watch(36, 48, {})
    outcome = read_journal(tmp_path / "trial")
    real = outcome.summary["results"][0]
    assert "no_price" not in [each["cause"] for each in outcome.verdict["left_out"]]
    assert real["demand_cost"] == approx(8 * real["peak_kw"] * 2 / 31, rel=0.05)
    assert 1.3 < (real["cost"] - real["demand_cost"]) / real["energy_kwh"] < 1.7
    assert any(peak_kw == approx(real["peak_kw"], rel=0.05) for *_, peak_kw in agent.seen)
