"""Whole rows as arrays: what a fit learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.ranges import NumericColumn, Ranges, classify_numbers, holds_numbers, numbers_of_texts
from clickcal.calibration.segments import BAND, BAND_NAMES, Dimension, Floats, Ints, band_of, crossed_value


class Values(tuple[str, ...]):
    """A column's distinct values, which are read as numbers only once."""

    @cached_property
    def numbers(self) -> Floats:
        return numbers_of_texts(self)


class Coded(NamedTuple):
    """A column of segment values: row `i` holds `values[codes[i]]`."""

    codes: Ints
    values: tuple[str, ...]

    def distinct_numbers(self) -> Floats:
        """Each of the `values` as a quantity, or NaN."""
        return self.values.numbers if isinstance(self.values, Values) else numbers_of_texts(self.values)

    def numeric(self, weights: Floats | None = None) -> NumericColumn | None:
        """How the column is judged if it is numeric."""
        if not holds_numbers(self.values):
            return None
        return classify_numbers(self.distinct_numbers(), np.bincount(self.codes, weights, len(self.values)))

    def cut(self, ranges: Ranges | None) -> "Coded":
        """Each row's range in place of its value; with no ranges, the column itself."""
        return Coded(ranges.index(self.distinct_numbers())[self.codes], ranges.names) if ranges else self


def coded(column: Any) -> Coded:
    """An Arrow column, with its values numbered in order of first appearance."""
    whole = column.combine_chunks() if hasattr(column, "chunks") else column
    encoded = whole if hasattr(whole, "indices") else whole.dictionary_encode(null_encoding="encode")
    # Arrow's own `to_numpy` imports pandas, which takes longer than a small log does.
    return Coded(np.from_dlpack(encoded.indices).astype(np.intp), Values(encoded.dictionary.to_pylist()))


def crossed(columns: Sequence[Coded]) -> Coded:
    """The combinations of values that occur in these columns. One column is its own cross."""
    if len(columns) == 1:
        return columns[0]
    shape = [len(column.values) for column in columns]
    cells, codes = np.unique(np.ravel_multi_index([column.codes for column in columns], shape), return_inverse=True)
    names = [
        np.array(column.values, object)[at] for column, at in zip(columns, np.unravel_index(cells, shape), strict=True)
    ]
    return Coded(codes, tuple(map(crossed_value, zip(*names, strict=True))))


def segments_of(dimension: str | Dimension, columns: Mapping[str, Coded], scores: Floats) -> Coded:
    """Each row's segment in a dimension, under the value that results give it."""
    return crossed(
        [
            Coded(band_of(scores), BAND_NAMES) if part.name == BAND else columns[part.column].cut(part.ranges)
            for part in Dimension.parse(dimension).parts
        ]
    )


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
    frequency: Floats | None = None
    """In a table of counts, how many equal rows each stands for. `weight` is their total."""

    def __len__(self) -> int:
        return len(self.score)

    @property
    def informative(self) -> NDArray[np.bool_]:
        """Which rows can teach anything."""
        return self.weight > 0 if self.exposure is None else (self.weight > 0) & (self.exposure > 0)

    def take(self, rows: NDArray[Any]) -> "Sample":
        """The rows picked by a mask or by indices."""
        return Sample(
            self.score[rows],
            self.clicked[rows],
            self.weight[rows],
            {name: Coded(column.codes[rows], column.values) for name, column in self.segments.items()},
            None if self.ts is None else self.ts[rows],
            None if self.exposure is None else self.exposure[rows],
            None if self.frequency is None else self.frequency[rows],
        )
