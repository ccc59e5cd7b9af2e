"""A model's segment table over a window. One that is slow to make is kept for as long as it would hardly differ."""

import time
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from clickcal.calibration.summary import Summary
from clickcal.gate.assessment import assess
from clickcal.gate.results import Subject
from clickcal.live.model_state import open_model
from clickcal.live.runtime import Runtime
from clickcal.live.segment_table import SegmentTable
from clickcal.live.windows import Window
from clickcal.times import MINUTE, SLOT

MANY_SEGMENTS, MANY_ROWS = 10_000, 2_000_000
"""A table with fewer of both is made afresh whenever anything has changed."""
MAX_GROWTH, MAX_AGE = 0.02, 2 * MINUTE
"""A larger one serves until the model's rows have grown by this share, or for this many seconds."""
_PAUSE, _REST = 2.0, 20.0
"""Seconds without a batch that count as a pause, and the least between two tables while there is none."""


class WindowTable(NamedTuple):
    table: SegmentTable
    starts: Mapping[str, float]
    """By scores."""
    end: float | None
    basis: Hashable
    rows: int
    made: float
    """On the monotonic clock."""

    @property
    def is_large(self) -> bool:
        return self.table.dimensions.total() >= MANY_SEGMENTS or self.rows >= MANY_ROWS


def _kept(runtime: Runtime, model: str, *, default: bool) -> WindowTable | None:
    return runtime.cache.peek(("overview", model, default))


def needs_preparing(runtime: Runtime, model: str) -> bool:
    """Whether the model's default table may be large, and making it now would take little from ingest."""
    kept, rows = _kept(runtime, model, default=True), runtime.events.rows(model)
    if rows < MANY_SEGMENTS or (kept and not kept.is_large and rows < min(2 * kept.rows, MANY_ROWS)):
        return False
    paused = time.time() - runtime.counters.last_batch.get(model, 0) > _PAUSE
    return paused or not kept or time.monotonic() - kept.made > _REST


def window_table(
    runtime: Runtime, model: str, starts: Mapping[str, float], by: str | None, *, default: bool, lag_share: float = 1
) -> WindowTable:
    """The `default` table is kept apart from those that readers choose. `lag_share` scales how far one may lag."""
    basis = by, runtime.dimensions(model), tuple(runtime.registry.exclusions(model))
    rows, end, kept = runtime.events.rows(model), runtime.event_time(model), _kept(runtime, model, default=default)
    if kept and kept.is_large and kept.basis == basis:
        moved = max(abs(start - kept.starts[scores]) for scores, start in starts.items())
        if (
            max(moved / SLOT, abs(rows / kept.rows - 1) / MAX_GROWTH, (time.monotonic() - kept.made) / MAX_AGE)
            < lag_share
        ):
            return kept

    def judge() -> WindowTable:
        subject = Subject(outcome=runtime.registry.outcome(model))
        summaries = _summaries(runtime, model, starts, by)
        table = SegmentTable({scores: assess(own, runtime.settings, subject) for scores, own in summaries.items()})
        return WindowTable(table, starts, end, basis, rows, time.monotonic())

    version = basis, tuple(starts.values()), runtime.events.batch, runtime.progress(model).jobs_done_through
    return runtime.cache.get(("overview", model, default), version, judge)


def _summaries(runtime: Runtime, model: str, starts: Mapping[str, float], by: str | None) -> dict[str, Summary]:
    if model not in runtime.events.spans():
        return dict.fromkeys(starts, Summary.empty())
    dimensions = runtime.resolve_dimensions(model, [by]) if by else None
    with open_model(runtime, model) as view:
        return {
            scores: Window(view, view.max_event_time - start, scores).summary(dimensions)
            for scores, start in starts.items()
        }
