"""One run of the monitor: follow the traffic, check for drift, refit when it is due, and propose a map."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from clickcal.calibration.completeness import rows_within
from clickcal.calibration.impressions import Arrivals
from clickcal.calibration.maps import Calibrator
from clickcal.calibration.segments import OVERALL, Segment
from clickcal.calibration.tracking.segment_index import WHOLE, cohort_test
from clickcal.monitor import alert_book as names
from clickcal.monitor import fault_alerts
from clickcal.monitor.alert_book import AlertBook, TrafficAlert
from clickcal.monitor.binning import Observed
from clickcal.monitor.drift_alerts import Checked, DriftCheck
from clickcal.monitor.inputs import Situation
from clickcal.monitor.publishing import Proposal, Publisher, Refusal, start_of
from clickcal.monitor.shapes import Shapes, refit_shapes
from clickcal.monitor.tracking import Tracking, bin_width
from clickcal.times import DAY, HOUR, SLOT

ROWS_PER_CLICK, FEWEST_ROWS, MOST_ROWS = 5, 20_000, 500_000
"""The size of a refit's sample. Non-clicks beyond four a click add time to a fit, and next to no information."""
_RECENT_ROWS, _ROOT_ROWS = 1000, 60_000


class Outcome(NamedTuple):
    proposal: Proposal | None = None
    refit: str | None = None
    """What a refit found, if one was made."""
    refusal: str | None = None
    """Why its map, or the tracker's, is not to be used."""
    refit_error: Exception | None = None
    drift_error: Exception | None = None
    """Neither stops the rest of a run."""


@dataclass
class Monitor:
    tracking: Tracking
    publisher: Publisher
    basis: tuple[object, ...]
    """What the state depends on. When that changes, the monitor starts again."""
    alerts: AlertBook = field(default_factory=AlertBook)
    last_refit: float | None = None
    """The watermark at the last one."""
    refit_inputs: tuple[object, ...] = ()
    following_map_since: float | None = None
    last_run: float = 0.0
    """Its event time."""

    def __post_init__(self) -> None:
        self._checked: dict[tuple[int, Segment], Checked] = {}
        self._tolerance = np.zeros(0)
        self._known = 0

    @classmethod
    def start(cls, situation: Situation) -> "Monitor":
        start = start_of(situation)
        return cls(Tracking.start(situation), Publisher(start, Shapes(start)), _basis(situation))

    @ThreadpoolController().wrap(limits=1, user_api="blas")  # on small arrays, more threads only wait for each other
    def run(
        self, situation: Situation, arrivals: Arrivals, *, publish: bool = True, refit_anyway: bool = False
    ) -> Outcome:
        """Without `publish`, as while a rollback holds the map, the traffic is followed and alerts go on."""
        if self.basis != _basis(situation) or self.tracking.has_missed_much(situation, arrivals):
            fresh = Monitor.start(situation)
            fresh.tracking.guard = self.tracking.guard
            vars(self).update(vars(fresh) | {"alerts": self.alerts})
        tracking, publisher, drift_error = self.tracking, self.publisher, None
        publisher.note_served(self.last_run, situation.current)
        for now in tracking.advance(situation, publisher.start, publisher.shapes.calibrator):
            now = max(now, self.last_run)
            self._set_fault_alerts(situation, now)
            try:
                self._check_drift(situation, now)
            except Exception as error:
                drift_error = error
        if situation.completeness.watermark is None or tracking.newest is None:
            self._set_fault_alerts(situation, situation.now)
            return Outcome()
        outcome = Outcome(drift_error=drift_error)
        if not publish:
            return outcome
        if refit_anyway or self._is_refit_due(situation):
            try:
                outcome = self._refit(situation)._replace(drift_error=drift_error)
            except Exception as error:
                outcome = outcome._replace(refit_error=error)
        return self._propose(
            situation, outcome, forced=refit_anyway and outcome.refit is not None and not outcome.refusal
        )

    def _refit_inputs(self, situation: Situation) -> tuple[object, ...]:
        """A change in any of these brings a refit at once."""
        steps = [step.time for step in self.tracking.scores.steps if step.is_large]
        guard = self.tracking.guard
        return (
            *situation.completeness.excluded,
            *steps[-1:],
            sum(hold.confirmed for hold in guard.holds),
            *guard.accepted[-1:],
        )

    def _is_refit_due(self, situation: Situation) -> bool:
        every = max(situation.settings.refit_every, bin_width(situation))
        watermark = situation.completeness.watermark or 0
        is_time = self.last_refit is None or watermark // every > self.last_refit // every
        return is_time or self._refit_inputs(situation) != self.refit_inputs

    def _refit(self, situation: Situation) -> Outcome:
        tracking, publisher = self.tracking, self.publisher
        end = float(tracking.history.edges[-1])
        start = end - situation.window
        # The window reaches further back by as much time as was left out of it.
        ranges = [each for each in (*situation.completeness.excluded, *tracking.guard.held) if each.segment == OVERALL]
        for each in sorted(ranges, key=lambda each: -each.start):
            start -= max(0, min(each.end or end, end) - max(each.start, start))
        history = tracking.history
        fitted, noise = history.fitted[:, WHOLE].sum(), history.noise[:, WHOLE].sum()
        clicks = fitted**2 / max(noise, 1e-12) * situation.window / max(end - history.edges[0], situation.window)
        limit = int(np.clip(ROWS_PER_CLICK * clicks, FEWEST_ROWS, MOST_ROWS))
        window = tracking.believed(situation, publisher.start, start, limit)
        window = window.without(rows_within(window.rows, tracking.guard.ended_faults, tracking.index.dimensions))
        shapes, reason, tracking.design_effect = refit_shapes(
            window,
            tracking.past_levels(),
            tracking.scores.steps,
            tracking.index,
            publisher.start,
            publisher.shapes,
            situation.settings.method,
        )
        self.last_refit, self.refit_inputs = situation.completeness.watermark, self._refit_inputs(situation)
        publisher.shapes = shapes or publisher.shapes
        tracking.make_room()
        return Outcome(refit=reason, refusal=None if shapes else reason)

    def _recent(self, situation: Situation, base: Calibrator) -> Observed:
        """The newest impressions, on which maps are compared."""
        rows = situation.traffic.rows(situation.now - 2 * SLOT, situation.now + 1, MOST_ROWS)
        if len(rows) < _RECENT_ROWS / 3:
            rows = situation.traffic.rows(
                situation.now - max(DAY / 4, 12 * bin_width(situation)), situation.now + 1, MOST_ROWS
            )
        rows = rows.take(slice(-max(_RECENT_ROWS, 4 * len(self.tracking.index)), None))
        return Observed.unlabelled(rows, self.tracking.index, base)

    def _propose(self, situation: Situation, outcome: Outcome, *, forced: bool) -> Outcome:
        tracking, publisher = self.tracking, self.publisher
        if not tracking.history.clicks[:, WHOLE].any() and not situation.current.version:
            return outcome
        recent = self._recent(situation, publisher.shapes.calibrator)
        self._check_logged_scores(situation, recent)
        result = publisher.propose(
            situation,
            tracking.forecast(situation, publisher.shapes.calibrator),
            recent,
            tracking.history.clicks.sum(axis=0),
            tracking.scores.steps,
            tracking.index,
            refit=None if outcome.refusal else outcome.refit,
            forced=forced,
            may_shrink=self.following_map_since is None,
        )
        if not isinstance(result, Refusal):
            self.alerts.set([names.MAP_REFUSED], [], situation.now)
            return outcome._replace(proposal=result)
        is_news = outcome.refit is not None or not self.alerts.named(names.MAP_REFUSED)
        self.alerts.set([names.MAP_REFUSED], [TrafficAlert(names.MAP_REFUSED, OVERALL, result.reason)], situation.now)
        return outcome._replace(refusal=result.reason) if is_news else outcome

    def _check_logged_scores(self, situation: Situation, recent: Observed) -> None:
        """One step that follows the map may be a fix upstream. Two in a row are a loop."""
        steps, rows = self.tracking.scores.steps, recent.rows
        if steps and not steps[-1].follows_map and situation.now - steps[-1].time < 2 * HOUR:
            steps[-1] = replace(steps[-1], follows_map=self.publisher.follows_map(steps[-1], recent))
        real = [step for step in steps if step.follows_map or np.abs(step.offsets).max() >= fault_alerts.SHIFT_SIZE]
        if real and not real[-1].follows_map and situation.now - real[-1].time > 3 * SLOT:
            self.following_map_since = None
        elif len(real) > 1 and real[-1].follows_map and real[-2].follows_map:
            self.following_map_since = self.following_map_since or real[-2].time
        alerts = [fault_alerts.scores_follow_map(self.following_map_since)] if self.following_map_since else []
        since, served = self.publisher.served[0]
        if not alerts and 0 < since < situation.now - HOUR and len(rows) and np.mean(rows.score == rows.served) > 0.9:
            changes = (each.logits(rows.score, rows.columns) - recent.terms.raw for each in (served, situation.current))
            if all(np.abs(each).mean() > 0.03 for each in changes):
                alerts = [fault_alerts.scores_equal_served()]
        self.alerts.set([names.SCORES_FOLLOW_MAP], alerts, situation.now)

    def _set_fault_alerts(self, situation: Situation, now: float) -> None:
        tracking = self.tracking
        # Whether the feed is silent is known only for the present, not for the past that a run catches up with.
        silent = [each for each in self.alerts.named(names.STALLED) if each.period_end is None]
        alerts = [
            *fault_alerts.score_shifts(tracking.scores.steps, tracking.index, self.last_run, now),
            *fault_alerts.bots(tracking.guard.users, now),
            *fault_alerts.held_clicks(tracking.guard.holds, now),
            *(fault_alerts.silent_feed(situation) if now == situation.now else silent),
        ]
        self.alerts.set([names.SCORE_SHIFT, names.SUSPECT, names.STALLED], alerts, now)
        self.last_run = now

    def _check_drift(self, situation: Situation, now: float) -> None:
        tracking = self.tracking
        index, history, follower = tracking.index, tracking.history, tracking.follower
        assert tracking.newest is not None
        if (known := hash(tuple(index.segments))) != self._known:
            self._known = known
            self._tolerance = np.array([situation.settings.tolerance_of(index[n].dimension) for n in range(len(index))])
        tolerance, counted = self._tolerance, np.ones((len(history.edges) - 1, len(index)), bool)
        for hold in (*tracking.guard.holds, *tracking.guard.suspicions):
            numbers = slice(None) if hold.segment == OVERALL else index.number(hold.segment)
            counted[history.bins(hold.start, hold.end), numbers] = False

        tests = follower.drift
        for block in follower.blocks:
            if block.drift is None:
                own = history.bins(block.before.time, block.history.edges[-1])
                block.drift = tests.step(block.history, counted[own], tolerance, tracking.dispersion)
            tests = block.drift
        newest = tracking.newest.history
        tests = tests.step(newest, counted[len(counted) + 1 - len(newest.edges) :], tolerance, tracking.dispersion)
        check = DriftCheck(
            tests,
            history,
            counted,
            [step for step in tracking.scores.steps if step.time <= now],
            index,
            tolerance,
            tracking.dispersion,
            situation.traffic.first,
            lambda start: tracking.believed(situation, Calibrator.identity(), start, _ROOT_ROWS),
            cohort_test(situation.traffic.first, now, situation.traffic.seen_before),
        )
        self.alerts.set([names.DRIFT], check.alerts(self.alerts.named(names.DRIFT), self._checked), now)


def _basis(situation: Situation) -> tuple[object, ...]:
    return situation.dimensions, situation.built_on, situation.settings.negative_rate, situation.settings.method
