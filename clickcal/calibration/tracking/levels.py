"""The tracker: how far a model's logits are off, overall, in slope and in each segment, at this moment.

    logit(pCTR) = base(score) + overall(t) + slope × (logit(score) - pivot) + Σ over dimensions of offset[segment]

Each term is a series of `filters`. They are taken to be independent, and are updated in turn on what the others leave
unexplained (backfitting), so the cost grows only linearly with the number of segments. The slope is followed only once
a step in the scores has moved it. From clicks alone it would spread one segment's error to all the others, so that is
left to the refit, which can tell them apart.

A step in the scores splits the tracker into two branches: the error moved by that step, or the model saw a real
change. The clicks then choose between two known hypotheses, which takes far fewer of them than estimating a size.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clickcal.calibration.impressions import Bools, positions
from clickcal.calibration.maps import expit
from clickcal.calibration.ratios import sums_by
from clickcal.calibration.segments import Floats, Ints
from clickcal.calibration.tracking import modes
from clickcal.calibration.tracking.filters import Filters, Modes
from clickcal.calibration.tracking.modes import OVERALL_MODES, SEGMENT_MODES, time_features
from clickcal.calibration.tracking.score_steps import ScoreStep
from clickcal.calibration.tracking.segment_index import OTHER, WHOLE, widened
from clickcal.calibration.tracking.significance import Significance
from clickcal.times import DAY

JUMP_AT_STEP = 0.1
"""The chance that a step in the scores comes with a further jump, which the scores do not show."""
UNDOING_LOG_ODDS = 3.0
"""For a step that takes the error back to about zero, as a rollback does: a real change would seldom be just that."""
DECIDED = 8.0
"""The log odds at which the weaker branch is dropped. After a day it is dropped anyway."""
LINEAR_CHANGE, MAX_SWEEPS = 0.08, 5
"""Backfitting is repeated while some term moves by more than this."""

SLOPE = WHOLE
"""The slope is kept among the segments' series, under the number that they do not use."""
_LONGEST_TILT, _FAR_PIVOT = 0.3, 0.15
_ONE = np.ones(1)
_OVERALL_TERM, _SLOPE_TERM = -1, -2


class Observations(NamedTuple):
    """Rows with P(clicked) = expit(base + the levels) × exposure. `codes` has one row for each dimension."""

    raw: Floats
    base: Floats
    weight: Floats
    clicked: Floats
    exposure: Floats
    codes: Ints

    def take(self, rows: slice | Bools) -> "Observations":
        at = positions(rows)
        return Observations._make(array[..., at] if isinstance(at, slice) else array.take(at, -1) for array in self)


class Levels(NamedTuple):
    """What is added to the base map's logits. `offsets` goes by the segments' numbers."""

    overall: float
    slope: float
    pivot: float
    offsets: Floats

    def at(self, raw: Floats, codes: Ints) -> Floats:
        total = self.slope * raw + (self.overall - self.slope * self.pivot)
        if self.offsets.any():
            offsets = np.append(self.offsets, 0)  # for the numbers that were given out since
            for own in codes:
                total += offsets.take(own, mode="clip")
        return total

    def around(self, pivot: float) -> "Levels":
        """The same function, stated at another pivot."""
        return self._replace(overall=self.overall + self.slope * (pivot - self.pivot), pivot=pivot)

    def without(self, numbers: Ints) -> "Levels":
        return self._replace(offsets=widened(self.offsets, len(self.offsets), numbers[numbers < len(self.offsets)]))

    def plus(self, other: "Levels", times: float = 1.0) -> "Levels":
        other, size = other.around(self.pivot), max(len(self.offsets), len(other.offsets))
        offsets = widened(self.offsets, size) + times * widened(other.offsets, size)
        return Levels(self.overall + times * other.overall, self.slope + times * other.slope, self.pivot, offsets)


NO_LEVELS = Levels(0.0, 0.0, 0.0, np.zeros(2))


@dataclass(frozen=True)
class Branch:
    """The state under one account of the last step in the scores."""

    overall: Filters
    segments: Filters
    pivot: float
    significance: Significance
    """The overall level is at `OTHER` there."""

    def levels(self, features: Floats, *, significant: bool = False) -> Levels:
        """The posterior means; with `significant`, without those that may well be zero."""
        overall, offsets = self.overall.value(features), self.segments.value(_ONE)
        if significant:
            shares = self.significance.shares
            overall, offsets = overall * shares[OTHER], offsets * shares
        slope, offsets[[SLOPE, OTHER]] = float(offsets[SLOPE]), 0
        return Levels(float(overall[0]), slope, self.pivot, offsets)

    def predicted(self, days: float) -> "Branch":
        overall, segments = self.overall.predicted(OVERALL_MODES, days), self.segments.predicted(SEGMENT_MODES, days)
        return replace(self, overall=overall, segments=segments)

    def centred(self, pivot: float) -> "Branch":
        """The same map with the slope turning on this pivot, if that is far off, so that slope and level stay apart."""
        if abs(pivot - self.pivot) < _FAR_PIVOT:
            return self
        change = self.segments.value(_ONE)[[SLOPE]] * (pivot - self.pivot)
        return replace(self, overall=self.overall.shifted(change, np.zeros(1)), pivot=pivot)

    def updated(self, rows: Observations, features: Floats, dispersion: Floats) -> tuple["Branch", float]:
        """The posterior, and the log marginal likelihood of the rows.

        That is the log likelihood at the posterior mean, less what each term pays for having moved there.
        """
        start = self.levels(features)
        centred, size = rows.raw - self.pivot, len(start.offsets)
        logits = rows.base + start.at(rows.raw, rows.codes)
        overall, segments, costs, dimensions = self.overall, self.segments, {}, self.significance.dimensions.copy()
        values, level = self.segments.value(_ONE), np.array([start.overall])
        gradient, information = _derivatives(rows, logits)
        for _ in range(MAX_SWEEPS):
            largest = 0.0
            totals = [[sums_by(codes, each, size) for each in (gradient, information)] for codes in rows.codes]
            for term in _strongest_first(totals, gradient, information, dispersion) + [_SLOPE_TERM] * bool(start.slope):
                if term == _OVERALL_TERM:
                    sums = _quadratic(gradient.sum(keepdims=True), information.sum(keepdims=True), dispersion[WHOLE])
                    overall, gained = self.overall.updated(features, level, *sums)
                    step = overall.value(features) - level
                    level, change = level + step, step
                else:
                    if term == _SLOPE_TERM:
                        series = np.array([SLOPE])
                        pull = gradient @ centred / dispersion[:1]
                        sums = pull, np.maximum(information @ centred**2 / dispersion[:1], np.abs(pull) / _LONGEST_TILT)
                    else:
                        codes = rows.codes[term]
                        pull, weight = (
                            totals[term] if totals else (sums_by(codes, x, size) for x in (gradient, information))
                        )
                        weight[OTHER] = 0
                        (series,) = weight.nonzero()
                        dimensions[series] = term + 1
                        sums = _quadratic(pull[series], weight[series], dispersion[series])
                    own, gained = self.segments.take(series).updated(_ONE, values[series], *sums)
                    step, steps = own.value(_ONE) - values[series], np.zeros(size)
                    segments, steps[series] = segments.put(series, own), step
                    values, change = values + steps, step * centred if term == _SLOPE_TERM else steps.take(codes)
                logits, moved = logits + change, float(np.abs(step).max(initial=0))
                costs[term], largest = step @ (sums[0] - sums[1] * step / 2) - gained, max(largest, moved)
                if moved > LINEAR_CHANGE / 10:
                    (gradient, information), totals = _derivatives(rows, logits), []
            if largest < LINEAR_CHANGE:
                break
        rate = expit(logits) * rows.exposure
        fit = rows.weight @ np.log(np.where(rows.clicked, rate, 1 - rate)) / dispersion[WHOLE]
        return self._with(overall, segments, dimensions), float(fit - sum(costs.values()))

    def _with(self, overall: Filters, segments: Filters, dimensions: Ints) -> "Branch":
        """With these filters, and the significance that they give."""
        chances = 1 - segments.weight[modes.NO_ERROR]
        # The series at `OTHER` gets no rows, so it shows what the prior alone has come to.
        unobserved, chances[OTHER] = float(chances[OTHER]), 1 - overall.weight[modes.NO_ERROR, 0]
        variances = segments.covariance[modes.STEADY, :, 0, 0]
        significance = self.significance.step(chances, dimensions, unobserved, variances < variances[OTHER] / 2)
        return Branch(overall, segments, self.pivot, significance)

    def after(self, step: ScoreStep, *, moved: bool) -> "Branch":
        """The state just after a step in the scores.

        If the error moved, the calibrated scores stay as they were. With g the slope of the whole map, the new slope
        is g / scale, and each level falls by what the step would have added to it.
        """
        size = self.segments.weight.shape[1]
        slope = float(self.segments.value(_ONE)[SLOPE])
        gain, pivot = step.base_slope + slope, step.apply(self.pivot)
        change, variance = -gain * widened(step.offsets, size), gain**2 * widened(step.variances, size)
        level = step.base_slope * (self.pivot - pivot) if moved else slope * (pivot - self.pivot)
        overall = _shifted(self.overall, OVERALL_MODES, np.array([level]), variance[:1] * moved)
        change[SLOPE], variance[SLOPE] = gain / step.scale - gain, step.scale_variance
        segments = self.segments
        if not slope:  # It has not been followed, and the refit has left none.
            is_slope = 1.0 * (np.arange(size) == SLOPE)
            segments = segments.switched(SEGMENT_MODES, modes.to_level_mode(SEGMENT_MODES, modes.NO_ERROR), is_slope)
        segments = _shifted(segments, SEGMENT_MODES, change, variance) if moved else segments
        branch = replace(self, pivot=pivot)._with(overall, segments, self.significance.dimensions)
        return branch.jumped(JUMP_AT_STEP * (variance > 0), modes.JUMP)

    def jumped(self, chances: Floats, mode: int) -> "Branch":
        """With these chances of a jump, by the segments' numbers. That of the whole also applies to the slope."""
        return Branch(
            self.overall.switched(OVERALL_MODES, modes.to_level_mode(OVERALL_MODES, mode), chances[:1]),
            self.segments.switched(SEGMENT_MODES, modes.to_level_mode(SEGMENT_MODES, mode), chances),
            self.pivot,
            self.significance,
        )


@dataclass(frozen=True)
class Tracker:
    """Immutable, so that the state of any past moment can be kept, and taken up again when late rows come."""

    time: float
    branches: tuple[Branch, ...]
    """One or, while the last step in the scores is undecided, the one in which the error stayed and the other."""
    log_odds: float = 0.0
    """The clicks' evidence that the error moved with that step. It stays once a branch is dropped."""
    step_time: float | None = None

    @classmethod
    def start(cls, time: float, pivot: float) -> "Tracker":
        return cls(time, (Branch(OVERALL_MODES.start(1), SEGMENT_MODES.start(2), pivot, Significance.start()),))

    def resized(self, size: int, cleared: Ints | None = None) -> "Tracker":
        """For a larger index, and with the `cleared` numbers starting afresh."""
        known = self.branches[0].segments.weight.shape[1]
        if known == size and cleared is None:
            return self
        kept = np.setdiff1d(np.arange(known), [] if cleared is None else cleared)
        fresh = SEGMENT_MODES.start(size)
        branches = (
            Branch(
                each.overall,
                fresh.put(kept, each.segments.take(kept)),
                each.pivot,
                each.significance.resized(size, cleared),
            )
            for each in self.branches
        )
        return replace(self, branches=tuple(branches))

    def likeliest(self, prior_log_odds: float) -> Branch:
        return self.branches[-1 if self.log_odds + prior_log_odds > 0 else 0]

    def predicted(self, time: float) -> "Tracker":
        days = max(time - self.time, 0) / DAY
        return replace(self, time=time, branches=tuple(branch.predicted(days) for branch in self.branches))

    def updated(self, rows: Observations, features: Floats, dispersion: Floats) -> "Tracker":
        if not len(rows.raw):
            return self
        mass = rows.weight * rows.exposure * expit(rows.base)
        pivot = float(mass @ rows.raw / mass.sum())
        results = (each.centred(pivot).updated(rows, features, dispersion) for each in self.branches)
        branches, evidence = zip(*results, strict=True)
        tracker = replace(self, branches=branches, log_odds=self.log_odds + evidence[-1] - evidence[0])
        is_decided = abs(tracker.log_odds) > DECIDED or self.time - (self.step_time or self.time) > DAY
        return replace(tracker, branches=(tracker.likeliest(0),)) if is_decided else tracker

    def split(self, step: ScoreStep, prior_log_odds: float) -> "Tracker":
        """At a new step in the scores. `prior_log_odds` is for the step before it, which is decided now."""
        branch = self.likeliest(prior_log_odds)
        branches = branch.after(step, moved=False), branch.after(step, moved=True)
        stayed, moved = (each.levels(time_features(self.time)) for each in branches)
        stepped = widened(step.offsets, len(moved.offsets)) != 0
        before, after = (
            np.linalg.norm(each.overall * stepped[WHOLE] + each.offsets[stepped]) for each in (stayed, moved)
        )
        return Tracker(self.time, branches, UNDOING_LOG_ODDS * bool(after < before / 3), step.time)

    def accepting(self, number: int) -> "Tracker":
        """Ready to follow a step of any size in this segment's clicks, which may well end its error."""
        chances = 0.9 * (np.arange(self.branches[0].segments.weight.shape[1]) == number)
        jumped = (
            branch.jumped(chances, modes.LARGE_JUMP).jumped(chances / 2, modes.NO_ERROR) for branch in self.branches
        )
        if number == WHOLE:
            jumped = (replace(new, segments=old.segments) for new, old in zip(jumped, self.branches, strict=True))
        return replace(self, branches=tuple(jumped))

    def forecast(self, time: float, prior_log_odds: float) -> Levels:
        """The levels to serve. A step is followed only as far as it is more likely than not to have moved the error."""
        stayed, *others = (branch.levels(time_features(time), significant=True) for branch in self.branches)
        share = math.tanh((self.log_odds + prior_log_odds) / 2)
        if not others or share <= 0:
            return stayed
        return others[0] if share > 0.95 else stayed.plus(others[0].plus(stayed, -1), share)


def _shifted(filters: Filters, kind: Modes, change: Floats, variance: Floats) -> Filters:
    """Move the levels. One that lands near zero may be exactly zero, as after a rollback or a fix upstream.

    That is taken to be as likely beforehand as that the level changed by a draw of the size of a jump or of the change.
    """
    level, moves = np.eye(filters.mean.shape[-1])[0], (change != 0) | (variance > 0)
    leaving = modes.to_level_mode(kind, modes.STEADY, slice(modes.NO_ERROR, modes.NO_ERROR + 1))
    filters = filters.shifted(change, variance).switched(kind, leaving, moves * 1.0)
    mean, spread = filters.value(level), filters.variance(level) + 1e-6
    wide = spread + change**2 + modes.LEVEL_MODES[modes.JUMP].jump_sd ** 2
    odds = np.sqrt(wide / spread) * np.exp(mean**2 / 2 * (1 / wide - 1 / spread))
    return filters.switched(kind, modes.to_level_mode(kind, modes.NO_ERROR), moves * odds / (1 + odds))


def _derivatives(rows: Observations, logits: Floats) -> tuple[Floats, Floats]:
    """Each row's first derivative of the log likelihood by its logit, and the expected negative second."""
    chance = expit(logits)
    rate, rest = chance * rows.exposure, 1 - chance
    weight = rows.weight * rest / (1 - rate)
    return weight * (rows.clicked - rate), weight * rate * rest


def _quadratic(gradient: Floats, information: Floats, dispersion: Floats | float) -> tuple[Floats, Floats]:
    """The gradient and precision of a quadratic stand-in for an offset's log likelihood.

    Rates grow exponentially with an offset, so where the clicks are far from the expected ones, the precision is set
    to put the peak at the log of their ratio, where a Newton step would overshoot or fall short.
    """
    gradient, information = gradient / dispersion, information / dispersion
    peak = np.log((np.maximum(information + gradient, 0) + 0.1) / (information + 0.1))
    far = gradient**2 / (gradient**2 + 9)
    return gradient, information + far * (np.abs(gradient) / (np.abs(peak) + 1e-12) - information)


def _strongest_first(
    totals: list[list[Floats]], gradient: Floats, information: Floats, dispersion: Floats
) -> list[int]:
    """The dimensions and the whole, by their largest χ².

    An error in one segment shows, diluted, in every other dimension, which would take a share if it went first.
    """
    strengths = {_OVERALL_TERM: gradient.sum() ** 2 / (information.sum() + 1) / dispersion[WHOLE] + 4}
    for term, (pull, weight) in enumerate(totals):
        strengths[term] = (pull**2 / (weight + dispersion) / dispersion).max()
    return sorted(strengths, key=lambda term: -strengths[term])
