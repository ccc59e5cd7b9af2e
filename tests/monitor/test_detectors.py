"""The drift tests, the holds and the watermark, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickcal.alerts import drift
from clickcal.alerts.drift import DriftTests
from clickcal.alerts.history import History, HistoryBuffer, best_run
from clickcal.alerts.hold_detector import HoldDetector
from clickcal.calibration.completeness import ClickFeed
from clickcal.calibration.impressions import ClickArrivals
from clickcal.calibration.segments import OVERALL, Segment
from clickcal.calibration.tracking.score_steps import ScoreStep
from clickcal.calibration.tracking.segment_index import SegmentIndex
from clickcal.times import HOUR, MINUTE, SLOT

A, B = Segment("site", "a"), Segment("site", "b")
INDEX = SegmentIndex(("site",), [OVERALL, None, A, B])
BINS = np.arange(144)


def history(clicks_a=1.0, clicks_b=1.0, scores_a=1.0, seed=0):
    """Twelve hours in which the sites expect 10 and 20 clicks a bin, times these factors."""
    usual = np.ones((144, 1)) * [10, 20]
    factors = [np.column_stack(np.broadcast_arrays(BINS * 0 + a, b)) for a, b in ((clicks_a, clicks_b), (scores_a, 1))]
    clicks, expected = np.random.default_rng(seed).poisson(usual * factors[0]), usual * factors[1]
    fields = [clicks, clicks, expected, expected, expected, 25 * usual, expected, expected]
    sums = np.array([np.column_stack([each.sum(axis=1), 0 * BINS, each]) for each in fields], float)
    return History(SLOT * np.arange(145.0), sums)


def detector(*arguments, **factors):
    return HoldDetector(history(*arguments, **factors), INDEX, 1.0, 0.0)


def held(*arguments, **factors):
    return [hold for hold in detector(*arguments, **factors).find([], 0) if hold.confirmed]


def step(factor, start=120, end=144):
    return np.where((start <= BINS) & (end > BINS), factor, 1)


def test_an_abrupt_step_everywhere_is_held_as_one():
    [hold] = held(step(0.65), step(0.65))
    assert (hold.segment, hold.end) == (OVERALL, None)
    assert (hold.start / SLOT, hold.factor) == (pytest.approx(119, abs=3), pytest.approx(0.65, abs=0.06))


def test_a_burst_in_one_segment_is_held_there_for_as_long_as_it_lasted():
    [hold] = held(step(4, 100, 112))
    assert (hold.segment, hold.start / SLOT, hold.end / SLOT) == (A, 99, 113)


@pytest.mark.parametrize(
    "factors",
    [
        {},
        {"clicks_b": step(0.78)},
        {"clicks_a": 1 + 0.003 * np.maximum(BINS - 40, 0), "clicks_b": 1 + 0.003 * np.maximum(BINS - 40, 0)},
        {"scores_a": step(3)},
        {"scores_a": step(3), "clicks_a": step(3)},
    ],
    ids=["calm", "moderate", "gradual", "scores alone", "both"],
)
def test_what_is_not_held(factors):
    assert held(**factors) == []


def test_a_burst_that_makes_up_for_lost_clicks_leaves_none_of_them_believed():
    found = detector(step(2), step(0.5)).find([], 0)
    assert {hold.segment for hold in found} >= {A, OVERALL}


def test_a_decided_step_in_the_scores_excuses_no_burst_of_its_size():
    traffic = history(step(3))
    traffic.raw[120:] *= 3
    release = ScoreStep(120 * SLOT, np.array([np.log(3), 0]), np.zeros(2))
    assert not any(each.confirmed for each in HoldDetector(traffic, INDEX, 1.0, 0.0).find([], 0))
    [hold] = [each for each in HoldDetector(traffic, INDEX, 1.0, 0.0, [release]).find([], 0) if each.confirmed]
    assert hold.segment == A


STEPS = st.builds(step, st.sampled_from([0, 0.1, 0.5, 2, 30]), st.integers(0, 143), st.integers(1, 144))


@given(st.lists(STEPS, min_size=4, max_size=4))
def test_any_steps_give_holds_that_can_be_reviewed(steps):
    first, later = detector(steps[0], steps[1]), detector(steps[0] * steps[2], steps[1] * steps[3])
    holds = [hold for hold in first.find([], 0) if hold.is_kept_out]
    holds = [*filter(None, (later.reviewed(hold, holds) for hold in holds))]
    for hold in (*holds, *later.find(holds, 0)):
        assert 0 <= hold.start < (hold.end or np.inf)
        assert 0 < hold.factor < np.inf


def test_a_hold_goes_once_its_clicks_have_come():
    [hold] = held(step(0.5), step(0.5))
    assert detector(step(0.5), step(0.5)).reviewed(hold).start == hold.start
    assert detector().reviewed(hold) is None


@pytest.mark.parametrize(("factor", "fires"), [(1, False), (1.03, False), (1.3, True), (0.7, True)])
def test_drift_tests_fire_only_outside_the_tolerance(factor, fires):
    tests = DriftTests.start().step(history(scores_a=factor), np.ones((144, 4), bool), np.full(4, 0.05), 1.0)
    assert (tests.evidence[0, :, 2].max() >= drift.THRESHOLD) == fires
    assert tests.evidence[0, :, 3].max() < drift.THRESHOLD


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=12))
def test_the_best_run_has_the_largest_sum(values):
    first, end = best_run(np.array(values, float))
    assert sum(values[first:end]) == max(sum(values[a:b]) for a in range(13) for b in range(13))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(1, 4)), max_size=12))
def test_a_buffer_joins_any_sequence_of_histories(changes):
    buffer, parts, rng = HistoryBuffer(), [], np.random.default_rng(0)
    for dropped, rewound, added in changes:
        parts = parts[dropped : max(len(parts) - rewound, 0)]
        parts += [History(np.arange(7.0), rng.random((8, 6, 4))) for _ in range(added)]
        assert (buffer.joined(parts, 4).sums == np.concatenate([part.sums for part in parts], axis=1)).all()


def feed_after(hours, lag):
    """A click every ten seconds, each of which arrives `lag(click, number)` seconds after its time."""
    feed, clicks = ClickFeed(), np.arange(0, hours * HOUR, 10.0)
    arrived = clicks + lag(clicks, np.arange(len(clicks)))
    for now in SLOT * np.arange(1, 12 * hours + 1):
        new = (now - SLOT <= arrived) & (arrived < now)
        feed = ClickFeed.from_dict(feed.step(ClickArrivals(clicks[new], clicks[new], arrived[new]), now).to_dict())
    assert (arrived[clicks < feed.complete_through] < hours * HOUR).mean() > 0.995
    return hours * HOUR - feed.complete_through


@pytest.mark.parametrize(
    ("lag", "least", "most"),
    [
        (lambda click, n: 0 * click, 0, MINUTE),
        (lambda click, n: 2 * HOUR * (n % 4 == 0), 1.9 * HOUR, 2.4 * HOUR),
        (lambda click, n: (HOUR - click % HOUR) * (n % 2), 0.8 * HOUR, 1.2 * HOUR),
        (lambda click, n: np.maximum(4 * HOUR - click, 0) * (n % 2), 0, MINUTE),
    ],
    ids=["punctual", "a lagging partition", "half in hourly loads", "a backlog that is over"],
)
def test_the_watermark_is_as_far_back_as_clicks_keep_coming_late(lag, least, most):
    assert least <= feed_after(8, lag) <= most
