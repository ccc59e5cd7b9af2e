"""The search for causes on a model's recent traffic, in all stored columns."""

from collections.abc import Sequence

from clickcal.calibration.segments import Dimension, Segment
from clickcal.diagnosis.findings import Context, diagnose, likeliest_cause
from clickcal.diagnosis.results import Diagnosis, Finding
from clickcal.diagnosis.wording import Commands
from clickcal.live.model_state import ModelState, open_model
from clickcal.live.runtime import Runtime
from clickcal.live.windows import Window
from clickcal.storage.events.searchable import sample_window
from clickcal.times import DAY, format_duration, iso

ALERT_ROWS = 24_000
"""An alert's cause is sought in about this many rows, which hold all the clicks or 12,000 of them."""
_WARMING_UP = "The service is warming up: the delays are not known yet, so nothing was searched."


class LiveDiagnosis(Diagnosis):
    """A diagnosis of recent traffic. Each `where` runs on an export of the model's impressions."""

    window: str
    start: str | None
    end: str | None


def live_diagnosis(
    runtime: Runtime,
    model: str,
    window: float = DAY,
    scores: str = "raw",
    *,
    tolerance: float | None = None,
    url: str | None = None,
) -> LiveDiagnosis:
    """`url` is the address that the suggested commands use."""
    with open_model(runtime, model) as state:
        recent = Window(state, window, scores)
        warming_up = state.watermark is None
        log = sample_window(recent.rows, where="false" if warming_up else "true")
        context = _context(runtime, state, scores, tolerance, url, [_WARMING_UP] * warming_up)
        result = diagnose(log, context)
    return LiveDiagnosis(
        **result, window=format_duration(window), start=iso(recent.start), end=iso(state.max_event_time)
    )


def alert_cause(
    runtime: Runtime, model: str, *, scores: str, since: float, too_high: bool, segment: Segment
) -> Finding | None:
    """The likeliest cause of a drift in `segment` that began at `since`, or `None` if no rows stand out.

    All of the model's rows are searched, since the segment may only overlap the cause.
    """
    with open_model(runtime, model) as state:
        if since >= state.max_event_time:
            return None
        log = sample_window(Window(state, state.max_event_time - since, scores).rows, alerted=segment, limit=ALERT_ROWS)
        alerted = log.marked if log.marked.any() else ~log.marked
        return likeliest_cause(log, _context(runtime, state, scores), alerted, too_high)


def _context(
    runtime: Runtime,
    state: ModelState,
    scores: str,
    tolerance: float | None = None,
    url: str | None = None,
    notes: Sequence[str] = (),
) -> Context:
    arguments = ["--model", state.model, *(["--url", url.rstrip("/")] if url else [])]
    dimensions = [Dimension.parse(spec).name for spec in state.traffic.dimensions]
    return Context(
        tolerance=runtime.settings.tolerance if tolerance is None else tolerance,
        model=state.model,
        scores=scores,
        outcome=runtime.registry.outcome(state.model),
        notes=notes,
        commands=Commands(arguments, dimensions, live=True),
    )
