import numpy as np
import pandas as pd
import pytest

import clickcal
from clickcal.errors import ClickcalError
from clickcal.times import DAY, HOUR

START = 1_772_000_000


@pytest.fixture
def day(rows):
    """Calibrated impressions, and all their clicks after exponential delays of this mean."""

    def build(size, delay, hours=48):
        log = rows(size).assign(id=range(size), ts=START + np.linspace(0, hours * HOUR, size))
        clicks = log.loc[log.clicked == 1, ["id", "ts"]]
        clicks["ts"] += np.minimum(np.random.default_rng(1).exponential(delay, len(clicks)), DAY - 1)
        return log, clicks

    return build


def report(log, clicks, **options):
    return clickcal.evaluate(log.drop(columns="clicked", errors="ignore"), "device", clicks=clicks, **options)


def test_each_click_is_counted_once_or_accounted_for():
    shown = [(1, 0, 0.1), (1, 600, 0.2), (2, 0, 0.1), (2, 3, 0.1), (3, 0, 0.1), (4, 0, 0.1), (5, 0, 0.1), (6, 0, 0.1)]
    log = pd.DataFrame(shown, columns=["id", "ts", "score"]).assign(clicked=[None] * 6 + [0, 1])
    events = [(1, 700), (1, 800), (2, -60), (3, 90_000), (4, -900), (5, 5), (6, 5), (9, 0)]
    clicks = pd.DataFrame(events, columns=["id", "ts"])
    result = clickcal.evaluate(log.assign(ts=log.ts + START), clicks=clicks.assign(ts=clicks.ts + START))
    assert (result.overall["impressions"], result.overall["clicks"], result.read.repeated_impressions) == (7, 4, 1)
    counts = [result.read.join[name] for name in ("matched", "repeated", "unmatched", "too_late", "too_early")]
    assert counts == [4, 1, 1, 1, 1]
    with pytest.raises(ClickcalError, match="No click matches"):
        clickcal.check(log.drop(columns="clicked"), clicks=clicks.assign(id="x", ts=0))


def test_the_ads_of_one_request_are_no_retries_although_their_scores_are_equal():
    log = pd.DataFrame({"id": "a", "ts": START + np.arange(3), "score": 0.1, "slot": ["top", "side", "top"]})
    clicks = pd.DataFrame({"id": ["a"], "ts": [START + 10]})
    result = clickcal.evaluate(log, "slot", clicks=clicks)
    assert (result.overall.impressions, result.read.repeated_impressions) == (2, 1)
    assert clickcal.diagnose(log, clicks=clicks).impressions == 2


def test_a_complete_click_log_gives_the_figures_of_the_labels(day):
    log, clicks = day(6000, 600)
    joined, labelled = report(log, clicks), clickcal.evaluate(log, "device")
    for name in ("ratio", "low", "log_loss"):
        assert joined.overall[name] == pytest.approx(labelled.overall[name])
    assert not joined.notes


@pytest.mark.parametrize(("delay", "early"), [(600, 9 * HOUR), pytest.param(5 * HOUR, 0, marks=pytest.mark.slow)])
def test_young_labels_are_allowed_for(day, delay, early):
    log, clicks = day(100_000, delay)
    seen = clicks[clicks.ts <= log.ts.max() - early]
    stray = pd.DataFrame({"id": [0], "ts": START + 400 * DAY})
    assert log.score.sum() / len(seen) > 1.1
    result = report(log, pd.concat([seen, stray]))
    assert result.overall["ratio"] == pytest.approx(1, abs=0.025) and "still to come" in " ".join(result.notes)
    fitted = clickcal.fit(log.drop(columns="clicked").assign(score=log.score * 1.3), "device", clicks=seen)
    assert fitted.apply(log.score * 1.3, log).sum() / log.score.sum() == pytest.approx(1, abs=0.025)


def test_lost_clicks_hold_back_a_pass_but_those_of_other_hours_do_not(day):
    log, clicks = day(150_000, HOUR, hours=24)
    middle = log[log.ts.between(START + 8 * HOUR, START + 20 * HOUR)].drop(columns="clicked")
    assert report(middle, clicks).read.join.uncounted_share < 0.01
    low = log.drop(columns="clicked").assign(score=log.score * 0.9)
    result = clickcal.check(low, "band", clicks=clicks.assign(id=clicks.id.where(clicks.id % 10 > 0, -clicks.id)))
    assert result.read.join.uncounted_share == pytest.approx(1 / 9, abs=0.02)
    assert result.verdict == "inconclusive"


def test_sampled_impressions_explain_their_unmatched_clicks(day):
    log, clicks = day(40_000, 60)
    assert report(log[::4].assign(weight=4), clicks).read.join.uncounted_share < 0.05


def test_only_events_of_the_models_outcome_count_within_its_window():
    log = pd.DataFrame({"id": [1, 2], "ts": START, "score": 0.1, "device": "pc"})
    both = pd.concat([log.assign(model="ctr"), log.assign(model="cvr", outcome="sale")])
    events = pd.DataFrame(
        {"id": [1, 2, 1], "ts": START + np.array([5, 5, 9 * DAY]), "outcome": [None, "click", "sale"]}
    )
    found = [report(both, events, model=model, outcomes={"sale": "30d"}) for model in ("ctr", "cvr")]
    assert [(each.read.outcome, each.overall["clicks"]) for each in found] == [("click", 2), ("sale", 1)]
    with pytest.raises(ClickcalError, match="several outcomes"):
        report(both.drop(columns="model"), events, outcomes={"sale": "30d"})
    own = report(log.assign(outcome=["won", "lost"]), events[:2].assign(outcome="valid"))
    assert (own.read.outcome, own.overall["clicks"]) == ("click", 2)


def counted(log):
    groups = log.groupby(["device", "score"], as_index=False)
    return groups.agg(impressions=("clicked", "size"), clicks=("clicked", "sum"), predicted=("score", "sum"))


def test_a_table_of_counts_gives_the_verdict_of_its_single_rows(rows):
    log = rows(30_000).round({"score": 2})
    log.loc[log.device == "tv", "score"] /= 2
    table, names = counted(log), ("value", "verdict", "impressions", "clicks", "ratio", "low", "high")
    empty = pd.DataFrame({"device": ["pc"], "impressions": 0, "clicks": 0})
    single = clickcal.check(log, "device")
    for counts in (table.drop(columns="score"), pd.concat([table, empty]).drop(columns="predicted")):
        result = clickcal.check(counts, "device")
        assert result.read.counts and result.verdict == single.verdict == "fail"
        for ours, theirs in zip(result.segments, single.segments, strict=True):
            assert [ours[name] for name in names] == pytest.approx([theirs[name] for name in names])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"clicks": 11}, "clicks is 11"),
        ({"predicted": 10.5}, "predicted is 10.5"),
        ({"clicks": None}, "clicks is empty"),
    ],
)
def test_counts_that_cannot_be_are_refused(change, words):
    with pytest.raises(ClickcalError, match=f"row 1: {words}"):
        clickcal.evaluate([{"impressions": 10, "clicks": 1, "predicted": 1.0} | change])


def test_a_log_of_single_rows_may_have_columns_named_like_counts(rows):
    log = rows().assign(impressions="many", clicks=-1)
    assert clickcal.evaluate(log, "clicks").overall["clicks"] == log.clicked.sum()


@pytest.mark.slow
def test_real_thirty_day_delays_are_allowed_for(real_data):
    from benchmarks.logs_labels import criteo_cuts

    cuts = list(criteo_cuts(real_data("criteo_sponsored_search.csv.gz"), count=10, hours=72))
    assert sum(cut.expected for cut in cuts) / sum(cut.seen for cut in cuts) == pytest.approx(1, abs=0.05)
    assert "fail" not in [cut.verdict for cut in cuts]
