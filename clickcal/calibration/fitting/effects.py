"""Effects: ways in which the segments of a dimension can differ. Here are Platt's two, the offset and the slope.

Each effect takes its own Newton step on the rows while the others stand still. Within a segment, a slope is made
orthogonal to the offset, and a curve to both, so that those steps hardly undo one another.
"""

from abc import ABC, abstractmethod

import numpy as np

from clickcal.calibration.fitting.likelihood import Likelihood, Partition
from clickcal.calibration.fitting.policy import POLICY
from clickcal.calibration.fitting.shrinkage import TINY, gain, shrink
from clickcal.calibration.ratios import sums_by
from clickcal.calibration.segments import OVERALL, Floats, Ints, Part


def damped(step: Floats) -> Floats:
    """A Newton step that does not overshoot: rates grow exponentially with a coefficient, not linearly."""
    return np.sign(step) * np.log1p(np.abs(step))


def effect_name(kind: str, parts: tuple[str, ...]) -> str:
    return f"{kind} by {'+'.join(Part.parse(part).name for part in parts)}" if parts else f"{kind} {OVERALL.dimension}"


class Effect(ABC):
    """Coefficients for the segments of a dimension, shrunk together. Arrays have a row per segment."""

    def __init__(
        self, likelihood: Likelihood, partition: Partition, width: int = 1, segments: Ints | slice = slice(None)
    ) -> None:
        self.likelihood, self.partition, self.segments = likelihood, partition, segments
        self.name = effect_name(type(self).__name__.lower(), partition.parts)
        self.active = False
        self.evidence = np.inf
        """The log Bayes factor when the effect was last tried."""
        self._dispersion = partition.dispersion[segments, None]
        self._may_be_outlier = partition.support[segments] >= POLICY.min_outlier_clicks
        self._coefficients = np.zeros((len(self._dispersion), width))
        self._response = np.zeros_like(self._coefficients)
        """How far each coefficient follows one unit of its own gradient."""
        self._summed: tuple[Floats, Floats] | None = None

    def update(self, threshold: float) -> float:
        """Step toward the posterior mean, or back to zero if the log Bayes factor is no more than `threshold`.

        Returns the size of the step, in units of log likelihood.
        """
        precision = self.information / self._dispersion
        gradient, own = self._at_zero()
        self.evidence, posterior = shrink(gradient, own, self._may_be_outlier, threshold)
        if posterior:
            # The mean assumes that nested effects give way, which they do only in their own turn.
            alone = 1 / (1 + (precision - own) * posterior.variance)
            step = damped(alone * (posterior.mean - self._coefficients))
            self._response = alone * posterior.variance / self._dispersion
        else:
            step = -self._coefficients
        size = float((precision * step**2).sum() / 2)
        was_active, self.active = self.active, posterior is not None
        if size > POLICY.min_step_gain or was_active != self.active:
            self._move(step)
        return size

    def measure(self) -> float:
        """The log Bayes factor that `update` would find."""
        return shrink(*self._at_zero(), self._may_be_outlier, np.inf)[0]

    def _at_zero(self) -> tuple[Floats, Floats]:
        """The gradient and precision of the coefficients' quadratic log likelihood, taken at zero."""
        own = self.information / self._dispersion * self._own_share()
        return self._gradient() / self._dispersion + own * self._coefficients, own

    @property
    def information(self) -> Floats:
        if self._summed is None or self._summed[0] is not self.likelihood.information:
            self._summed = self.likelihood.information, self._information(self.likelihood.information)
        return self._summed[1]

    def _move(self, step: Floats) -> None:
        self._coefficients = self._coefficients + step
        self.likelihood.move(self._change(step))

    def _allow_for_weights_by_score(self) -> None:
        """Sampling non-clicks adds the most noise at high scores, which is where a slope or a curve leans."""
        if not isinstance(self.likelihood.dispersion, float):
            by_segment = self.partition.dispersion[self.segments, None]
            variance = self._information(self.likelihood.variance) / by_segment**2
            assumed = self.information / by_segment
            self._dispersion = by_segment * np.maximum(variance.sum(axis=0) / (assumed.sum(axis=0) + TINY), 1)

    def _own_share(self) -> Floats | float:
        """The share of each coefficient's information that no other effect would take up."""
        return 1.0

    @abstractmethod
    def _gradient(self) -> Floats: ...

    @abstractmethod
    def _information(self, by_row: Floats) -> Floats: ...

    @abstractmethod
    def _change(self, step: Floats) -> Floats:
        """What a step in the coefficients does to each row's logit."""

    @abstractmethod
    def leverage(self) -> Floats:
        """How far each row's logit follows one unit of its own gradient."""

    @abstractmethod
    def at(self, logits: Floats) -> Floats:
        """What the effect adds at these raw logits, for every segment of the dimension."""


class LinearEffect(Effect):
    """An effect with one coefficient for every segment."""

    nested_effects: "tuple[LinearEffect, ...]" = ()
    """The same effect on the dimensions that this one splits, and on those that split it."""

    def strongest(self) -> tuple[float, int]:
        """The most log likelihood that one segment's coefficient could still gain, and that segment."""
        gains = gain(self._gradient(), self.information, self._dispersion)[:, 0] * self._may_be_outlier
        return float(gains.max()), int(gains.argmax())

    def fit_segment(self, segment: int) -> None:
        """Fit one segment's coefficient alone, without shrinkage."""
        self.active = True
        for _ in range(POLICY.max_newton_steps):
            step = np.zeros_like(self._coefficients)
            step[segment] = damped(
                self._gradient()[segment] / (self.information[segment] + 1e-3 * self._dispersion[segment])
            )
            self._move(step)
            if abs(step[segment, 0]) < POLICY.short_step:
                break

    def _own_share(self) -> Floats | float:
        """Nested effects are collinear, so count only the information that the others leave.

        Ignoring that would hide real crosses behind their parts.
        """
        odds: Floats | float = 0.0
        for other in self.nested_effects:
            if not other.active:
                continue
            if len(other.partition.parts) < len(self.partition.parts):
                share = self.information * other._response[other.partition.segments_at(self.partition.examples)]
            else:
                taken = other.information * np.minimum(other.information * other._response, 1)
                absorbed = sums_by(
                    self.partition.segments_at(other.partition.examples), taken[:, 0], self.partition.count
                )
                share = absorbed[:, None] / (self.information + TINY)
            share = np.minimum(share, POLICY.max_shared_information)
            odds = odds + share / (1 - share)
        return 1 / (1 + odds)


class Offset(LinearEffect):
    """Platt's intercept."""

    def _gradient(self) -> Floats:
        return self.partition.sum(self.likelihood.gradient)[:, None]

    def _information(self, by_row: Floats) -> Floats:
        return self.partition.sum(by_row)[:, None]

    def _change(self, step: Floats) -> Floats:
        return self.partition.on_rows(step[:, 0])

    def leverage(self) -> Floats:
        return self._change(self._response)

    def at(self, logits: Floats) -> Floats:
        return self._coefficients * np.ones_like(logits)


class Slope(LinearEffect):
    """Platt's slope, per standard deviation of the raw logit, turning on the segment's own mean."""

    def __init__(self, likelihood: Likelihood, partition: Partition) -> None:
        super().__init__(likelihood, partition)
        self._centres = partition.sum(likelihood.mass_moment) / (partition.sum(likelihood.mass) + TINY)
        self._feature = (likelihood.raw - partition.on_rows(self._centres)) / likelihood.spread[1]
        self._allow_for_weights_by_score()

    def _gradient(self) -> Floats:
        return self.partition.sum(self.likelihood.gradient * self._feature)[:, None]

    def _information(self, by_row: Floats) -> Floats:
        return self.partition.sum(by_row * self._feature * self._feature)[:, None]

    def _change(self, step: Floats) -> Floats:
        return self.partition.on_rows(step[:, 0]) * self._feature

    def leverage(self) -> Floats:
        return self._change(self._response) * self._feature

    def at(self, logits: Floats) -> Floats:
        return self._coefficients * (logits - self._centres[:, None]) / self.likelihood.spread[1]
