"""A live model at a glance: its state in a sentence, its incidents, and its segments' ratios, worst first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from clickcal.calibration.segments import BAND, OVERALL, Segment
from clickcal.live import headline
from clickcal.live.headline import Headline
from clickcal.live.incident_evidence import gather, recent_groups
from clickcal.live.incident_text import Incident, IncidentFacts, tell
from clickcal.live.incidents import DRIFT, NAMED, AlertGroup, Repair, Size, segment_of
from clickcal.live.results import AlertStatus
from clickcal.live.runtime import Runtime
from clickcal.live.segment_table import SegmentRow
from clickcal.live.status import describe_alert
from clickcal.live.window_tables import needs_preparing, window_table
from clickcal.results import Result
from clickcal.times import HOUR, MINUTE, SLOT, format_duration, iso

MOST_INCIDENTS = 20
_LEAD_IN = 4 * HOUR
"""A chart over time shows this much of what came before an incident."""


class RatioPeriod(Result):
    """Where the ratios of one kind of scores begin."""

    start: str | None
    since: str | None
    """What happened then, where the calibrated ratios have a start of their own."""


class Overview(Result):
    model: str
    outcome: str
    window: str
    usual_window: str
    start: str | None
    end: str | None
    periods: dict[str, RatioPeriod]
    """By scores. All end at `end`."""
    history: str
    """The window in which a chart over time shows the incidents best."""
    warming_up: bool
    state: Headline
    traffic: str | None
    """A note on where the traffic comes from, which the demo leaves."""
    alerts: list[AlertStatus]
    """Those that are firing, the most severe first."""
    incidents: list[Incident]
    """Those that last, the most severe first, and then those of the last week."""
    overall: SegmentRow | None
    verdicts: dict[str, dict[str, int]]
    dimensions: dict[str, int]
    matches: int
    segments: list[SegmentRow]


class Selection(NamedTuple):
    """Which segments to list. `by` is any stored column, in place of the model's dimensions."""

    by: str | None = None
    dimension: str | None = None
    value: str | None = None
    search: str = ""
    offset: int = 0
    limit: int = 20


def overview(runtime: Runtime, model: str, window: float | None = None, selection: Selection = Selection()) -> Overview:  # noqa: B008
    """The verdicts are the gate's, but leave out the baseline and are not recorded as a decision.

    Without a `window`, the ratios cover the same time as the figures of the newest drift, or else the usual window.
    """
    state, groups = runtime.registry.models()[model], recent_groups(runtime, model)
    default = not (window or selection.by)
    wanted, since = _starts(runtime, model, groups if default else (), window)
    judged = window_table(runtime, model, wanted, selection.by, default=default)
    table, starts, end = judged[:3]
    now, usual = end or 0, _usual_window(runtime, model)

    shown = [each for each in groups if _concerns(each[0], selection)]
    shown = sorted(shown, key=lambda each: not each[0].ongoing)[:MOST_INCIDENTS]
    # While a hold lasts, its suspect clicks are in the table, and would falsify the size of a drift.
    is_sound = default and not any(group.ongoing and group.kind == "hold" for group, _ in groups)
    evidence = [gather(runtime, model, *each, judged if is_sound else None) for each in shown]
    told = [(tell(own, [describe_alert(runtime, alert) for alert in own.group.alerts]), own) for own in evidence]
    told.sort(key=_urgency)
    alerts = [describe_alert(runtime, alert) for group, _ in groups for alert in group.alerts if alert.ended is None]
    alerts.sort(key=lambda alert: (alert.severity != "critical", alert.scores == "raw", alert.id))

    length = format_duration(now - starts["raw"])
    if state.retired:
        sentence = headline.RETIRED
    elif told and not told[0][0].ended:
        sentence = headline.of_incident(*told[0])
    else:
        sentence = headline.of_verdict(table, length, runtime.registry.outcome(model), live=state.live)
    # A cause comes before the segments that only share its rows, and the alerts name the causes.
    causes = [segment_of(alert) for _, own in told if own.group.ongoing for alert in own.group.leading]
    matches = table.find(causes, selection.dimension, selection.value, selection.search)
    if selection.by and selection.by != BAND:
        matches = [segment for segment in matches if segment.dimension != BAND]
    return Overview(
        model=model,
        outcome=runtime.registry.outcome(model),
        window=length,
        usual_window=format_duration(usual),
        start=iso(end and starts["raw"]),
        end=iso(end),
        periods={
            scores: RatioPeriod(start=iso(end and start), since=since if scores == "calibrated" else None)
            for scores, start in starts.items()
        },
        history=format_duration(window or _history([own.group for own in evidence], usual, now)),
        warming_up=table.assessments["raw"].cause == "warming_up",
        state=sentence,
        traffic=(runtime.registry.state("traffic") or {}).get("note"),
        alerts=alerts,
        incidents=[incident for incident, _ in told],
        overall=table.rows([OVERALL])[0] if OVERALL in table else None,
        verdicts=table.verdicts,
        dimensions=table.dimensions,
        matches=len(matches),
        segments=table.rows(matches[selection.offset : selection.offset + selection.limit]),
    )


def prepare_overviews(runtime: Runtime) -> None:
    """The job that renews the live models' large tables before they lag too far, so that no visit waits for one."""
    for model in runtime.registry.live_models().values():
        if needs_preparing(runtime, model):
            starts, _ = _starts(runtime, model, recent_groups(runtime, model), None)
            window_table(runtime, model, starts, None, default=True, lag_share=0.5)


def _usual_window(runtime: Runtime, model: str) -> float:
    return runtime.settings.refit_window(runtime.registry.outcome(model))


def _concerns(group: AlertGroup, selection: Selection) -> bool:
    """One segment's overview has the incidents on it and on the whole, and all that last."""
    if selection.value is None or selection.dimension == OVERALL.dimension or group.ongoing:
        return True
    return not group.segments.isdisjoint({OVERALL, Segment(selection.dimension or "", selection.value)})


def _urgency(told: tuple[Incident, IncidentFacts]) -> tuple[bool, ...]:
    incident, evidence = told
    if incident.ended:
        return (True,)
    harmless = evidence.corrected and not evidence.calibrated
    return False, incident.level != "critical", harmless, not evidence.calibrated


def _starts(
    runtime: Runtime, model: str, groups: Sequence[tuple[AlertGroup, Repair | None]], window: float | None
) -> tuple[dict[str, float], str | None]:
    """Where the raw and the calibrated ratios begin, and why the latter begin later.

    A day's ratios would dilute a drift that is an hour old, and those since its onset would hide its repair.
    """
    now = runtime.event_time(model) or 0
    earliest = now - (window or _usual_window(runtime, model))
    group, repair = next((each for each in groups if each[0].ongoing and each[0].worst(DRIFT)), (None, None))
    if group is None:
        return {"raw": earliest, "calibrated": earliest}, None

    def start_of(scores: str) -> float | None:
        return max((Size.of(alert).start for alert in group.worst(DRIFT, scores)[:NAMED]), default=None)

    raw = start_of("raw") or start_of("calibrated") or earliest
    later = {
        "they last changed": start_of("calibrated"),
        "the rollback": runtime.registry.models()[model].held_since,
        "the repair": repair and repair.at,
    }
    since, calibrated = next(((why, start) for why, start in later.items() if start), (None, raw))
    raw, calibrated = (min(max(start, raw, earliest), now - SLOT) for start in (raw, calibrated))
    return {"raw": raw, "calibrated": calibrated}, since if calibrated > raw + MINUTE else None


def _history(groups: Sequence[AlertGroup], usual: float, now: float) -> float:
    """Back to before the oldest incident that lasts, within twice the usual window."""
    ages = [now - group.began for group in groups if group.ongoing and group.kind != "fault"]
    return min(2 * usual, math.ceil(max(ages) / HOUR) * HOUR + _LEAD_IN) if ages else usual
