"""Following one model's traffic: its scores, then its clicks as far as they are complete and believed."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from clickcal.alerts.history import History
from clickcal.alerts.hold_detector import HoldDetector
from clickcal.calibration.completeness import rows_within
from clickcal.calibration.delays import NO_DELAY
from clickcal.calibration.fitting.extremes import is_extreme
from clickcal.calibration.impressions import Arrivals
from clickcal.calibration.maps import Calibrator, expit, logit
from clickcal.calibration.segments import OVERALL, Dimension
from clickcal.calibration.tracking.levels import NO_LEVELS, Levels, Tracker
from clickcal.calibration.tracking.modes import time_features
from clickcal.calibration.tracking.score_steps import ScoreStep, StepDetector
from clickcal.calibration.tracking.segment_index import WHOLE, SegmentIndex, cohort_test
from clickcal.monitor.binning import Observed
from clickcal.monitor.follower import BLOCK_BINS, Account, Follower, Pass
from clickcal.monitor.guard import Guard
from clickcal.monitor.inputs import Situation
from clickcal.monitor.scores import ScoreWatch
from clickcal.monitor.side_evidence import side_log_odds, unchecked_size
from clickcal.times import DAY, HOUR, SLOT

SETTLED_SHARE = 0.9
"""Rows are settled once this share of their clicks is due."""
LAG_BINS = 36
"""Bins are five minutes wide, or wider where the unsettled rows would fill more than this many, as for conversions."""
FEWEST_BLOCKS, MOST_BLOCKS = 48, 336
CATCH_UP = 3 * DAY
"""A new monitor goes back this far, or two windows."""
NEW_FEED_LAGS = 2.25
"""For this many times `click_lag`, a new feed may be running late without having shown it."""
_ROWS, _LOOKAHEAD, _PASSES, _SIDE_EVIDENCE_FOR, _DECIDED = 200_000, 4, 6, 6 * HOUR, 4


@dataclass
class Tracking:
    index: SegmentIndex
    scores: ScoreWatch
    follower: Follower
    guard: Guard = field(default_factory=Guard)
    watched_from_start: bool = False
    reviewed_through: float = 0.0
    changed_from: float = 0.0
    """The clicks from this time on have not been searched for faults as they are now."""
    overdispersion: float = 1.0
    design_effect: float = 1.0
    """Of users' correlated clicks, as the last refit measured it."""

    def __post_init__(self) -> None:
        self.newest: Pass | None = None
        """The pass over the unsettled rows."""
        self.history: History = self.follower.history(None, len(self.index))
        self._measured_at = 0.0

    @classmethod
    def start(cls, situation: Situation, guard: Guard | None = None) -> "Tracking":
        traffic, through = situation.traffic, situation.completeness.watermark or situation.now
        begin = max(traffic.first, through - max(CATCH_UP, 2 * situation.window))
        begin = (traffic.next_time(begin) or begin) // SLOT * SLOT
        scores = traffic.rows(begin, situation.now + 1, 2000).score
        pivot = float(logit(scores[~is_extreme(scores)].mean())) if not is_extreme(scores).all() else 0.0
        return cls(
            SegmentIndex(situation.dimensions),
            ScoreWatch(StepDetector(int(begin // SLOT))),
            Follower(Tracker.start(begin, pivot)),
            guard or Guard(),
            watched_from_start=situation.now - traffic.first < 1.5 * HOUR,
        )

    @property
    def dispersion(self) -> float:
        return max(self.overdispersion, self.design_effect)

    def has_missed_much(self, situation: Situation, arrivals: Arrivals) -> bool:
        """Take note of late rows. True if so many are from before the first block that it is best to start again."""
        settled, earlier = self.follower.tracker.time, self.follower.note_late(arrivals, settling_lag(situation))
        if self.follower.tracker.time < settled:
            self.changed_from = min(self.changed_from, self.follower.tracker.time)
        return (
            earlier > 0 and earlier > 5 + sum(each.history.fitted[:, WHOLE].sum() for each in self.follower.blocks) / 4
        )

    def advance(self, situation: Situation, start: Calibrator, base: Calibrator) -> Iterator[float]:
        """Go up to the watermark. Yields the event time whenever `history` is further than ever, and at the end."""
        follower, guard, index = self.follower, self.guard, self.index
        self.scores.advance(situation.traffic, situation.now, index, start, guard.ignored)
        if (watermark := situation.completeness.watermark) is None:
            return
        end = math.nextafter(watermark, math.inf)
        lag, width = settling_lag(situation), bin_width(situation)
        block = BLOCK_BINS * width
        kept = int(np.clip(situation.window // block, FEWEST_BLOCKS, MOST_BLOCKS))
        guard.keep_only({OVERALL.dimension, *(Dimension.parse(spec).name for spec in index.tracked)}, follower.start)
        self.scores.forget(min(follower.start, watermark - situation.window))
        follower.rewind(watermark - lag / 2)
        if end <= follower.tracker.time:
            return
        passes: Counter[float] = Counter()
        self._revise(situation)
        while True:
            horizon = follower.tracker.time + _LOOKAHEAD * block
            horizon, is_last = (end, True) if horizon > end - lag else (horizon, False)
            # No block is settled before it has been searched for faults as it is now, since that would hide them.
            if is_last or horizon > self.changed_from:
                now = situation.now if is_last else horizon
                self._look_ahead(situation, base, horizon)
                passes[horizon] += 1
                if passes[horizon] < _PASSES:
                    # Where the passes do not come to agree, the last ones only add to what is not believed.
                    through = -math.inf if passes[horizon] >= _PASSES - 2 else math.inf if is_last else horizon
                    self._review(situation, now, through)
                    if self._revise(situation):
                        continue
                self.changed_from = horizon
                if is_last or horizon > self.reviewed_through:
                    self.reviewed_through = max(self.reviewed_through, horizon)
                    yield now
            while follower.tracker.time + block <= min(end - lag, horizon - block * (not is_last)):
                self._settle(situation, base, end - lag, kept)
            if is_last:
                return

    def _revise(self, situation: Situation) -> bool:
        """Tell the tracker what is known now, and say whether that is news."""
        follower, guard, excluded = self.follower, self.guard, situation.completeness.excluded
        account = Account([*self.scores.steps], [*guard.accepted], guard.held, follower.account.suspected, excluded)
        # A suspicion only keeps rows from the tracker. Any other change also changes what the search for faults sees.
        self.changed_from = min(self.changed_from, changed := follower.revise(account))
        return min(changed, follower.revise(replace(account, suspected=guard.suspected))) < math.inf

    def observe(self, situation: Situation, base: Calibrator, start: float, end: float, limit: int = _ROWS) -> Observed:
        """The rows of this time, without excluded ranges and ignored users."""
        observed = Observed.of(situation.traffic.rows(start, end, limit), situation.completeness, self.index, base)
        if not observed.rows.user.any():
            return observed
        rate = expit(observed.terms.base) * observed.terms.exposure
        return self.guard.without_outliers(observed, rate, self.index)

    def believed(self, situation: Situation, base: Calibrator, start: float, limit: int) -> Observed:
        """The rows from this time to the watermark that are neither held nor suspected."""
        observed = self.observe(situation, base, start, float(self.history.edges[-1]), limit)
        return observed.without(
            rows_within(observed.rows, [*self.guard.held, *self.guard.suspected], self.index.dimensions)
        )

    def _go_over(self, situation: Situation, base: Calibrator, edges: np.ndarray, *, learned: bool) -> Pass:
        observed = self.observe(situation, base, edges[0], edges[-1])
        is_new = cohort_test(situation.traffic.first, edges[0], situation.traffic.seen_before)
        return self.follower.go_over(observed, edges, self.index, self.dispersion, is_new, learned=learned)

    def _settle(self, situation: Situation, base: Calibrator, limit: float, kept: int) -> None:
        """Add a block. One that would be empty reaches to the next impression."""
        start, width = self.follower.tracker.time, bin_width(situation)
        edges = start + width * np.arange(BLOCK_BINS + 1)
        if (resumed := min(situation.traffic.next_time(start) or limit, limit) // SLOT * SLOT) > edges[-1]:
            edges = np.array([start, resumed])
        self.follower.settle(self._go_over(situation, base, edges, learned=True), kept)

    def _look_ahead(self, situation: Situation, base: Calibrator, horizon: float) -> None:
        """Go over the unsettled rows up to this time."""
        follower = self.follower
        edges = np.append(np.arange(follower.tracker.time, horizon - 1e-3, bin_width(situation)), horizon)
        edges = edges if len(edges) > 1 else np.array([follower.tracker.time, horizon])
        self.newest = self._go_over(situation, base, edges, learned=False)
        self.history = follower.history(self.newest.history, len(self.index))

    def _review(self, situation: Situation, now: float, through: float) -> None:
        """Decide which clicks of the history are believed."""
        assert self.newest is not None
        follower, after, horizon = self.follower, self.newest.after, float(self.history.edges[-1])
        if not follower.blocks or follower.tracker.time > self._measured_at:
            self.overdispersion, self._measured_at = self.history.overdispersion(), follower.tracker.time + HOUR
        steps = [step for step in self.scores.steps if step.time < horizon and not step.is_empty]
        age = situation.now - situation.traffic.first
        is_young = self.watched_from_start and age < NEW_FEED_LAGS * situation.settings.click_lag
        detector = HoldDetector(
            self.history,
            self.index,
            self.dispersion,
            float(follower.tracker.branches[0].overall.variance(time_features(horizon))[0]),
            steps[: len(steps) - (abs(after.log_odds + follower.account.prior_log_odds(after)) <= _DECIDED)],
            is_young and situation.completeness.awaits_clicks,
        )
        since = min(self.changed_from, horizon) - BLOCK_BINS * bin_width(situation)
        self.guard.review(detector, situation, since, now, through)

    def forecast(self, situation: Situation, base: Calibrator) -> Levels:
        """The levels to serve until the next run."""
        if self.newest is None:
            return NO_LEVELS
        now, account, steps = situation.now, self.follower.account, self.scores.steps
        tracker = self.follower.projected(self.newest.after.resized(len(self.index)), now, self.index)
        if len(tracker.branches) > 1 and tracker.step_time and now - tracker.step_time < _SIDE_EVIDENCE_FOR:
            at = [step.time for step in steps].index(tracker.step_time)
            steps[at] = self._with_side_evidence(situation, base, tracker, steps[at])
            account = self.follower.account = replace(account, steps=[*steps])
        return tracker.forecast(now + SLOT / 2, account.prior_log_odds(tracker))

    def _with_side_evidence(
        self, situation: Situation, base: Calibrator, tracker: Tracker, step: ScoreStep
    ) -> ScoreStep:
        """With what can be said of the step where its rows' clicks are late, missing or not believed."""
        known, end = situation.completeness, float(self.history.edges[-1])
        doubted = [each for each in (*self.guard.held, *self.guard.suspected) if (each.end or math.inf) > step.time]
        if not doubted and end > situation.now - SLOT:
            return replace(step, side_log_odds=0.0, unchecked_size=0.0)
        earlier = max((each.time for each in self.scores.steps if each.time < step.time), default=0)
        rows = situation.traffic.rows(max(step.time - HOUR, earlier), situation.now + 1, _ROWS)
        stayed, moved = (branch.levels(time_features(step.time)) for branch in tracker.branches)
        after = Observed.unlabelled(rows.during(step.time, math.inf), self.index, base)
        unchecked = (after.rows.ts >= end) | rows_within(after.rows, doubted, self.index.dimensions)
        step = replace(step, side_log_odds=0.0, unchecked_size=unchecked_size(after, unchecked, stayed, moved))
        everywhere = [each for each in doubted if each.segment == OVERALL]
        if not everywhere and known.feed.lateness < SLOT:
            return step
        in_segments = rows_within(rows, [each for each in doubted if each.segment != OVERALL], self.index.dimensions)
        rows = rows.take(((rows.ts >= end) | rows_within(rows, everywhere, ())) & ~in_segments)
        observed = Observed.of(rows, known, self.index, base, through=min(known.feed.last_click, situation.now))
        return replace(step, side_log_odds=side_log_odds(observed, step.time, stayed, moved))

    def past_levels(self) -> list[tuple[float, Levels]]:
        settled = [each for block in self.follower.blocks for each in block.levels]
        through, newest = self.follower.tracker.time, self.newest.levels if self.newest else []
        return settled + [(max(time, through), levels) for time, levels in newest]

    def make_room(self) -> None:
        """Where too many segments are followed, forget the smallest."""
        sizes = self.history.resized(len(self.index)).impressions.sum(axis=0)
        if len(freed := self.index.evict(sizes, [hold.segment for hold in self.guard.holds])):
            self.follower.clear(len(self.index), freed)
            self.scores.forget_segments(len(self.index), freed)


def settling_lag(situation: Situation) -> float:
    delays = situation.completeness.delays
    return max(2 * SLOT, 0 if delays is NO_DELAY else delays.quantile(SETTLED_SHARE))


def bin_width(situation: Situation) -> float:
    return SLOT * max(1, round(settling_lag(situation) / LAG_BINS / SLOT))
