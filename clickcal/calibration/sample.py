"""Whole rows as arrays: what a fit learns from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from clickcal.calibration.segments import Floats, Ints


class Coded(NamedTuple):
    """A column of segment values: row `i` holds `values[codes[i]]`."""

    codes: Ints
    values: tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    """Weighted rows. Where a log was sampled, `weight` makes up for the rows left out."""

    score: Floats
    clicked: Floats
    weight: Floats
    segments: dict[str, Coded]
    """One entry per log column; crosses are not spelled out."""
    ts: Floats | None = None
    exposure: Floats | None = None
    """The share of each row's clicks that has had time to arrive, so that P(clicked) = pCTR × exposure."""

    def __len__(self) -> int:
        return len(self.score)

    def take(self, rows: NDArray[Any]) -> "Sample":
        """The rows picked by a mask or by indices."""
        return Sample(
            self.score[rows],
            self.clicked[rows],
            self.weight[rows],
            {name: Coded(column.codes[rows], column.values) for name, column in self.segments.items()},
            None if self.ts is None else self.ts[rows],
            None if self.exposure is None else self.exposure[rows],
        )
