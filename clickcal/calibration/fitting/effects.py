"""The ways in which the segments of a dimension can differ: by an offset, a slope or a curve.

Each effect takes its own Newton step on the rows while the others stand still. Within a segment, a slope is made
orthogonal to the offset and a curve to both, so that those steps hardly undo one another.
"""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.fitting.rows import Groups, Rows
from clickcal.calibration.fitting.shrinkage import Estimate, shrink
from clickcal.calibration.maps import expit
from clickcal.calibration.segments import Floats

POCKET_CLICKS = 6
"""With less evidence than this many clicks, a segment is never taken for a pocket."""
CURVE_CLICKS = 100
"""With less than this, it gets no curve of its own."""
MAX_CURVES = 200
"""Curves in one dimension; they go to the largest segments."""
NEGLIGIBLE = 0.02
"""An effect that is less likely than this to be real is exactly zero."""


class Effect(ABC):
    """Coefficients for each segment of a dimension, shrunk together."""

    def __init__(self, rows: Rows, groups: Groups, width: int, segments: NDArray[np.intp] | slice) -> None:
        self.rows, self.groups, self.segments = rows, groups, segments
        self.dispersion = groups.dispersion[segments, None]
        self.coefficients = np.zeros((len(self.dispersion), width))
        self.variance = np.zeros_like(self.coefficients)
        self.evidence = 0.0

    @property
    def active(self) -> bool:
        return bool(self.coefficients.any())

    def weigh(self) -> tuple[Estimate, Floats]:
        """The posterior given all other effects, and the likelihood's precision."""
        gradient, information = self._derivatives()
        precision = information / self.dispersion
        pull = gradient / self.dispersion + precision * self.coefficients
        # A Poisson count that is a share r above its mean has a deviance of at least z² log(1 + r) / r.
        excess = np.abs(gradient) / (information + 1e-300) + 1e-9
        estimate = shrink(
            pull, precision, np.log1p(excess) / excess, self.groups.support[self.segments] >= POCKET_CLICKS
        )
        self.evidence = estimate.evidence
        return estimate, precision

    def update(self, doubt: float) -> float:
        """Step toward the posterior mean, given prior log odds of `doubt` against the effect.

        Returns the size of the step, in units of log likelihood.
        """
        estimate, precision = self.weigh()
        belief = float(expit(np.array(estimate.evidence - doubt)))
        if belief < NEGLIGIBLE and not self.active:
            return 0.0
        step = belief * estimate.mean - self.coefficients
        # Rates grow exponentially with a coefficient, so a long Newton step overshoots.
        step = -self.coefficients if belief < NEGLIGIBLE else np.sign(step) * np.log1p(np.abs(step))
        self.coefficients = self.coefficients + step
        self.variance = belief * estimate.variance
        self.rows.move(self._change(step))
        return float((precision * step**2).sum() / 2)

    @abstractmethod
    def _derivatives(self) -> tuple[Floats, Floats]:
        """The gradient and information of each coefficient."""

    @abstractmethod
    def _change(self, step: Floats) -> Floats:
        """What a step in the coefficients does to each row's logit."""

    @abstractmethod
    def leverage(self) -> Floats:
        """How far each row's logit follows one unit of its own gradient."""

    @abstractmethod
    def at(self, logits: Floats) -> Floats:
        """What the effect adds at these raw logits, with a row per segment."""


class Offset(Effect):
    """Platt's intercept."""

    def __init__(self, rows: Rows, groups: Groups) -> None:
        super().__init__(rows, groups, 1, slice(None))

    def _derivatives(self) -> tuple[Floats, Floats]:
        return self.groups.sum(self.rows.gradient)[:, None], self.groups.sum(self.rows.information)[:, None]

    def _change(self, step: Floats) -> Floats:
        return step[:, 0].take(self.groups.codes)

    def leverage(self) -> Floats:
        return self._change(self.variance / self.dispersion)

    def at(self, logits: Floats) -> Floats:
        return self.coefficients * np.ones_like(logits)


class Slope(Effect):
    """Platt's slope, per standard deviation of the raw logit, turning on the segment's own mean."""

    def __init__(self, rows: Rows, groups: Groups) -> None:
        super().__init__(rows, groups, 1, slice(None))
        self._centres = groups.sum(rows.information * rows.raw) / (groups.sum(rows.information) + 1e-300)
        self._feature = (rows.raw - self._centres.take(groups.codes)) / rows.spread[1]

    def _derivatives(self) -> tuple[Floats, Floats]:
        gradient = self.groups.sum(self.rows.gradient * self._feature)
        return gradient[:, None], self.groups.sum(self.rows.information * self._feature**2)[:, None]

    def _change(self, step: Floats) -> Floats:
        return step[:, 0].take(self.groups.codes) * self._feature

    def leverage(self) -> Floats:
        return self._change(self.variance / self.dispersion) * self._feature

    def at(self, logits: Floats) -> Floats:
        return self.coefficients * (logits - self._centres[:, None]) / self.rows.spread[1]


class Grid:
    """Nodes along the raw logit. Curves are straight between them, and go on straight past the outer two."""

    def __init__(self, rows: Rows, stretches: int) -> None:
        centre, deviation = rows.spread
        # Half evenly by information and half evenly by logit, so that both the bulk and the tails have nodes.
        fine = centre + deviation * np.linspace(-6, 6, 241)
        cells = np.clip(np.rint((rows.raw - fine[0]) / (fine[1] - fine[0])), 0, len(fine) - 1).astype(np.intp)
        below = np.cumsum(np.bincount(cells, rows.information, len(fine))) / rows.information.sum()
        first, last = np.searchsorted(below, [0.002, 0.998])
        inside = slice(max(min(first, last - 2), 0), max(last, 2) + 1)
        progress = below[inside] + np.linspace(0, 1, len(below[inside]))
        self.nodes = np.round(np.interp(np.linspace(*progress[[0, -1]], stretches + 1), progress, fine[inside]), 4)
        self.standard = (self.nodes - centre) / deviation
        self.stretch, self.along = self.place(rows.raw)

    def place(self, logits: Floats) -> tuple[NDArray[np.intp], Floats]:
        """The stretch of each logit, and how far along it the logit lies."""
        stretch = np.searchsorted(self.nodes[1:-1], logits)
        return stretch, (logits - self.nodes[stretch]) / np.diff(self.nodes)[stretch]

    def bends(self) -> Floats:
        """Node heights of a smooth random curve, per standard normal coefficient: its slope is a random walk."""
        widths = (self.standard[2:] - self.standard[:-2]) / 2
        return np.maximum(self.standard[:, None] - self.standard[1:-1], 0) * np.sqrt(widths)

    def steps(self) -> Floats:
        """The same for a rough curve, whose height is a random walk."""
        return np.tri(len(self.nodes), len(self.nodes) - 1, -1) * np.sqrt(np.diff(self.standard))


class Curve(Effect):
    """A free-form curve for each segment that has the clicks for one."""

    def __init__(self, rows: Rows, groups: Groups, grid: Grid, shapes: Floats) -> None:
        largest = np.argsort(-groups.support, kind="stable")[:MAX_CURVES]
        chosen = largest[groups.support[largest] >= CURVE_CLICKS] if groups.columns else largest
        super().__init__(rows, groups, shapes.shape[1], chosen)
        self.grid = grid
        places = np.full(groups.count, len(chosen))  # the other segments share one spare place
        places[chosen] = np.arange(len(chosen))
        self._cells = (places * len(grid.nodes)).take(groups.codes) + grid.stretch

        # Take each segment's own straight line out of the shapes, then rotate them to be independent.
        information = self._node_information()
        lines = np.column_stack([np.ones_like(grid.standard), grid.standard])
        weighted = lines.T @ information
        ridge = 1e-3 * weighted[:, 0].sum(axis=1)[:, None, None] * np.diag([0.0, 1.0]) + 1e-12 * np.eye(2)
        basis = shapes - lines @ np.linalg.solve(weighted @ lines + ridge, weighted @ shapes)
        self._basis = basis @ np.linalg.eigh(basis.mT @ information @ basis).eigenvectors

    def _sums(self, terms: Floats) -> Floats:
        """Per segment, the sums over the stretch that starts at each node."""
        shape = (len(self.coefficients) + 1, len(self.grid.nodes))
        return np.bincount(self._cells, terms, shape[0] * shape[1]).reshape(shape)[:-1]

    def _node_information(self) -> Floats:
        """Per segment, the tridiagonal information matrix of the heights at the nodes."""
        leaning = self.rows.information * self.grid.along
        plain, first, second = (
            self._sums(terms) for terms in (self.rows.information, leaning, leaning * self.grid.along)
        )
        node = np.arange(len(self.grid.nodes))
        matrix = np.zeros((len(plain), len(node), len(node)))
        matrix[:, node, node] = plain - 2 * first + second + np.roll(second, 1, axis=1)
        matrix[:, node[1:], node[:-1]] = matrix[:, node[:-1], node[1:]] = (first - second)[:, :-1]
        return matrix

    def _derivatives(self) -> tuple[Floats, Floats]:
        ahead = self._sums(self.rows.gradient * self.grid.along)
        by_node = self._sums(self.rows.gradient) - ahead + np.roll(ahead, 1, axis=1)
        information = (self._basis * (self._node_information() @ self._basis)).sum(axis=1)
        return np.einsum("sn,snc->sc", by_node, self._basis), np.maximum(information, 0)

    def _on_rows(self, heights: Floats) -> Floats:
        flat = np.append(heights, np.zeros(len(self.grid.nodes) + 1))
        return flat.take(self._cells) + np.diff(flat).take(self._cells) * self.grid.along

    def _change(self, step: Floats) -> Floats:
        return self._on_rows(np.einsum("snc,sc->sn", self._basis, step))

    def leverage(self) -> Floats:
        return self._on_rows(np.einsum("snc,sc->sn", self._basis**2, self.variance / self.dispersion))

    def at(self, logits: Floats) -> Floats:
        heights = np.zeros((self.groups.count, len(self.grid.nodes)))
        heights[self.segments] = np.einsum("snc,sc->sn", self._basis, self.coefficients)
        stretch, along = self.grid.place(logits)
        return heights[:, stretch] * (1 - along) + heights[:, stretch + 1] * along
