"""A perfect model is served within 10% of the truth in every hour, whatever happens to its data."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks import fault_worlds as faults
from benchmarks.fault_worlds import BY, INCIDENTS, TARGET, arriving_clicks, calm, hourly_ratios, schedule
from benchmarks.tracking_worlds import START, VALUES, backtest, clicks_of, world
from clickcal.jobs.run import run_jobs
from clickcal.live.reports import live_report
from clickcal.live.runtime import Runtime
from clickcal.settings import Settings
from clickcal.times import DAY, HOUR, parse_time

QUICK = (2, 5, 8, 10)


def after(fault, start=5.4, hours=12.5, seed=1):
    return fault(calm(hours, seed), start, np.random.default_rng(seed)).sort_values("ts", ignore_index=True)


def played(rows, **settings):
    return backtest(rows.drop(columns="user"), arriving_clicks(rows), BY, **settings)


@pytest.mark.parametrize(
    "incident",
    [
        pytest.param(each, id=name, marks=() if at in QUICK else pytest.mark.slow)
        for at, (name, each) in enumerate(INCIDENTS.items())
    ],
)
def test_an_incident_leaves_the_scores_right_and_is_named(incident):
    rows = after(incident.fault)
    result, served = backtest(rows if incident.with_user else rows.drop(columns="user"), arriving_clicks(rows), BY)
    assert hourly_ratios(rows, served, incident.affected).to_numpy() == pytest.approx(1, abs=0.1)
    names = {alert["name"] for alert in result["alerts"]}
    assert names - {"CalibrationDrift"} == {*incident.alerts}
    assert ("CalibrationDrift" in names) == ("ScoreShift" in names)


@pytest.mark.slow
def test_a_bot_that_is_there_from_the_start_moves_nothing():
    rows = after(faults.bot(600, length=6), start=0, hours=6)
    result, served = backtest(rows, arriving_clicks(rows), BY)
    assert hourly_ratios(rows, served, ("publisher", TARGET)).to_numpy() == pytest.approx(1, abs=0.05)
    assert {(alert["name"], alert["value"]) for alert in result["alerts"]} == {("SuspectClicks", TARGET)}


@pytest.mark.slow
@pytest.mark.parametrize("error", [1, 1.6])
def test_a_step_that_lasts_is_followed_and_its_end_at_once(error):
    rows = after(faults.lost(0.4, 7), start=4, hours=14)
    rows["score"] /= error
    result, served = played(rows, accept_after="4h")
    ratios = hourly_ratios(rows, served)
    assert ratios[3:8].to_numpy() == pytest.approx(1, abs=0.07)
    assert ratios[[9, 10]].to_numpy() == pytest.approx(0.6, abs=0.06)
    assert ratios[13] == pytest.approx(1, abs=0.1)
    [hold] = [alert for alert in result["alerts"] if alert["name"] == "SuspectClicks"]
    assert parse_time(hold["ended"]) - START == pytest.approx(8 * HOUR, abs=HOUR / 2)


OVERLAPPING = {
    "a release during an outage": (faults.lost(1, 5), faults.released(0.4, 2)),
    "a bot during an outage": (faults.lost(1, 4), faults.bot(600, length=2)),
    "a bot among hourly loads": (faults.loads(1), faults.bot(150)),
    "a bot after a release": (faults.released(5, 6), faults.bot(300, length=2)),
    "a release on a segment whose clicks are late": (
        faults.only_in("format", ["video"], faults.lagging(1, 2)),
        faults.released(3, 3, only="video"),
    ),
    "several publishers lose their clicks, and another gets a bot": (
        faults.only_in("publisher", ["p0", "p1", "p6"], faults.lost(0.9, 5)),
        faults.bot(400, length=2),
    ),
}


@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=pytest.mark.slow if at > 1 else ()) for at, name in enumerate(OVERLAPPING)]
)
def test_overlapping_faults_leave_every_segment_right(case):
    first, second = OVERLAPPING[case]
    rows = after(lambda rows, start, rng: second(first(rows, start, rng), start + 1.2, rng))
    _, served = played(rows)
    for part in faults.PARTS:
        assert hourly_ratios(rows, served, part).to_numpy() == pytest.approx(1, abs=0.1), part


@pytest.mark.slow
def test_a_loss_that_brings_the_clicks_down_to_low_scores_keeps_their_correction():
    rows = after(faults.lost(0.35, 5), start=7)
    rows["score"] *= 0.65
    result, served = played(rows)
    assert hourly_ratios(rows, served)[5:].to_numpy() == pytest.approx(1, abs=0.1)
    assert "SuspectClicks" in {alert["name"] for alert in result["alerts"]}


@pytest.mark.slow
def test_a_bot_that_was_learned_is_forgotten_when_it_stops():
    rows = after(faults.bot(1500, length=6), start=0, hours=10)
    result, served = played(rows)
    assert hourly_ratios(rows, served, ("publisher", TARGET))[7:].to_numpy() == pytest.approx(1, abs=0.1)
    assert {alert["name"] for alert in result["alerts"]} == {"CalibrationDrift"}


def through_the_service(rows, seed):
    """In half-hour batches, restarting now and then. Returns the served scores and the final report."""
    rng, clicks, settings = np.random.default_rng(seed), arriving_clicks(rows), Settings(by=BY, data="data")
    log = rows[["id", "ts", "score", *BY]].astype(dict.fromkeys(["id", *BY], str))
    log["clicked"] = rows["label"].astype("boolean")
    served, runtime = np.empty(len(rows)), Runtime(settings)
    starts = np.arange(START, rows["ts"].max(), HOUR / 2)
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        own = rows["ts"].between(start, end, inclusive="left").to_numpy()
        served[own] = runtime.maps.current("default").apply(log["score"][own], log[own])
        runtime.add_impressions(pa.Table.from_pandas(log[own], preserve_index=False))
        due = clicks[clicks["arrived"].between(start, end, inclusive="left")].sample(frac=1, random_state=rng)
        for shard in np.array_split(np.arange(len(due)), rng.integers(1, 3)):
            runtime.add_clicks(pa.Table.from_pandas(due.iloc[shard][["id", "ts"]].astype({"id": str})))
            run_jobs(runtime)
        if rng.random() < 0.15:
            runtime.close()
            runtime = Runtime(settings)
    with runtime:
        return served, live_report(runtime, "default", DAY)["overall"]


@pytest.mark.parametrize("seed", [7, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 26, 35))])
def test_a_schedule_of_faults_with_restarts_loses_nothing_and_keeps_the_bound(seed):
    names, rows = schedule(seed, hours=11)
    assert not any("release" in name for name in names)  # half-hour batches could not follow one in 15 minutes
    served, overall = through_the_service(rows, seed)
    assert hourly_ratios(rows, served).to_numpy() == pytest.approx(1, abs=0.1)
    assert overall["clicks"] == len(arriving_clicks(rows))
    assert overall["impressions"] == pd.Series(rows["id"]).nunique()


def test_one_segment_that_is_too_high_does_not_tilt_the_scores_of_another():
    hour = np.sort((rng := np.random.default_rng(3)).uniform(0, 12, 120_000))
    truth, site = rng.beta(2, 7, len(hour)).clip(0.01, 0.7), rng.choice(["high", "good"], len(hour))
    rows = pd.DataFrame({"id": range(len(hour)), "ts": START + hour * HOUR, "site": site})
    rows = rows.assign(score=np.where(site == "high", 1.3 * truth, truth), clicked=rng.random(len(hour)) < truth)
    _, served = backtest(rows, None, ("site",))
    low = (site == "good") & (truth < 0.12)
    assert served[low].sum() / truth[low].sum() == pytest.approx(1, abs=0.05)


def test_a_long_tail_of_calibrated_segments_is_served_as_it_is():
    values = VALUES | {"advertiser": ([f"a{n}" for n in range(1000)], 1 / np.arange(10, 1010))}
    rows = world(lambda rows, rng: rows, 11, days=0.3, values=values)
    _, served = backtest(rows, clicks_of(rows), tuple(values))
    assert served == pytest.approx(rows["score"].to_numpy(), rel=1e-6)
