import json
from pathlib import Path

import pytest

import clickcal
from benchmarks.auction import PUBLISHED


def simulate(**options):
    return clickcal.simulate_auction(record=False, **options)


def test_the_default_market_hides_its_skew_overall_and_pays_for_it():
    raw, calibrated, true = simulate()["scores"].values()
    assert raw["ratio"] == pytest.approx(1, abs=0.01)
    assert raw["winner_ratio"] > 1.1
    assert calibrated["winner_ratio"] == pytest.approx(1, abs=0.04)
    assert raw["value_high"] < calibrated["value_low"] < true["value"]
    assert not Path("clickcal-data").exists()


def test_without_a_skew_calibration_changes_next_to_nothing():
    assert simulate(skew=1)["scores"]["calibrated"]["value_change"] == pytest.approx(0, abs=0.002)


def test_budgets_hold_and_pacing_spreads_them():
    eager, paced = (simulate(requests=5000, budget=15, pacing=pacing) for pacing in (False, True))
    for line in eager["segments"] + paced["segments"]:
        if line["dimension"] == "advertiser":
            assert all(own["revenue"] <= 15 for own in line["scores"].values())
    halfway = len(paced["spend"]["raw"]["y"]) // 2
    assert paced["spend"]["raw"]["y"][halfway] <= 75 < eager["spend"]["raw"]["y"][halfway]


def test_halving_every_bid_halves_revenue_and_keeps_value():
    whole, half = (simulate(requests=1000, multiplier=multiplier)["scores"]["raw"] for multiplier in (1, 0.5))
    assert (half["value"], half["revenue"]) == pytest.approx((whole["value"], whole["revenue"] / 2))


def test_the_pacing_market_matches_its_published_run(cli):
    policies = json.loads(cli("auction", "--market", "pacing", "--seed", 7, "--json").stdout)["policies"]
    assert {name: own["value"] for name, own in policies.items()} == pytest.approx(PUBLISHED, rel=0.05)
    for own in policies.values():
        assert 178 < own["spend"] <= 180
        assert own["surplus"] == pytest.approx(own["value"] - own["spend"])


def test_a_custom_policy_joins_the_published_ones():
    policies = simulate(market="pacing", runs=1, pacing=True, multiplier=0.5)["policies"]
    assert policies["custom"] == policies["value_paced_halfbid"]


def test_a_new_advertiser_starves_unseen_until_exploration_frees_it():
    alone, explored, true = simulate(market="cold-start")["scenarios"].values()
    assert alone["new_share"] < 0.01 and alone["ratio"] == pytest.approx(1, abs=0.05)
    assert true["new_share"] > 0.4 and explored["rounds"]["new_share"][-1] > 0.3
    assert 0 < explored["explored"] <= 0.05 * 60_000
    assert alone["exploration_cost"] == 0 < explored["exploration_cost"]
    assert explored["value"] > alone["value"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--market", "fish"], "there are skew, pacing, cold-start"),
        (["--requests", 10**9], "requests is 1000000000"),
        (["--budget", "nan"], "budget is nan"),
        (["--exploration", 0.1], "no option 'exploration'"),
        (["--pacing"], "needs a budget"),
        (["--map", "map.json"], "no log was given"),
        (["holdout.parquet"], "needs a map"),
        (["--seed", 2**70], "whole number"),
    ],
)
def test_a_bad_option_gets_one_line(cli, arguments, message):
    done = cli("auction", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


@pytest.mark.parametrize("market", ["skew", "pacing", "cold-start"])
def test_a_person_is_told_that_the_money_is_simulated_and_where_the_plots_are(cli, market):
    printed = cli("auction", "--market", market, "--requests", 6000).stdout
    assert "money here is simulated" in printed
    assert "Simulated spend" in Path(printed.split("plots: ")[1].strip()).read_text(encoding="utf-8")


def test_each_run_adds_a_record_that_a_seed_can_repeat(cli):
    runs = [clickcal.simulate_auction(market="pacing", requests=200, seed=seed) for seed in (1, 1, 2)]
    assert len({run["record"] for run in runs}) == len({run["report"] for run in runs}) == 3
    assert runs[0]["policies"] == runs[1]["policies"] != runs[2]["policies"]
    assert runs[0]["checksum"] == runs[1]["checksum"] != runs[2]["checksum"]
    first = json.loads(cli("records", runs[0]["record"]).stdout)
    assert (first["seed"], first["settings"]["requests"], first["result"]["policies"]) == (1, 200, runs[0]["policies"])
    assert cli("records").stdout.count("auction") == 3
