"""Which clicks are not believed: the holds and suspicions over time, and the users who are ignored."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from clickcal.alerts.hold_detector import HoldDetector
from clickcal.alerts.holds import STALLED, Hold
from clickcal.alerts.users import outlying_users
from clickcal.calibration.completeness import ExcludedRange
from clickcal.calibration.segments import OVERALL, Floats
from clickcal.calibration.tracking.segment_index import SegmentIndex
from clickcal.monitor.binning import Observed
from clickcal.monitor.fault_alerts import IgnoredUser
from clickcal.monitor.follower import Acceptance
from clickcal.monitor.inputs import Situation
from clickcal.monitor.scores import is_among
from clickcal.times import DAY, SLOT

OVERDUE_EVIDENCE = 10.0
"""Missing clicks may only be late, so they page once those older than `click_lag` give this much evidence alone."""
PARTIAL_LAGS = 2
"""While the other clicks flow, the missing ones get this many times as long, as for a partition that runs behind."""
_USERS_KEPT, _USER_MEMORY, _ACCEPTED_MEMORY = 1000, 2 * DAY, 7 * DAY


@dataclass
class Guard:
    holds: list[Hold] = field(default_factory=list)
    suspicions: list[Hold] = field(default_factory=list)
    accepted: list[Acceptance] = field(default_factory=list)
    users: list[IgnoredUser] = field(default_factory=list)

    @property
    def held(self) -> list[ExcludedRange]:
        return [hold.range for hold in self.holds]

    @property
    def suspected(self) -> list[ExcludedRange]:
        return [hold.range for hold in self.suspicions]

    @property
    def ended_faults(self) -> list[ExcludedRange]:
        """The segments' rows from before the end of a fault that was learned. They would keep its shape in the map."""
        returns = (each for each in self.accepted if each.factor == 1 and each.segment != OVERALL)
        return [ExcludedRange(each.segment, 0, each.time + 2 * SLOT) for each in returns]

    @property
    def ignored(self) -> list[int]:
        return [each.user for each in self.users]

    def review(self, detector: HoldDetector, situation: Situation, since: float, now: float, through: float) -> None:
        """Bring the holds up to date with the detector's history, and look for new ones from `since` on.

        Those that were last judged on a history that reached past `through` are left as they are.
        """
        settings, holds = situation.settings, []
        judged = (hold if hold.judged_at > through else detector.reviewed(hold, self.holds) for hold in self.holds)
        for hold in filter(None, judged):
            if hold.end is None and detector.is_sized(hold) and self._is_return(hold, detector):
                self._accept_return(hold)
            # A feed that has stopped is never taken for a real change by itself.
            elif hold.end is None and now - hold.start >= settings.accept_after and hold.factor >= STALLED:
                self.accepted.append(Acceptance(hold.segment, hold.start, hold.factor))
            elif hold.end is None or hold.end > now - settings.retention:
                holds.append(hold)
        self.suspicions = [hold for hold in self.suspicions if hold.judged_at > through]
        for hold in detector.find(holds, since):
            if any(each.segment == hold.segment and abs(each.time - hold.start) < DAY / 48 for each in self.accepted):
                continue
            if hold.end is None and self._is_return(hold, detector):
                if not detector.is_sized(hold):
                    self.suspicions.append(hold)
                elif hold.confirmed:
                    self._accept_return(hold)
            elif hold.is_kept_out:
                holds.append(hold)
            elif hold not in self.suspicions:
                self.suspicions.append(hold)
        self.holds = [
            replace(hold, alerted=now)
            if hold.confirmed
            and hold.alerted is None
            and hold.judged_at <= through
            and _pages(hold, detector, situation, now)
            else hold
            for hold in holds
        ]

    def _is_return(self, hold: Hold, detector: HoldDetector) -> bool:
        """Whether the step ends a fault that was learned: it undoes an accepted one, or goes to the raw scores."""
        own = (each.factor for each in self.accepted if each.segment == hold.segment and each.time < hold.start)
        undoes = any(abs(math.log(factor * hold.factor)) < abs(math.log(hold.factor)) / 2 for factor in own)
        return undoes or detector.agrees_with_scores(hold)

    def _accept_return(self, hold: Hold) -> None:
        """Should the fault come back, it is held again."""
        self.accepted = [each._replace(factor=1.0) if each.segment == hold.segment else each for each in self.accepted]
        self.accepted.append(Acceptance(hold.segment, hold.start))

    def accept(self) -> None:
        """Take every step that is still held as real."""
        self.accepted += [Acceptance(hold.segment, hold.start, hold.factor) for hold in self.holds if hold.end is None]
        self.holds = [hold for hold in self.holds if hold.end is not None]

    def keep_only(self, dimensions: Iterable[str], since: float) -> None:
        self.holds = [hold for hold in self.holds if hold.segment.dimension in dimensions]
        since -= _ACCEPTED_MEMORY
        self.accepted = [each for each in self.accepted if each.segment.dimension in dimensions and each.time >= since]

    def without_outliers(self, observed: Observed, rate: Floats, index: SegmentIndex) -> Observed:
        """The rows of the other users. Those who stand out in these rows are ignored from now on."""
        rows, terms = observed.rows, observed.terms
        if not rows.user.any():
            return observed
        known = {each.user: each for each in self.users if each.last_seen > rows.ts[-1] - _USER_MEMORY}
        for user, number, clicks, expected in outlying_users(rows.user, rows.weight, terms.clicked, rate, terms.codes):
            first, last = rows.ts[rows.user == user][[0, -1]].tolist()
            seen = known.get(user) or IgnoredUser(user, index[number], first, last, clicks, expected)
            seen = seen._replace(clicks=clicks, expected=expected) if clicks > seen.clicks else seen
            known[user] = seen._replace(last_seen=max(last, seen.last_seen))
        self.users = sorted(known.values(), key=lambda each: each.last_seen)[-_USERS_KEPT:]
        return observed.without(is_among(rows.user, self.ignored))


def _pages(hold: Hold, detector: HoldDetector, situation: Situation, now: float) -> bool:
    """Too many clicks page at once, and too few once lateness is no likely cause."""
    if hold.factor > 1:
        return True
    patience = situation.settings.click_lag * (1 if hold.factor < STALLED else PARTIAL_LAGS)
    overdue = now - max(patience, situation.completeness.feed.lateness)
    return detector.is_sized(hold) and detector.shortfall_before(hold, overdue) >= OVERDUE_EVIDENCE
