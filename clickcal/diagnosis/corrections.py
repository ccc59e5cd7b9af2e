"""Take the causes found so far out of the chances, so that correlated columns show no error either."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, log_expit, logit

from clickcal.calibration.segments import Floats
from clickcal.diagnosis.rows import Mask, SearchedRows

MIN_CHANCE = 1e-9
_BINS_PER_LOGIT = 4
_SLOPE_MARGIN = 2
_PRECISION = np.array([1 / 30**2, 1 / 2**2])
"""Of the normal priors on a and b, in independent clicks. They keep the fit finite where there is no click."""


class Corrections:
    """A joint logistic fit: logit(p′) = logit(p) + Σ over the causes that hold of (a + b p).

    The term b p lets a correction be a factor on the odds or on the chance itself, which differ at high click rates.
    A factor eᵃ on the chance has b ≈ eᵃ − 1, so b is kept between 0 and a little more than that: any other slope is a
    cause of its own. The fit runs on sums by set of causes and bin of p.
    """

    def __init__(self, rows: SearchedRows, masks: Sequence[Mask]) -> None:
        self._chance, self._logits = rows.chance, logit(rows.chance)
        self._pattern = np.zeros(len(rows), np.intp)
        for place, mask in enumerate(masks):
            self._pattern[mask] += 1 << place
        self._members = (np.arange(1 << len(masks))[:, None] >> np.arange(len(masks))) & 1
        bins = ((self._logits - self._logits.min()) * _BINS_PER_LOGIT).astype(np.intp)
        width = int(bins.max()) + 1
        cells = self._pattern * width + bins
        sums = np.array([np.bincount(cells, rows.weight * terms) for terms in (1, rows.chance, rows.clicked)])
        used = np.flatnonzero(sums[0])
        self._unit = float(np.average(rows.unit, weights=rows.weight))
        self._impressions, expected, self._clicks = sums[:, used]
        mean = expected / self._impressions
        self._offset = logit(mean)
        terms = np.column_stack([np.ones(len(used)), mean])
        self._design = (self._members[used // width][:, :, None] * terms[:, None]).reshape(len(used), -1)
        self._effects, self.log_likelihood = self._fit(np.ones(len(masks), bool))

    def _fit(self, included: Mask) -> tuple[Floats, float]:
        """Each cause's a and b, and the log likelihood."""
        effects = self._newton(np.zeros((len(included), 2)), np.column_stack([included, included]))
        furthest = _SLOPE_MARGIN * np.expm1(np.minimum(effects[:, 0], 20))
        effects[:, 1] = np.clip(effects[:, 1], np.minimum(furthest, 0), np.maximum(furthest, 0))
        effects = self._newton(effects, np.column_stack([included, np.zeros_like(included)]))
        logits = self._offset + self._design @ effects.ravel()
        fit = self._clicks * log_expit(logits) + (self._impressions - self._clicks) * log_expit(-logits)
        return effects, float(fit.sum())

    def _newton(self, start: Floats, free: Mask) -> Floats:
        """Fit the free effects, in steps short enough not to overshoot from a chance near 0."""
        effects, design = start.copy(), self._design[:, free.ravel()]
        precision = np.broadcast_to(_PRECISION * self._unit, free.shape)[free]
        for _ in range(100):
            chance = expit(self._offset + self._design @ effects.ravel())
            gradient = design.T @ (self._clicks - self._impressions * chance) - precision * effects[free]
            curvature = design.T @ (design * (self._impressions * chance * (1 - chance))[:, None]) + np.diag(precision)
            step = np.linalg.solve(curvature, gradient)
            length = np.abs(design @ step).max()
            effects[free] += step / max(length, 1)
            if length < 1e-4:
                break
        return effects

    def contribution(self, cause: int) -> float:
        """The log likelihood that is lost if this cause is dropped and the others are fitted again."""
        return self.log_likelihood - self._fit(np.arange(len(self._effects)) != cause)[1]

    def chances(self, without: int | None = None) -> Floats:
        """The corrected chances, with one cause's error left in if it is named."""
        kept = np.arange(len(self._effects)) != without
        if not kept.any():
            return self._chance
        intercept, slope = ((self._members * kept) @ self._effects).T
        logits = self._logits + intercept[self._pattern] + slope[self._pattern] * self._chance
        return np.clip(expit(logits), MIN_CHANCE, 1 - MIN_CHANCE)
