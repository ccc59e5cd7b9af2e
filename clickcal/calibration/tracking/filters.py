"""Interacting multiple model (IMM) Kalman filters, for many independent series at once.

Each series is in one of several modes, which differ in how its state moves: not at all, as a random walk, or by a
jump. A filter is kept for each mode, weighted by how well it has predicted. Between observations the modes exchange
probability at fixed rates, and their Gaussians are merged by their first two moments (Blom and Bar-Shalom, 1988).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clickcal.calibration.segments import Floats, Ints

_TINY = 1e-30


class Switch(NamedTuple):
    """A change of modes."""

    chances: Floats
    """(from, to); each row sums to 1."""
    variances: Floats
    """(from, to, state): the chance times the variance that the switch adds."""


@dataclass(frozen=True)
class Modes:
    """How a series may move. Time is in days."""

    free: Floats
    """(mode, state): 0 where a mode holds that part of the state at zero."""
    diffusion: Floats
    """(mode, state): the variance that a day adds."""
    rates: Floats
    """(from, to): switches a day. A mode may switch to itself, which adds its entry variance again."""
    entry: Floats
    """(from, to, state): the variance that a switch adds."""
    prior: Floats
    prior_variance: Floats

    def switch(self, chances: Floats) -> Switch:
        """Switch with these (from, to) chances, and otherwise stay."""
        return Switch(chances + np.diag(1 - chances.sum(axis=1)), chances[..., None] * self.entry)

    def start(self, series: int) -> "Filters":
        modes, size = self.free.shape
        covariance = self.prior_variance[:, None, :, None] * np.eye(size)
        return Filters(
            np.repeat(self.prior[:, None], series, axis=1),
            np.zeros((modes, series, size)),
            np.repeat(covariance, series, axis=1),
        )


@dataclass(frozen=True)
class Filters:
    """Arrays begin with the axes (mode, series)."""

    weight: Floats
    mean: Floats
    covariance: Floats

    def take(self, series: Ints) -> "Filters":
        return Filters(self.weight.take(series, 1), self.mean.take(series, 1), self.covariance.take(series, 1))

    def put(self, series: Ints, other: "Filters") -> "Filters":
        weight, mean, covariance = self.weight.copy(), self.mean.copy(), self.covariance.copy()
        weight[:, series], mean[:, series], covariance[:, series] = other.weight, other.mean, other.covariance
        return Filters(weight, mean, covariance)

    def value(self, features: Floats) -> Floats:
        """Each series' posterior mean of features · state."""
        return (self.weight * _dot(self.mean, features)).sum(axis=0)

    def variance(self, features: Floats) -> Floats:
        square = _dot(self.mean, features) ** 2 + _dot(_dot(self.covariance, features), features)
        return np.maximum((self.weight * square).sum(axis=0) - self.value(features) ** 2, 0)

    def switched(self, modes: Modes, switch: Switch, chance: Floats | None = None, days: float = 0.0) -> "Filters":
        """After the switch, which each series makes with its own `chance`, and after `days` of diffusion."""
        count, series, size = self.mean.shape
        square = self.covariance + self.mean[..., None] * self.mean[..., None, :]
        moments = np.concatenate([np.ones((count, series, 1)), self.mean, square.reshape(count, series, -1)], axis=2)
        moments *= self.weight[..., None]
        mixed = (switch.chances.T @ moments.reshape(count, -1)).reshape(moments.shape)
        added = (self.weight.T @ switch.variances.reshape(count, -1)).reshape(series, count, size).swapaxes(0, 1)
        mixed[..., 1 + size :: size + 1] += added
        if chance is not None:
            mixed = moments + chance[:, None] * (mixed - moments)
        weight = np.maximum(mixed[..., 0], _TINY)
        mixed /= weight[..., None]
        mixed[..., 1 + size :: size + 1] += days * modes.diffusion[:, None] + 1e-12
        mean, free = mixed[..., 1 : 1 + size], modes.free[:, None]
        covariance = mixed[..., 1 + size :].reshape(square.shape) - mean[..., None] * mean[..., None, :]
        return Filters(weight, mean * free, covariance * (free[..., None] * free[..., None, :]))

    def predicted(self, modes: Modes, days: float) -> "Filters":
        chances = modes.rates * days
        return self.switched(modes, modes.switch(chances / (1 + chances.sum(axis=1, keepdims=True))), days=days)

    def shifted(self, change: Floats, variance: Floats) -> "Filters":
        """With an uncertain amount added to the first part of each series' state."""
        mean, covariance = self.mean.copy(), self.covariance.copy()
        mean[..., 0] += change
        covariance[..., 0, 0] += variance
        return Filters(self.weight, mean, covariance)

    def updated(self, features: Floats, at: Floats, gradient: Floats, precision: Floats) -> tuple["Filters", float]:
        """The Kalman update by a log likelihood that is quadratic in features · state.

        `gradient` and `precision` are its first and negative second derivative at the value `at`. Also returns the
        log marginal likelihood, less the log likelihood at `at`, summed over the series.
        """
        gain = _dot(self.covariance, features)
        spread, offset = _dot(gain, features), _dot(self.mean, features) - at
        shrink = 1 / (1 + precision * spread)
        pull = gradient - precision * offset
        log_weight = np.log(self.weight) + offset * (gradient + pull) / 2
        log_weight += (spread * shrink * pull**2 + np.log(shrink)) / 2
        most = log_weight.max(axis=0)
        weight = np.exp(np.maximum(log_weight - most, -60))
        total = weight.sum(axis=0)
        return Filters(
            weight / total,
            self.mean + gain * (shrink * pull)[..., None],
            self.covariance - gain[..., None] * gain[..., None, :] * (precision * shrink)[..., None, None],
        ), float((most + np.log(total)).sum())


def _dot(array: Floats, features: Floats) -> Floats:
    """`array @ features` as one product, and not one for each of many tiny matrices. The first feature is 1."""
    return (
        array[..., 0] if len(features) == 1 else (array.reshape(-1, len(features)) @ features).reshape(array.shape[:-1])
    )
