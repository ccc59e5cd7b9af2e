"""Effects: ways in which the segments of a dimension can differ. Here are Platt's two, the offset and the slope.

Each effect takes its own Newton step on the rows while the others stand still. Within a segment, a slope is made
orthogonal to the offset, and a curve to both, so that those steps hardly undo one another.
"""

from abc import ABC, abstractmethod

import numpy as np

from clickcal.calibration.fitting.rows import Groups, Rows, totals
from clickcal.calibration.fitting.shrinkage import TINY, gain, shrink
from clickcal.calibration.segments import OVERALL, Floats, Ints

POCKET_CLICKS = 6
"""With less evidence than this many clicks, a segment is never taken for a pocket."""
MAX_NEWTON_STEPS = 30
SHORT_STEP = 0.1
"""After a Newton step shorter than this, the next would hardly matter."""
IDLE = 0.005
"""A step that is worth less log likelihood than this is not taken."""
MOST_SHARED = 0.95


def damped(step: Floats) -> Floats:
    """A Newton step that does not overshoot: rates grow exponentially with a coefficient, not linearly."""
    return np.sign(step) * np.log1p(np.abs(step))


def effect_name(kind: str, columns: tuple[str, ...]) -> str:
    return f"{kind} by {'+'.join(columns)}" if columns else f"{kind} {OVERALL.dimension}"


class Effect(ABC):
    """Coefficients for the segments of a dimension, shrunk together. Arrays have a row per segment."""

    def __init__(self, rows: Rows, groups: Groups, width: int = 1, segments: Ints | slice = slice(None)) -> None:
        self.rows, self.groups, self.segments = rows, groups, segments
        self.name = effect_name(type(self).__name__.lower(), groups.columns)
        self.active = False
        self.evidence = np.inf
        """The log Bayes factor when the effect was last tried."""
        self._dispersion = groups.dispersion[segments, None]
        self._may_be_pocket = groups.support[segments] >= POCKET_CLICKS
        self._coefficients = np.zeros((len(self._dispersion), width))
        self._response = np.zeros_like(self._coefficients)
        """How far each coefficient follows one unit of its own gradient."""
        self._summed: tuple[Floats, Floats] | None = None

    def update(self, doubt: float) -> float:
        """Step toward the posterior mean, or back to zero if the log Bayes factor is no more than `doubt`.

        Returns the size of the step, in units of log likelihood.
        """
        precision = self.information / self._dispersion
        own = precision * self._own_share()
        pull = self._gradient() / self._dispersion + own * self._coefficients
        self.evidence, estimate = shrink(pull, own, self._may_be_pocket, doubt)
        if estimate:
            # The mean assumes that related effects give way, which they do only in their own turn.
            alone = 1 / (1 + (precision - own) * estimate.variance)
            step = damped(alone * (estimate.mean - self._coefficients))
            self._response = alone * estimate.variance / self._dispersion
        else:
            step = -self._coefficients
        size = float((precision * step**2).sum() / 2)
        was_active, self.active = self.active, estimate is not None
        if size > IDLE or was_active != self.active:
            self._move(step)
        return size

    @property
    def information(self) -> Floats:
        if self._summed is None or self._summed[0] is not self.rows.information:
            self._summed = self.rows.information, self._information(self.rows.information)
        return self._summed[1]

    def _move(self, step: Floats) -> None:
        self._coefficients = self._coefficients + step
        self.rows.move(self._change(step))

    def _allow_for_weights_by_score(self) -> None:
        """Sampling non-clicks adds the most noise at high scores, which is where a slope or a curve leans."""
        if not isinstance(self.rows.dispersion, float):
            variance = self._information(self.rows.information * self.rows.dispersion) / self._dispersion**2
            assumed = self.information / self._dispersion
            self._dispersion = self._dispersion * np.maximum(variance.sum(axis=0) / (assumed.sum(axis=0) + TINY), 1)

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


class Line(Effect):
    """An effect with one coefficient for every segment."""

    relatives: "tuple[Line, ...]" = ()
    """The same effect on the dimensions that this one splits, and on those that split it."""

    def strongest(self) -> tuple[float, int]:
        """The most log likelihood that one segment's coefficient could still gain, and that segment."""
        gains = gain(self._gradient(), self.information, self._dispersion)[:, 0] * self._may_be_pocket
        return float(gains.max()), int(gains.argmax())

    def settle(self, segment: int) -> None:
        """Fit one segment's coefficient alone, without shrinkage."""
        self.active = True
        for _ in range(MAX_NEWTON_STEPS):
            step = np.zeros_like(self._coefficients)
            step[segment] = damped(
                self._gradient()[segment] / (self.information[segment] + 1e-3 * self._dispersion[segment])
            )
            self._move(step)
            if abs(step[segment, 0]) < SHORT_STEP:
                break

    def _own_share(self) -> Floats | float:
        """A relative soaks up part of any residual here. Ignoring that would hide real crosses behind their parts."""
        odds: Floats | float = 0.0
        for other in self.relatives:
            if not other.active:
                continue
            if len(other.groups.columns) < len(self.groups.columns):
                share = self.information * other._response[other.groups.codes[self.groups.examples]]
            else:
                taken = other.information * np.minimum(other.information * other._response, 1)
                soaked = totals(self.groups.codes[other.groups.examples], taken[:, 0], self.groups.count)
                share = soaked[:, None] / (self.information + TINY)
            share = np.minimum(share, MOST_SHARED)
            odds = odds + share / (1 - share)
        return 1 / (1 + odds)


class Offset(Line):
    """Platt's intercept."""

    def _gradient(self) -> Floats:
        return self.groups.sum(self.rows.gradient)[:, None]

    def _information(self, by_row: Floats) -> Floats:
        return self.groups.sum(by_row)[:, None]

    def _change(self, step: Floats) -> Floats:
        return step[:, 0].take(self.groups.codes)

    def leverage(self) -> Floats:
        return self._change(self._response)

    def at(self, logits: Floats) -> Floats:
        return self._coefficients * np.ones_like(logits)


class Slope(Line):
    """Platt's slope, per standard deviation of the raw logit, turning on the segment's own mean."""

    def __init__(self, rows: Rows, groups: Groups) -> None:
        super().__init__(rows, groups)
        self._centres = groups.sum(rows.mass * rows.raw) / (groups.sum(rows.mass) + TINY)
        self._feature = (rows.raw - self._centres.take(groups.codes)) / rows.spread[1]
        self._allow_for_weights_by_score()

    def _gradient(self) -> Floats:
        return self.groups.sum(self.rows.gradient * self._feature)[:, None]

    def _information(self, by_row: Floats) -> Floats:
        return self.groups.sum(by_row * self._feature**2)[:, None]

    def _change(self, step: Floats) -> Floats:
        return step[:, 0].take(self.groups.codes) * self._feature

    def leverage(self) -> Floats:
        return self._change(self._response) * self._feature

    def at(self, logits: Floats) -> Floats:
        return self._coefficients * (logits - self._centres[:, None]) / self.rows.spread[1]
