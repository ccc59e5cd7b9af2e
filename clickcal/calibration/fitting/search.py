"""Which effects a map needs: the candidates, the order in which they are tried, and backfitting."""

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import combinations

from clickcal.calibration.fitting.curves import Curve, Grid
from clickcal.calibration.fitting.effects import POCKET_CLICKS, Effect, Line, Offset, Slope
from clickcal.calibration.fitting.rows import Groups, Rows
from clickcal.calibration.fitting.shifts import Shifts

Doubt = Callable[[Effect], float]
"""The log Bayes factor that an effect must exceed."""

MAX_CROSSES = 40
SMALL_CROSS = 64
"""A cross of up to this many segments is tried for slopes and curves even if it has no offset."""
CURVE_CLICKS = 50
"""A segment with less evidence than this many clicks gets no curve of its own."""
PLAIN_GAIN = 8.0
"""The log likelihood, beyond the log of its dimension's size, at which one segment is plainly off."""
HOPELESS = 4.0
"""An effect whose evidence fell this far short is not tried again."""
MAX_PICKS = 12
MAX_SWEEPS = 8
FAR_OFF = 200.0
"""After steps worth more log likelihood than this, one Newton step each was not enough."""
SETTLED = 0.2
"""Backfitting stops when a sweep's steps are worth less log likelihood than this."""


class Search:
    """The effects that could explain the rows' residuals, from the coarsest to the finest."""

    def __init__(self, rows: Rows, named: Sequence[tuple[str, ...]], method: str) -> None:
        self.rows, self._method = rows, method
        self.shifts: Shifts | None = None
        columns = sorted({column for name in named for column in name})
        parts = [(), *((column,) for column in columns), *named]
        self.dimensions = sorted(map(rows.groups, dict.fromkeys(parts)), key=lambda g: (len(g.columns), g.count))
        self._bare = self._crosses(columns)
        """Crosses that nobody named. At first they have only an offset."""
        self.effects: list[Effect] = [Offset(rows, groups) for groups in (*self.dimensions, *self._bare)]
        self._add_shapes(self.dimensions)

    @property
    def active(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.active]

    def _crosses(self, columns: Sequence[str]) -> list[Groups]:
        """The smallest crosses of two and three columns, leaving out those with less than a click per cell."""
        sizes = {column: int((self.rows.groups((column,)).support >= POCKET_CLICKS).sum()) for column in columns}
        varied = sorted(
            sorted((column for column in columns if sizes[column] > 1), key=sizes.__getitem__)[:MAX_CROSSES]
        )
        names = [name for width in (2, 3) for name in combinations(varied, width)]
        cells = {name: math.prod(sizes[column] for column in name) for name in names}
        named, clicks = [groups.columns for groups in self.dimensions], self.rows.groups(()).support[0]
        names = [name for name in names if name not in named and cells[name] <= clicks]
        return [self.rows.groups(name) for name in sorted(names, key=lambda n: (len(n), cells[n]))[:MAX_CROSSES]]

    def _add_shapes(self, dimensions: Iterable[Groups]) -> None:
        """Add slopes and curves for dimensions that have an offset, and put all effects in order."""
        for groups in dimensions:
            self.effects.append(Slope(self.rows, groups))
            segments = groups.largest(CURVE_CLICKS if groups.columns else 0)
            if self._method != "platt" and len(segments):
                self.effects.append(Curve(self.rows, groups, segments, self._grid))
        self.effects.sort(key=lambda effect: len(effect.groups.columns))
        lines = [(effect, set(effect.groups.columns)) for effect in self.effects if isinstance(effect, Line)]
        for line, own in lines:
            nested = (other for other, theirs in lines if type(other) is type(line) and (own < theirs or theirs < own))
            # Weak, or a cycle would hold every row's arrays until the next full garbage collection.
            line.relatives = tuple(map(weakref.proxy, nested))

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.rows)

    def pursue(self) -> None:
        """Fit the single segments and shifts that are plainly off, the worst first.

        A pocket also shows, diluted, in every dimension that it overlaps. Taking it first keeps them from
        each fitting their share of it.
        """
        lines = [e for e in self.effects if isinstance(e, Offset) or (isinstance(e, Slope) and not e.groups.columns)]
        for _ in range(MAX_PICKS):
            strongest = {line: line.strongest() for line in lines}
            margins = {line: gain - math.log(line.groups.count) - PLAIN_GAIN for line, (gain, _) in strongest.items()}
            lines = [line for line in lines if margins[line] > 0]
            best = max(lines, key=margins.__getitem__, default=None)
            margin, shift = self.shifts.strongest() if self.shifts else (0.0, None)
            # A large shift also looks like a steep slope, as it moves the newer scores away from the older ones.
            if self.shifts and shift and all(margin > margins[line] for line in lines if isinstance(line, Offset)):
                self.shifts.add(shift)
            elif best:
                best.settle(strongest[best][1])
            else:
                break

    def sweep(self, doubt: Doubt) -> None:
        """Give every effect the chance to come in or to leave. Curves wait until the lines are about right."""
        if self._try([effect for effect in self.effects if isinstance(effect, Line)], doubt) > FAR_OFF:
            self.polish(self.active, 4)
        self._try([effect for effect in self.effects if isinstance(effect, Curve)], doubt)

    def _try(self, effects: Sequence[Effect], doubt: Doubt) -> float:
        """Returns the size of the steps taken."""
        moved = 0.0
        for effect in effects:
            forced = self._method == "isotonic" and isinstance(effect, Curve) and effect.groups in self.dimensions
            if forced:
                moved += effect.update(-math.inf)
            elif effect.active or effect.evidence > doubt(effect) - HOPELESS:
                moved += effect.update(doubt(effect))
        return moved

    def refine(self, doubt: Doubt) -> None:
        """Try every effect again now that the large errors are gone, and with it the shapes of crosses."""
        self.polish(self.active, 2)
        real = {effect.groups for effect in self.active}
        self._add_shapes(groups for groups in self._bare if groups in real or groups.count <= SMALL_CROSS)
        self.sweep(doubt)
        if self.shifts:
            self.shifts.drop_needless()
        self.polish(self.active)

    def polish(self, effects: Sequence[Effect], sweeps: int = MAX_SWEEPS) -> None:
        """Backfit these effects and the shifts, letting none of them go."""
        for _ in range(sweeps):
            moved = sum(effect.update(-math.inf) for effect in effects) + (self.shifts.update() if self.shifts else 0)
            if moved < SETTLED:
                break
