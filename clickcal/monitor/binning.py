"""Rows as the tracker and the detectors take them: with their clicks so far, and summed per bin and segment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from clickcal.alerts.history import FIELDS, History
from clickcal.calibration.completeness import Completeness, ExcludedRange, rows_within
from clickcal.calibration.fitting.weights import dispersion
from clickcal.calibration.impressions import Bools, Impressions
from clickcal.calibration.maps import Calibrator, logit
from clickcal.calibration.sample import Sample
from clickcal.calibration.segments import OVERALL, Floats, Ints, Segment
from clickcal.calibration.tracking.levels import Observations
from clickcal.calibration.tracking.segment_index import NEW, OTHER, WHOLE, IsNew, SegmentIndex


@dataclass(frozen=True)
class Observed:
    rows: Impressions
    terms: Observations

    @classmethod
    def of(
        cls, rows: Impressions, known: Completeness, index: SegmentIndex, base: Calibrator, through: float | None = None
    ) -> "Observed":
        """Without the excluded rows, and those of which no click can have come yet."""
        clicked, exposure = known.observed(rows, through)
        if not (usable := (exposure > 0) & ~rows_within(rows, known.excluded, index.dimensions)).all():
            rows, clicked, exposure = rows.take(usable), clicked[usable], exposure[usable]
        return cls._with(rows, index, base, clicked.astype(float), exposure)

    @classmethod
    def unlabelled(cls, rows: Impressions, index: SegmentIndex, base: Calibrator) -> "Observed":
        """All of the rows, for what needs no clicks."""
        return cls._with(rows, index, base, np.zeros(len(rows)), np.ones(len(rows)))

    @classmethod
    def _with(
        cls, rows: Impressions, index: SegmentIndex, base: Calibrator, clicked: Floats, exposure: Floats
    ) -> "Observed":
        raw = logit(rows.score)
        logits = raw if base.is_identity else base.logits(rows.score, rows.columns)
        return cls(rows, Observations(raw, logits, rows.weight, clicked, exposure, index.tracked_codes(rows)))

    def take(self, rows: slice | Bools) -> "Observed":
        return Observed(self.rows.take(rows), self.terms.take(rows))

    def without(self, rows: Bools) -> "Observed":
        return self.take(~rows) if rows.any() else self

    def sample(self) -> Sample:
        rows = self.rows
        return Sample(rows.score, self.terms.clicked, rows.weight, rows.columns, rows.ts, self.terms.exposure)

    def dispersion(self) -> Floats | float:
        """Each row's variance over its information, which its sampling weight sets."""
        return dispersion(self.sample(), self.terms.base) if len(self.rows) else 1.0

    def members(self, index: SegmentIndex, is_new: IsNew | None, scores: Floats) -> Ints:
        """A row of numbers for the whole, each dimension, and each dimension's new values; bands go by `scores`."""
        numbers = [np.full(len(scores), WHOLE), *self.terms.codes]
        numbers += [index.codes(spec, self.rows, scores) for spec in index.untracked]
        for spec in index.tracked:
            if (column := self.rows.columns.get(spec)) is not None and is_new is not None:
                used = np.flatnonzero(np.bincount(column.codes))
                fresh = np.zeros(len(column.values), bool)
                fresh[used] = [is_new(Segment(spec, column.values[code])) for code in used.tolist()]
                if fresh.any():
                    numbers.append(np.where(fresh[column.codes], index.number(Segment(spec, NEW)), OTHER))
        return np.array(numbers)


def summed(
    observed: Observed,
    fitted: Floats,
    unit: Floats | float,
    edges: Floats,
    index: SegmentIndex,
    holds: Sequence[ExcludedRange],
    is_new: IsNew | None,
) -> History:
    """`fitted` is each row's rate by the tracker.

    A held row counts only in the segment that holds it, or else in the whole, and nowhere if two segments do.
    """
    rows, terms = observed.rows, observed.terms
    raw = observed.members(index, is_new, rows.score)
    served = [index.codes(spec, rows, rows.served) for spec in index.untracked]
    if holds:
        count, owner = np.zeros((2, len(rows)), np.intp)
        for segment in {hold.segment for hold in holds}:
            inside = rows_within(rows, [hold for hold in holds if hold.segment == segment], index.dimensions)
            count, owner = count + inside, owner + index.number(segment) * inside
        in_segments = count - rows_within(rows, [hold for hold in holds if hold.segment == OVERALL], ())
        raw = np.where((count == 0) | ((in_segments <= 1) & (raw == owner)), raw, OTHER)
        served = [np.where(count == 0, codes, OTHER) for codes in served]

    size, bins = len(index), len(edges) - 1
    exposed, clicks = rows.weight * terms.exposure, rows.weight * terms.clicked
    expected = exposed * fitted
    values = np.empty((len(rows), len(FIELDS)))
    values.T[:] = (
        *(clicks, clicks, exposed * rows.score, exposed * rows.served),
        *(expected, exposed, expected * unit, expected * rows.awaited),
    )
    offsets = size * np.repeat(np.arange(bins), np.diff(rows.ts.searchsorted(edges)))
    cells = (raw + offsets).T.ravel()
    spread = sparse.csc_array(
        (np.ones(len(cells)), cells, np.arange(0, len(cells) + 1, len(raw))), (bins * size, len(rows))
    )
    sums = np.ascontiguousarray((spread @ values).T).reshape(len(FIELDS), bins, size)
    others = ~index.is_tracked & ~index.is_cohort
    for name in ("served_clicks", "served"):
        field = FIELDS.index(name)
        own = sum(np.bincount(codes + offsets, values[:, field], bins * size) for codes in served)
        sums[field][:, others] = np.reshape(own, (bins, size))[:, others]
    sums[..., OTHER] = 0
    return History(edges, sums)
