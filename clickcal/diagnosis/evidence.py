"""How strongly the clicks in a set of rows contradict their chances."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from clickcal.calibration.segments import Floats, Ints
from clickcal.diagnosis.policy import POLICY
from clickcal.diagnosis.rows import Mask, SearchedRows

TINY = 1e-12


def log_likelihood_ratio(impressions: ArrayLike, expected: ArrayLike, clicks: ArrayLike) -> Floats:
    """Half the binomial deviance: C ln(C / E) + (N − C) ln((N − C) / (N − E)). Cautious where the chances differ."""
    clicks = np.maximum(clicks, 0)
    misses, expected_misses = np.maximum(np.subtract(impressions, clicks), 0), np.subtract(impressions, expected)
    on_clicks = xlogy(clicks, clicks / np.maximum(expected, TINY))
    return np.maximum(on_clicks + xlogy(misses, misses / np.maximum(expected_misses, TINY)), 0)


class Totals(NamedTuple):
    """The sums over a set of rows."""

    impressions: float
    expected: float
    clicks: float
    dispersion: float
    """The variance of clicks − expected, as a multiple of the binomial one. It is 1 without weights and users."""

    @property
    def ratio(self) -> float:
        return self.expected / self.clicks if self.clicks else math.inf

    @property
    def log_likelihood_ratio(self) -> float:
        return float(log_likelihood_ratio(self.impressions, self.expected, self.clicks))

    @property
    def gain(self) -> float:
        """The log quasi-likelihood ratio of "these rows have their own ratio" to "their chances are right"."""
        enough = max(self.expected, self.clicks) >= POLICY.min_clicks * self.dispersion
        return self.log_likelihood_ratio / self.dispersion if enough else 0.0


class Evidence:
    """Rows with their present chances p, ready to be summed over any subset.

    The dispersion of a subset is the larger of two estimates, since each alone fails somewhere:

    - From the model: Σ w p (1 − p) k + τ² Σ v v′. Here k is the row's unit weight averaged over both outcomes, which
      allows for sampled non-clicks; v = w p (1 − p); the second sum runs over pairs of one user's rows; and τ² is the
      variance of the users' effects on the logit. This holds in thin subsets, and with no clicks.
    - From the residuals r = w (clicked − p): the cluster-robust Σ over users of (Σ r)². This keeps one heavy row or
      one heavy user from making a finding.
    """

    def __init__(self, rows: SearchedRows, chance: Floats) -> None:
        self.rows, self.chance = rows, chance
        self.expected, self.clicks = rows.weight * chance, rows.weight * rows.clicked
        self._independent = rows.user is None and bool((rows.unit == rows.unit[0]).all())
        self._binomial = self.expected * (1 - chance)
        if self._independent:
            self.variance = self._binomial * rows.unit[0]
            return
        self._residual = self.clicks - self.expected
        self._squares = self._residual * (rows.clicked - chance)
        self.variance = self._binomial * _mean_unit(rows, chance)
        self._user_variance = 0.0 if rows.user is None else self._estimate_user_variance(rows.user)

    def _estimate_user_variance(self, user: Ints) -> float:
        """τ² by the method of moments, around the overall ratio. No user counts for more than a few clicks."""
        residual = self.clicks - self.expected * (self.clicks.sum() / max(self.expected.sum(), TINY))
        size = np.bincount(user, self._binomial)
        influence = 1 / (self.variance.sum() / max(size.sum(), TINY) + size + TINY) ** 2
        pairs = (influence * _pair_sums(user, self._binomial)).sum()
        return max((influence * _pair_sums(user, residual)).sum(), 0) / pairs if pairs > TINY else 0.0

    def cautious_variance(self) -> Floats:
        """Each row's share of the variance, if a subset held all of its user's rows. It can be summed in histograms."""
        user = self.rows.user
        if user is None:
            return self.variance
        size = np.bincount(user, self._binomial)
        shared = np.maximum(self._user_variance * size, _pair_sums(user, self._residual) / (size + TINY))
        return self.variance + self._binomial * shared[user]

    def totals(self, subset: Mask | Ints) -> Totals:
        """Of the rows in a mask, or at some positions."""
        at = np.flatnonzero(subset) if subset.dtype == bool else np.asarray(subset, np.intp)
        impressions, expected, clicks = (
            float(each[at].sum()) for each in (self.rows.weight, self.expected, self.clicks)
        )
        return Totals(impressions, expected, clicks, self._dispersion(at))

    def _dispersion(self, at: Ints) -> float:
        if self._independent or not len(at):
            return float(self.rows.unit[0])
        binomial, squares = self._binomial[at], self._squares[at]
        modelled, observed = self.variance[at].sum(), (squares * self.rows.unit[at]).sum()
        if self.rows.user is not None:
            user = self.rows.user[at]
            modelled += self._user_variance * _pair_sums(user, binomial).sum()
            observed += _pair_sums(user, self._residual[at]).sum()
        scale = binomial.sum()
        return float(max(modelled / scale, observed / max(squares.sum(), scale)))


def _pair_sums(user: Ints, terms: Floats) -> Floats:
    """For each user, Σ term × term′ over the ordered pairs of their rows."""
    return np.subtract(np.bincount(user, terms) ** 2, np.bincount(user, terms * terms), dtype=float)


def _mean_unit(rows: SearchedRows, chance: Floats) -> Floats:
    """(1 − p) × the row's unit weight as a click + p × that as a non-click, taking the two to be in a fixed ratio.

    The ratio is of geometric means. Plain means would make heavy-tailed weights look like sampled non-clicks, since
    the heaviest rows are seldom among the few clicks.
    """
    count = rows.weight / rows.unit
    as_click, as_miss, logs = count * rows.clicked, count * ~rows.clicked * chance, np.log(rows.unit)
    if not as_click.any() or not as_miss.any():
        return rows.unit
    ratio = np.exp(np.average(logs, weights=as_miss) - np.average(logs, weights=as_click))
    return rows.unit * (1 - chance + chance * ratio) / np.where(rows.clicked, 1, ratio)
