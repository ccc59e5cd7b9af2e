"""Free-form curves of the score: the isotonic part of a map. The map itself keeps their sum increasing."""

import numpy as np

from clickcal.calibration.fitting.effects import Effect
from clickcal.calibration.fitting.rows import Cells, Groups, Rows
from clickcal.calibration.fitting.shrinkage import TINY
from clickcal.calibration.segments import Floats, Ints

STRETCHES = 14
ROUGHNESS = 0.7
"""How much a curve may wander up and down, beside bending smoothly."""
TAIL = 0.002
"""The share of the information that lies beyond each outer node."""


class Grid:
    """Nodes along the raw logit. Curves are straight between them, and go on straight past the outer two."""

    def __init__(self, rows: Rows) -> None:
        centre, deviation = rows.spread
        fine, width = np.linspace(centre - 8 * deviation, centre + 8 * deviation, 513, retstep=True)
        cells = np.clip((rows.raw - fine[0]) / width, 0, len(fine) - 1).astype(np.intp)
        below = np.cumsum(np.bincount(cells, rows.mass, len(fine))) / rows.mass.sum()
        first, last = np.searchsorted(below, [TAIL, 1 - TAIL])
        # Half evenly by information and half evenly by logit, so that both the bulk and the tails have nodes.
        inside = np.arange(max(first - STRETCHES // 2, 0), min(last + STRETCHES // 2 + 1, len(fine)))
        progress = below[inside] + np.linspace(0, 1, len(inside))
        picked = np.unique(np.searchsorted(progress, np.linspace(progress[0], progress[-1], STRETCHES + 1)))
        self.nodes = np.round(fine[inside[picked]], 4)
        self.standard = (self.nodes - centre) / deviation
        self.stretch = np.searchsorted(self.nodes[1:-1], fine + width / 2).take(cells)
        self.along = self.along_of(rows.raw, self.stretch)
        self.shapes = self._shapes()

    def along_of(self, logits: Floats, stretch: Ints) -> Floats:
        """How far along its stretch each logit lies, from 0 to 1 between the outer nodes."""
        return (logits - self.nodes.take(stretch)) / np.diff(self.nodes).take(stretch)

    def _shapes(self) -> Floats:
        """Node heights per standard normal coefficient, for a curve whose slope and height both walk at random."""
        node = self.standard
        bends = np.maximum(node[:, None] - node[1:-1], 0) * np.sqrt((node[2:] - node[:-2]) / 2)
        steps = np.tri(len(node), len(node) - 1, -1) * np.sqrt(np.diff(node)) * ROUGHNESS
        directions, sizes, _ = np.linalg.svd(np.hstack([bends, steps]), full_matrices=False)
        return directions * sizes


class Curve(Effect):
    """A curve for each of some segments, on top of the segment's straight line."""

    def __init__(self, rows: Rows, groups: Groups, segments: Ints, grid: Grid) -> None:
        super().__init__(rows, groups, len(grid.nodes), segments)
        self.grid = grid
        self._cells = Cells(groups, segments, grid.stretch, len(grid.nodes))

    def update(self, doubt: float) -> float:
        if self.evidence == np.inf:
            self._choose_basis()
        return super().update(doubt)

    def _choose_basis(self) -> None:
        """Take each segment's own straight line out of the shapes, then rotate them to be independent.

        That waits for the first try, when offsets and slopes are fitted. Under scores that are far off, the
        information lies elsewhere, and steps along shapes that are not independent would diverge.
        """
        rows, grid = self.rows, self.grid
        information = self._node_information(rows.information)
        lines = np.column_stack([np.ones_like(grid.standard), grid.standard])
        weighted = lines.T @ information
        ridge = weighted[:, 0].sum(axis=1)[:, None, None] * np.diag([0.0, 1e-3]) + TINY * np.eye(2)
        basis = grid.shapes - lines @ np.linalg.solve(weighted @ lines + ridge, weighted @ grid.shapes)
        eigenvalues, rotation = np.linalg.eigh(basis.mT @ information @ basis)
        self._basis = basis @ rotation
        self._summed = rows.information, np.maximum(eigenvalues, 0)
        self._allow_for_weights_by_score()
        if not isinstance(rows.dispersion, float):
            # Out in a tail the sample may hold clicks and none of the heavy non-clicks that would balance them.
            variance = self._information(rows.click_information * rows.dispersion)
            self._dispersion = np.maximum(self._dispersion, variance / (self.information + 1e-9 * self._dispersion))

    def _node_information(self, by_row: Floats) -> Floats:
        """Per segment, the tridiagonal information matrix of the heights at the nodes."""
        leaning = by_row * self.grid.along
        plain, first, second = map(self._cells.sum, (by_row, leaning, leaning * self.grid.along))
        node = np.arange(len(self.grid.nodes))
        matrix = np.zeros((len(plain), len(node), len(node)))
        matrix[:, node, node] = plain - 2 * first + second + second[:, node - 1]
        matrix[:, node[1:], node[:-1]] = matrix[:, node[:-1], node[1:]] = (first - second)[:, :-1]
        return matrix

    def _information(self, by_row: Floats) -> Floats:
        return np.maximum((self._basis * (self._node_information(by_row) @ self._basis)).sum(axis=1), 0)

    def _gradient(self) -> Floats:
        ahead = self._cells.sum(self.rows.gradient * self.grid.along)
        by_node = self._cells.sum(self.rows.gradient) - ahead + np.roll(ahead, 1, axis=1)
        return np.einsum("sn,snc->sc", by_node, self._basis)

    def _on_rows(self, heights: Floats) -> Floats:
        flat = np.append(heights, np.zeros(len(self.grid.nodes) + 1))
        return flat.take(self._cells.codes) + np.diff(flat).take(self._cells.codes) * self.grid.along

    def _change(self, step: Floats) -> Floats:
        return self._on_rows(np.einsum("snc,sc->sn", self._basis, step))

    def leverage(self) -> Floats:
        return np.maximum(self._on_rows(np.einsum("snc,sc->sn", self._basis**2, self._response)), 0)

    def at(self, logits: Floats) -> Floats:
        heights = np.zeros((self.groups.count, len(self.grid.nodes)))
        heights[self.segments] = np.einsum("snc,sc->sn", self._basis, self._coefficients)
        stretch = np.searchsorted(self.grid.nodes[1:-1], logits)
        along = self.grid.along_of(logits, stretch)
        return heights[:, stretch] * (1 - along) + heights[:, stretch + 1] * along
