"""Steps in a model's scores. Scores need no labels and arrive at once, so they show a release within minutes.

Each five minutes, the mean logit after a recent time is compared with the mean before it: overall, in each segment
against the whole, and for the logits' spread. A series' test statistic is divided by its own recent mean square, so
daily cycles and returning users raise the bar by themselves. A step that is found is then sized on the rows, as an
additive effect per segment, which tells a change of scores from a change in the mix of traffic.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from clickcal.calibration.segments import Floats, Ints
from clickcal.calibration.tracking.segment_index import OTHER, WHOLE, widened
from clickcal.times import DAY, SLOT

WINDOWS = np.array([(1, 12), (2, 12), (3, 18), (6, 24), (12, 36), (24, 36)])
"""The slots after and before a step that are compared."""
MIN_CHI_SQUARE = 17.0
"""A step is found past this plus twice the log of the number of series."""
MIN_ROWS, MIN_STEP = 20, 0.03
STEP_SD = 0.15
"""The prior spread of an offset that has changed, which is widened to the size of a larger one."""
LARGE_STEP = 0.4
"""Real click rates seldom step by more than this on the logit, so a step of all scores beyond it is likely an error."""
LARGE_UNCHECKED_STEP = 0.25
"""The same where no clicks will soon tell, so that waiting for them gains nothing."""
_SPREAD = OTHER
"""The series of the log standard deviation takes the number that no segment has."""
_MEMORY = DAY // SLOT


class Scores(NamedTuple):
    """Rows in order of time. `codes` has one row for each dimension."""

    ts: Floats
    logits: Floats
    weight: Floats
    codes: Ints

    def take(self, rows: slice) -> "Scores":
        return Scores._make(array[..., rows] for array in self)


@dataclass(frozen=True)
class ScoreStep:
    """From `time` on, a logit x became centre + scale × (x + Σ offsets - centre). `offsets[WHOLE]` applies to all."""

    time: float
    offsets: Floats
    variances: Floats
    centre: float = 0.0
    scale: float = 1.0
    scale_variance: float = 0.0
    base_slope: float = 1.0
    """The mean slope of the map that the levels are added to."""
    sized_at: float = 0.0
    side_log_odds: float = 0.0
    """What clicks that cannot be relied on yet say about whether the error moved."""
    unchecked_size: float = 0.0
    """Its size in the traffic whose clicks cannot be relied on."""
    is_timed: bool = False
    """Whether its time is known, from `version`."""
    follows_map: bool = False
    """Whether the scores changed just as the map had."""

    def apply(self, logits: float) -> float:
        """What the step as a whole does to a logit."""
        return float(self.centre + self.scale * (logits + self.offsets[WHOLE] - self.centre))

    def after(self, logits: Floats, codes: Ints) -> Floats:
        """The logits that these rows would have had after the step."""
        offsets = widened(self.offsets, max(len(self.offsets), codes.max(initial=0) + 1))
        return self.centre + self.scale * (logits + offsets[WHOLE] + offsets.take(codes).sum(axis=0) - self.centre)

    @property
    def is_empty(self) -> bool:
        return self.scale == 1 and not self.offsets.any()

    @property
    def is_large(self) -> bool:
        """Whether it moved the scores off the range that curves were learned on."""
        return bool(self.scale != 1 or np.abs(self.offsets).max() > LARGE_STEP)

    @property
    def prior_log_odds(self) -> float:
        """That the error moved with the scores, before the believed clicks are counted."""
        size = max(abs(self.offsets[WHOLE]) / LARGE_STEP, self.unchecked_size / LARGE_UNCHECKED_STEP)
        return min(size**2 / 2 - 0.5, 5.0) + self.side_log_odds


class Suspect(NamedTuple):
    """A series that has stepped within the last `slots`."""

    number: int
    slots: int


@dataclass
class StepDetector:
    """Takes the slots one by one."""

    slot: int
    """The next one to take."""
    clean_from: int = 0
    """Windows do not reach back past this slot, the first whole one after the last step."""
    sums: Floats = field(default_factory=lambda: np.zeros((WINDOWS.sum(axis=1).max() + 1, 3, 2)))
    """(slots back, [Σw, Σw², Σwx], number), cumulative. `_SPREAD` holds the whole's, with Σwx² for Σwx."""
    mean_squares: Floats = field(default_factory=lambda: np.zeros((2, len(WINDOWS), 2)))
    """The decaying sum and count of each series' χ²."""

    def resize(self, size: int, cleared: Ints | None = None) -> None:
        self.sums, self.mean_squares = widened(self.sums, size, cleared), widened(self.mean_squares, size, cleared)

    @property
    def inflation(self) -> Floats:
        """(window, number): how many times the variance of independent rows each series shows."""
        return np.maximum((self.mean_squares[0] + 24) / (self.mean_squares[1] + 12), 1)

    def step(self, rows: Scores) -> Suspect | None:
        size = self.sums.shape[-1]
        terms = rows.weight, rows.weight**2, rows.weight * rows.logits
        added = np.zeros((len(terms), size))
        for codes in rows.codes:
            added += [np.bincount(codes, term, size) for term in terms]
        added[:, WHOLE] = added[:, _SPREAD] = [term.sum() for term in terms]
        added[2, _SPREAD] = terms[2] @ rows.logits
        self.sums = np.concatenate([np.zeros_like(added)[None], self.sums[:-1] + added])
        self.slot += 1

        ends = np.minimum(WINDOWS.cumsum(axis=1), max(self.slot - self.clean_from, 0))
        after = self.sums[ends[:, 0]]
        change, variance = _compared(after, self.sums[ends[:, 1]] - after)
        chi_squares, inflation = change**2 / variance, self.inflation
        tested = np.isfinite(variance) * bool(len(rows.ts))
        self.mean_squares *= 1 - tested / _MEMORY
        self.mean_squares += [np.minimum(chi_squares, 6 * inflation) * tested, tested]
        strength = chi_squares / inflation * (np.abs(change) >= MIN_STEP) * tested
        window, number = np.unravel_index(strength.argmax(), strength.shape)
        if strength[window, number] < MIN_CHI_SQUARE + 2 * math.log(max(tested[-1].sum(), tested[0].sum(), 1)):
            return None
        return Suspect(int(number), int(ends[window, 1]))


def _compared(after: Floats, before: Floats) -> tuple[Floats, Floats]:
    """Each series' change and its variance, which is infinite where a side has too few rows."""
    weight, squares, total = np.moveaxis(np.array([after, before]), 2, 0)
    weight = np.maximum(weight, 1e-100)
    means, inverse_rows = total / weight, squares / weight**2
    spread = np.maximum(means[..., _SPREAD] - means[..., WHOLE] ** 2, 1e-4)
    means[..., _SPREAD] = np.log(spread) / 2
    change, variance = means[0] - means[1], (spread[..., None] * inverse_rows).sum(axis=0)
    variance[:, _SPREAD] = inverse_rows[..., WHOLE].sum(axis=0) / 2
    change[:, OTHER + 1 :] -= change[:, :1]
    variance[:, OTHER + 1 :] -= 0.9 * variance[:, :1]
    enough = ((inverse_rows > 0) & (inverse_rows <= 1 / MIN_ROWS)).all(axis=0) & (variance > 0)
    return change, np.where(enough, variance, np.inf)


def change_point(ts: Floats, values: Floats, weight: Floats) -> float:
    """The time of the first row after the likeliest step in the mean of `values`."""
    total = np.cumsum(weight)
    gap = np.cumsum(weight * (values - weight @ values / total[-1]))
    gain = (gap**2 / np.maximum(total * (total[-1] - total), 1e-100))[:-1] * (np.diff(ts) > 0)
    return float(ts[gain.argmax() + 1] if len(gain) else ts[0])


def onset(rows: Scores, number: int) -> float:
    """When the series with this number stepped."""
    own = (rows.codes == number).any(axis=0) | (number <= _SPREAD)
    values = (rows.logits - rows.logits.mean()) ** 2 if number == _SPREAD else rows.logits
    return change_point(rows.ts[own], values[own], rows.weight[own]) if own.any() else float(rows.ts[-1])


def retimed(step: ScoreStep, rows: Scores, latest: float) -> ScoreStep:
    """With the time that fits its sizes best. All segments together tell that better than the one that gave it away."""
    offsets = widened(step.offsets, max(len(step.offsets), rows.codes.max(initial=0) + 1))
    change = offsets[WHOLE] + offsets.take(rows.codes).sum(axis=0)
    residuals = rows.logits - change * (rows.ts >= step.time)
    for codes in (np.zeros(len(change), np.intp), *rows.codes):
        residuals -= _centres(codes, residuals, rows.weight)
    residuals += change * (rows.ts >= step.time)
    gains = np.cumsum((rows.weight * change * (residuals - change / 2))[::-1])[::-1]
    allowed = (np.diff(rows.ts, prepend=np.inf) > 0) & (np.abs(rows.ts - step.time) < 12 * SLOT) & (rows.ts < latest)
    return replace(step, time=float(rows.ts[np.where(allowed, gains, -np.inf).argmax()])) if allowed.any() else step


def sized(step: ScoreStep, rows: Scores, inflation: Floats) -> ScoreStep:
    """The step with its sizes, from the rows around it. Sizes that chance explains are zero."""
    size, split = inflation.shape[-1], int(rows.ts.searchsorted(step.time))
    if min(split, len(rows.ts) - split) < MIN_ROWS:
        return replace(step, offsets=np.zeros(size), variances=np.zeros(size))
    later = np.arange(len(rows.ts)) >= split
    centre = float(np.average(rows.logits[:split], weights=rows.weight[:split]))
    scale, scale_variance = _scale(rows, split, inflation[-2, _SPREAD])
    residuals = np.where(later, (rows.logits - centre) / scale, rows.logits - centre)
    for codes in (*rows.codes, *rows.codes):
        residuals -= _centres(codes, residuals, rows.weight)

    offsets, variances = np.zeros(size), np.zeros(size)
    offsets[WHOLE] = _differences(np.zeros_like(later, np.intp), residuals, rows.weight, later, 1)[0][0]
    residuals -= offsets[WHOLE] * later
    strengths = [
        (d**2 / v).max() for d, v in (_differences(c, residuals, rows.weight, later, size) for c in rows.codes)
    ]
    for codes in np.tile(rows.codes[np.argsort(strengths)[::-1]], (2, 1)):
        change, variance = _differences(codes, residuals, rows.weight, later, size)
        variance[OTHER] = np.inf
        (own,) = np.isfinite(variance).nonzero()
        before = offsets.copy()
        offsets[own], variances[own], common = _sparse(
            change[own] + offsets[own], variance[own] * inflation[-2, own], offsets[WHOLE]
        )
        offsets[WHOLE] += common
        residuals -= ((offsets - before)[codes] + common) * later

    # The whole drifts with the time of day, so it is measured over the windows in which that hurts least.
    candidates = []
    for (after, earlier), factor in zip(WINDOWS * SLOT, inflation[:, WHOLE], strict=True):
        near = slice(*rows.ts.searchsorted((step.time - earlier, step.time + after)))
        zeros = np.zeros(near.stop - near.start, np.intp)
        change, variance = _differences(zeros, residuals[near], rows.weight[near], later[near], 1)
        candidates.append((variance[0] * factor, change[0]))
    variance, change = min(candidates)
    whole = _sparse(np.array([offsets[WHOLE] + change]), np.array([variance]), None) if variance < np.inf else None
    offsets[WHOLE], variances[WHOLE] = (whole[0][0], whole[1][0]) if whole else (0, 0)
    return replace(
        step, offsets=offsets, variances=variances, centre=centre, scale=scale, scale_variance=scale_variance
    )


def _centres(codes: Ints, values: Floats, weight: Floats) -> Floats:
    """For each row, the mean of its code's values."""
    return (np.bincount(codes, weight * values) / np.maximum(np.bincount(codes, weight), 1e-100)).take(codes)


def _differences(codes: Ints, values: Floats, weight: Floats, later: np.ndarray, size: int) -> tuple[Floats, Floats]:
    """Each code's mean after the step less its mean before, and the variance of that; infinite for too few rows."""
    cells = codes + size * later
    total, sums, squares = (np.bincount(cells, term, 2 * size) for term in (weight, weight * values, weight**2))
    total = np.maximum(total, 1e-100)
    means, inverse_rows = (sums / total).reshape(2, size), (squares / total**2).reshape(2, size)
    residuals = values - means.take(cells)
    spread = residuals @ residuals / max(len(values), 1) + 1e-6
    enough = ((inverse_rows > 0) & (inverse_rows <= 0.2)).all(axis=0)
    return means[1] - means[0], np.where(enough, spread * inverse_rows.sum(axis=0), np.inf)


def _scale(rows: Scores, split: int, inflation: float) -> tuple[float, float]:
    """The ratio of the logits' standard deviations within segments, and its variance; 1 where chance explains it."""
    spreads, variance = [], 0.0
    for side in (rows.take(slice(split, None)), rows.take(slice(split))):
        residuals, weight = side.logits - side.logits.mean(), side.weight
        for codes in side.codes:
            residuals = residuals - _centres(codes, residuals, weight)
        freedom = max(1 - np.count_nonzero(np.bincount(side.codes.ravel())) / len(weight), 0.1)
        spreads.append(np.average(residuals**2, weights=weight) / freedom + 1e-4)
        variance += inflation * (weight @ weight) / weight.sum() ** 2 / freedom / 2
    log_scale = math.log(spreads[0] / spreads[1]) / 2
    significant = log_scale**2 > 16 * variance and MIN_STEP < abs(log_scale) < 1.5
    return (math.exp(log_scale), variance) if significant else (1.0, 0.0)


def _sparse(change: Floats, variance: Floats, whole: float | None) -> tuple[Floats, Floats, float]:
    """Posterior means and variances of one dimension's offsets, and the part of them that belongs to the whole.

    That part is the one that leaves most of them, and of the whole, at zero. An offset is zero or Gaussian (spike and
    slab), and the share of a dimension's offsets that changed is either small or large.
    """
    if not len(change):
        return change, variance, 0.0
    slab = np.maximum(STEP_SD**2, change**2 / 2)
    commons = np.array([0.0] if whole is None else [0.0, -whole, *change[np.argsort(variance)[:8]]])[:, None]
    spike = -((change - commons) ** 2 / variance + np.log(variance)) / 2
    wide = -((change - commons) ** 2 / (variance + slab) + np.log(variance + slab)) / 2
    shares = np.array([0.1 / len(change), 0.9])[:, None, None]
    either = np.logaddexp(np.log1p(-shares) + spike, np.log(shares) + wide)
    evidence = either.sum(axis=2) + np.log([[0.8], [0.2]]) + 3 * (np.abs(commons.T + (whole or 0)) < MIN_STEP / 3)
    kind, best = np.unravel_index(evidence.argmax(), evidence.shape)
    changed = np.exp(np.log(shares[kind, 0]) + wide[best] - either[kind, best])
    changed, shrink = changed * (changed > 0.4), slab / (variance + slab)
    mean = shrink * (change - commons[best])
    return changed * mean, changed * (shrink * variance + (1 - changed) * mean**2), float(commons[best, 0])
