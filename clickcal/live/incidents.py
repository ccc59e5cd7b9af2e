"""Alerts that have one cause, grouped into an incident, and the map versions that answered it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

from clickcal.calibration.segments import OVERALL, Segment
from clickcal.storage.registry.alerts import Alert
from clickcal.storage.registry.maps import MapVersion
from clickcal.times import HOUR, parse_time

Kind = Literal["drift", "hold", "fault"]

DRIFT, SHIFT, SUSPECT = "CalibrationDrift", "ScoreShift", "SuspectClicks"
SAME_EVENT = HOUR
"""Alerts of one kind that began this close together are taken to have one cause."""
REPAIR_SHARE = 0.8
"""A drift counts as repaired by the version that completes this share of all the correction that it was given."""
NAMED = 2
"""Of an incident's segments, the worst are named and the rest are counted."""

_KINDS: dict[str, Kind] = {DRIFT: "drift", SHIFT: "drift", SUSPECT: "hold"}


class Size(NamedTuple):
    """Predicted / realised clicks over a period, with the 95% interval where it is known. No clicks give no ratio."""

    ratio: float | None
    start: float
    end: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, alert: Alert) -> "Size":
        return cls(alert.ratio, alert.period_start or onset_of(alert), alert.period_end or alert.started)


class Drift(NamedTuple):
    """One segment's raw error, beside the factor by which the map now in use multiplies its scores."""

    segment: Segment
    size: Size
    correction: float
    tolerance: float

    @property
    def remaining(self) -> float | None:
        """The ratio that the same rows would have had behind that map."""
        return None if self.size.ratio is None else self.size.ratio * self.correction

    @property
    def corrected(self) -> bool:
        """What remains is within the tolerance, or is under half of the error and not shown to be outside it."""
        ratio, _, _, low, high = self.size
        if not ratio or self.remaining is None:
            return False
        if abs(self.remaining - 1) <= self.tolerance:
            return True
        low, high = (low or ratio) * self.correction, (high or ratio) * self.correction
        halved = abs(math.log(self.remaining)) <= abs(math.log(ratio)) / 2
        return halved and low <= 1 + self.tolerance and high >= 1 - self.tolerance


class Repair(NamedTuple):
    version: int
    at: float
    factors: dict[Segment, float]
    """By how much the scores had been multiplied since the onset, with that version."""


def onset_of(alert: Alert) -> float:
    return alert.started if alert.onset is None else alert.onset


def segment_of(alert: Alert) -> Segment:
    return Segment(alert.dimension, alert.value or "") if alert.dimension else OVERALL


@dataclass
class AlertGroup:
    """The alerts of one incident."""

    kind: Kind
    alerts: list[Alert] = field(default_factory=list)
    segments: set[Segment] = field(default_factory=set)
    began: float = math.inf
    last_onset: float = -math.inf
    until: float = -math.inf
    """When the last alert ended; infinite while one is firing."""

    def add(self, alert: Alert) -> None:
        self.alerts.append(alert)
        self.segments.add(segment_of(alert))
        self.began, self.last_onset = min(self.began, onset_of(alert)), max(self.last_onset, onset_of(alert))
        self.until = max(self.until, math.inf if alert.ended is None else alert.ended)

    def takes(self, alert: Alert) -> bool:
        """Whether a later alert began soon after one of these, or on one of its segments while it lasted."""
        if onset_of(alert) <= self.last_onset + SAME_EVENT:
            return True
        lasting = onset_of(alert) <= self.until + SAME_EVENT
        return lasting and (self.kind == "fault" or segment_of(alert) in self.segments)

    @property
    def ongoing(self) -> bool:
        return self.until == math.inf

    def worst(self, name: str, scores: str | None = None) -> list[Alert]:
        """Each segment's newest alert of that name, worst first. While the incident lasts, only those that fire."""
        chosen = [each for each in self.alerts if each.name == name and scores in (None, each.scores)]
        newest = {segment_of(each): each for each in chosen if each.ended is None or not self.ongoing}
        return sorted(newest.values(), key=_severity, reverse=True)

    @property
    def leading(self) -> list[Alert]:
        """The alerts that describe it best: on raw scores if there are any, worst first."""
        if self.kind != "drift":
            return self.worst(self.alerts[0].name)
        return self.worst(DRIFT, "raw") or self.worst(DRIFT, "calibrated") or self.worst(SHIFT)

    def misplaced(self, scores: str) -> tuple[float | None, float | None]:
        """Clicks and their value. Segments of different dimensions overlap, so the largest dimension's sum counts."""
        by_dimension = defaultdict(list)
        for alert in self.alerts:
            if alert.name == DRIFT and alert.scores == scores and alert.misplaced_clicks is not None:
                by_dimension[alert.dimension].append((abs(alert.misplaced_clicks), abs(alert.misplaced_value or 0)))
        sums = [(sum(pair[0] for pair in own), sum(pair[1] for pair in own)) for own in by_dimension.values()]
        return max(sums) if sums else (None, None)

    def repair(self, versions: Sequence[MapVersion]) -> Repair | None:
        """`versions` are oldest first. Without a change to the worst segments while it lasted, there is none."""
        times = ((each, parse_time(each.at)) for each in versions if each.version and each.at)
        during = [(each, at) for each, at in times if self.began <= at <= self.until]
        totals = {
            segment: list(accumulate(_log_change(each, segment) for each, _ in during))
            for segment in map(segment_of, self.leading[:NAMED])
        }
        overall = [sum(map(abs, step)) for step in zip(*totals.values(), strict=True)]
        if not any(overall):
            return None
        index = next(index for index, total in enumerate(overall) if total >= REPAIR_SHARE * max(overall))
        version, at = during[index]
        return Repair(version.version or 0, at, {segment: math.exp(own[index]) for segment, own in totals.items()})


def _severity(alert: Alert) -> tuple[float, float]:
    return abs(alert.misplaced_clicks or 0), abs(math.log(alert.ratio)) if alert.ratio else math.inf


def _log_change(version: MapVersion, segment: Segment) -> float:
    """A segment's own change comes on top of that of the whole."""
    own = (each for each in version.changes if Segment(each.dimension, each.value) in (segment, OVERALL))
    return sum(math.log(change.factor) for change in own if change.factor)


def group_alerts(alerts: Iterable[Alert]) -> list[AlertGroup]:
    """One model's alerts as incidents, newest first."""
    families: dict[tuple[str, str | None], list[AlertGroup]] = defaultdict(list)
    for alert in sorted(alerts, key=onset_of):
        kind = _KINDS.get(alert.name, "fault")
        family = families[alert.name if kind == "fault" else kind, alert.model]
        if (group := next((each for each in reversed(family) if each.takes(alert)), None)) is None:
            family.append(group := AlertGroup(kind))
        group.add(alert)
    return sorted((group for family in families.values() for group in family), key=lambda group: -group.began)
