"""An incident in plain words: what happened, its size, what the map did, what it cost and what to do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from clickcal.calibration.segments import OVERALL, Segment
from clickcal.diagnosis.wording import error_text
from clickcal.gate.wording import counted
from clickcal.live.incidents import DRIFT, NAMED, SHIFT, AlertGroup, Drift, Kind, Repair, Size, segment_of
from clickcal.live.results import AlertStatus
from clickcal.results import Result
from clickcal.storage.registry.alerts import Alert
from clickcal.storage.registry.models import Model
from clickcal.times import MINUTE, iso

Sized = tuple[Segment, Size]

_LISTED = 50
"""An incident lists at most this many of its alerts and segments."""
_FAULTS = {
    "NoTraffic": "No impressions are arriving",
    "RefitStalled": "Drift checks and refits are not running",
    "RefitFailing": "Refits are failing",
    "JobFailing": "A background job is failing",
    "RowsRejected": "Rows are being rejected",
    "OrphanClicks": "Clicks find no impression",
    "LowDisk": "The disk is nearly full",
    "RepeatedImpressions": "Impressions are sent again with a new time",
    "ConflictingLabels": "Rows that were sent as not clicked get clicks",
    "MissingColumn": "Callers leave out a column that the map needs",
    "MapRefused": "A map was refused as implausible",
    "CalibratedScoresLogged": "Calibrated scores are being logged as raw ones",
}


class SegmentName(Result):
    dimension: str
    value: str


class Incident(Result):
    """Alerts that have one cause, told once. A text is null where there is nothing to say."""

    id: int
    kind: Kind
    level: Literal["critical", "warning"]
    title: str
    began: str | None
    noticed: str | None
    ended: str | None
    segments: list[SegmentName]
    what: str | None
    cause: str | None
    size: str | None
    response: str | None
    """What the map did."""
    cost: str | None
    advice: str | None
    repaired_by: int | None
    repaired_at: str | None
    alerts: list[AlertStatus]
    """The most severe first."""
    alert_count: int


@dataclass(frozen=True)
class IncidentFacts:
    """What is known of an incident. The lists are worst first, and cut off after `NAMED` where that saves work."""

    group: AlertGroup
    model: Model
    outcome: str
    raw: Sequence[Sized]
    calibrated: Sequence[Sized]
    drifts: Sequence[Drift]
    """The raw errors beside the map now in use; none once the incident has ended."""
    repair: Repair | None

    @property
    def served(self) -> str:
        """A shadow model serves nothing."""
        return "served" if self.model.live else "calibrated"

    @property
    def corrected(self) -> bool:
        """Whether the map now in use removes the raw errors."""
        return bool(self.drifts) and all(drift.corrected for drift in self.drifts)

    @property
    def elsewhere(self) -> list[Segment]:
        """Where calibrated scores are off and raw ones raised no alert, so that `corrected` says nothing of them."""
        checked = {drift.segment for drift in self.drifts}
        return [segment for segment, _ in self.calibrated if segment not in checked]


def place(segment: Segment) -> str:
    return "overall" if segment == OVERALL else f"on {segment}"


def listed(parts: Sequence[str], total: int | None = None) -> str:
    rest = (len(parts) if total is None else total) - NAMED
    return " and ".join(parts[:NAMED]) + (f" (and {counted(rest, 'more segment')})" if rest > 0 else "")


def errors(sized: Sequence[Sized]) -> str:
    return listed([f"{error_text(size.ratio)} {place(segment)}" for segment, size in sized])


def period(sized: Sequence[Sized]) -> str:
    """That of the named figures: one for all where they share it."""
    spans = {segment: _span(size.start, size.end) for segment, size in sized[:NAMED]}
    if len(set(spans.values())) == 1:
        return spans.popitem()[1]
    return " and ".join(f"{span} {place(segment)}" for segment, span in spans.items())


def _span(start: float, end: float) -> str:
    return f"from {_minute(start)} to {_minute(end)}" if start < end else f"up to {_minute(end)}"


def _minute(time: float) -> str | None:
    return iso(round(time / MINUTE) * MINUTE)


def _moves(subject: str, factors: Sequence[tuple[Segment, float]], *, sizes: bool = False) -> str:
    def size(factor: float) -> str:
        return f"{factor:.1f} times " if 2 <= factor < math.inf else f"{abs(factor - 1):.0%} " if factor < 2 else ""

    parts = [f"{'rose' if factor > 1 else 'fell'} {size(factor) * sizes}{place(at)}" for at, factor in factors]
    return f"{subject.capitalize()} {listed(parts)}"


def _factors(alerts: Sequence[Alert], *, inverse: bool = False) -> list[tuple[Segment, float]]:
    """Each ratio, or with `inverse` the realised clicks as a multiple of the predicted ones."""
    ratios = [math.inf if alert.ratio is None else alert.ratio for alert in alerts]
    factors = [(1 / ratio if ratio else math.inf) if inverse else ratio for ratio in ratios]
    return list(zip(map(segment_of, alerts), factors, strict=True))


def _moved(group: AlertGroup) -> str | None:
    shifted = any(alert.name == SHIFT for alert in group.alerts)
    return next((alert.moved for alert in group.leading if alert.moved), "scores" if shifted else None)


def title(evidence: IncidentFacts) -> str:
    group, clicks = evidence.group, f"{evidence.outcome}s"
    first = group.alerts[0]
    if group.kind == "hold":
        return f"{_moves(clicks, _factors(group.leading, inverse=True))}, and the scores did not"
    if first.name == "ClickFeedStalled":
        places = listed([place(segment_of(alert)) for alert in group.leading])
        return f"{clicks.capitalize()} {'have ' * group.ongoing}stopped arriving {places}"
    if group.kind == "fault":
        return _FAULTS.get(first.name, first.name)
    if moved := _moved(group):
        return _moves(clicks if moved == "clicks" else moved, _factors(group.leading, inverse=moved == "clicks"))
    ways = [f"too {'high' if factor > 1 else 'low'} {place(at)}" for at, factor in _factors(group.leading)]
    return f"Scores are {listed(ways)}" if group.ongoing else f"Scores were {listed(ways)}"


def _what(evidence: IncidentFacts) -> str | None:
    group, clicks = evidence.group, f"{evidence.outcome}s"
    if group.kind == "fault":
        return group.leading[0].summary
    if group.kind == "hold":
        counted_still = " Until it ends, they count in the ratios." * group.ongoing
        return f"The {clicks} stepped by themselves, as they do with a bot or a broken feed.{counted_still}"
    if not (evidence.raw or evidence.calibrated):
        unproven = f" It takes more {clicks} to tell whether they are right." * group.ongoing
        return f"The scores stepped, as after a release or with a broken feature.{unproven}"
    if not evidence.raw:
        return f"Only the {evidence.served} scores raised an alert, so look at the map's latest changes too."
    return {
        "scores": f"The scores moved and the {clicks} did not, as after a release or with a broken feature.",
        "clicks": f"The {clicks} moved and the scores did not: something changed that the model does not see.",
        None: None,
    }[_moved(group)]


def size_text(evidence: IncidentFacts) -> str | None:
    group = evidence.group
    if group.kind == "fault":
        return None
    if group.kind == "hold":
        moves = _moves(f"{evidence.outcome}s", _factors(group.leading, inverse=True), sizes=True)
        return f"{moves}, {period([(segment_of(alert), Size.of(alert)) for alert in group.leading])}."
    parts = [
        f"{name.capitalize()} scores: {errors(sized)}, measured {period(sized)}."
        for name, sized in (("raw", evidence.raw), (evidence.served, evidence.calibrated))
        if sized
    ]
    return " ".join(parts) or f"{_moves('scores', _factors(group.leading), sizes=True)}."


def response(evidence: IncidentFacts) -> str | None:
    """What the map did. That it corrects an error is said only of the version now in use."""
    group, model, repair = evidence.group, evidence.model, evidence.repair
    if group.kind == "hold":
        held = f"keeps its level, so {evidence.served} scores are unchanged" if group.ongoing else "kept its level"
        return f"The map {held}."
    if group.kind == "fault":
        stalled = group.alerts[0].name == "ClickFeedStalled"
        return "The gap is left out of ratios and fits." if stalled else None
    done = ""
    if repair:
        factors = [(at, factor) for at, factor in repair.factors.items() if factor != 1]
        changes = listed(
            [f"{'raised' if by > 1 else 'lowered'} scores {abs(by - 1):.0%} {place(at)}" for at, by in factors]
        )
        done = f"By {_minute(repair.at)}, with v{repair.version}, the map had {changes}."
    if not evidence.drifts:
        return done or ("The map has not changed for it." if group.ongoing else None)
    if evidence.corrected and evidence.elsewhere:
        places = listed([place(segment) for segment in evidence.elsewhere])
        return f"{done} {evidence.served.capitalize()} scores are still off {places}.".strip()
    if evidence.corrected:
        return f"{done} The map now in use, v{model.version}, corrects it.".strip()
    left = [
        (drift.segment, drift.size._replace(ratio=drift.remaining)) for drift in evidence.drifts if not drift.corrected
    ]
    if not model.version:
        cause = "A rollback turned the map off" if model.held else "There is no map yet"
        return f"{cause}, so {evidence.served} scores are {errors(left)}."
    which = f"v{model.version}{', kept by a rollback' * model.held}"
    return f"The map now in use, {which}, leaves {evidence.served} scores {errors(left)}."


def _cost(evidence: IncidentFacts) -> str | None:
    def amount(scores: str) -> str | None:
        clicks, value = evidence.group.misplaced(scores)
        worth = f" (worth {value:,.0f})" if value else ""
        return None if clicks is None else f"about {counted(round(clicks), evidence.outcome)}{worth}"

    served, raw, so_far = amount("calibrated"), amount("raw"), " so far" * evidence.group.ongoing
    if served:
        without = f" Raw scores: {raw}{so_far}." if raw else ""
        return f"{evidence.served.capitalize()} scores over- or under-predicted {served}.{without}"
    return raw and f"Raw scores over- or under-predicted {raw}{so_far}. No alert fired on {evidence.served} scores."


def _advice(evidence: IncidentFacts) -> str | None:
    group = evidence.group
    if not group.ongoing:
        return None
    if group.kind == "fault":
        return "Follow the runbook."
    if group.kind == "hold":
        return "Look for a bot or a fault in the feed. If the change is real, accept it, and the map will follow."
    if evidence.model.held and not evidence.corrected:
        return "Resume the map's updates, or roll back to a version that corrects it."
    if not evidence.raw and evidence.calibrated:
        return "If the map was changed by hand, or learned from bad data, roll it back. Otherwise it will catch up."
    owner = "Ask the model's owner what was released" if _moved(group) == "scores" else "Tell the model's owner"
    if not evidence.corrected or evidence.elsewhere:
        return f"{owner}. The map follows by itself as the evidence comes in."
    if evidence.calibrated:
        return f"{owner}. If the alert on {evidence.served} scores stays, check that callers use the newest map."
    return f"Nothing urgent. {owner}: the model itself is still off."


def tell(evidence: IncidentFacts, alerts: Sequence[AlertStatus]) -> Incident:
    """`alerts` describe those of the group."""
    group = evidence.group
    alerts = sorted(
        alerts, key=lambda each: (not each["firing"], each["severity"] != "critical", each["name"] != DRIFT)
    )
    counting = [alert for alert in alerts if alert["firing"] or not group.ongoing]
    segments = dict.fromkeys(segment_of(alert) for alert in (*group.leading, *group.alerts) if alert.dimension)
    causes = dict.fromkeys(alert.cause for alert in (*group.leading, *group.alerts) if alert.cause)
    repair = evidence.repair if evidence.corrected or not evidence.drifts else None
    return Incident(
        id=min(alert.id for alert in group.alerts),
        kind=group.kind,
        level="critical" if any(alert["severity"] == "critical" for alert in counting) else "warning",
        title=title(evidence),
        began=_minute(group.began),
        noticed=iso(min(alert.started for alert in group.alerts)),
        ended=None if group.ongoing else iso(group.until),
        segments=[SegmentName(**segment._asdict()) for segment in list(segments)[:_LISTED]],
        what=_what(evidence),
        cause=" ".join(list(causes)[:NAMED]) or None,
        size=size_text(evidence),
        response=response(evidence),
        cost=_cost(evidence),
        advice=_advice(evidence),
        repaired_by=repair.version if repair else None,
        repaired_at=_minute(repair.at) if repair else None,
        alerts=alerts[:_LISTED],
        alert_count=len(alerts),
    )
