"""Dimensions, segments and pCTR bands."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clickcal.errors import ClickcalError

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

MISSING = "(missing)"
BAND = "band"
BAND_EDGES = np.array([float(f"{step}e{decade}") for decade in range(-5, 0) for step in (1, 2, 3, 5, 7)])
"""A band holds its lower edge. The first starts at 0 and the last includes 1."""
_LIMITS = [np.format_float_positional(edge, trim="-") for edge in (0.0, *BAND_EDGES, 1.0)]
BAND_NAMES = tuple(f"{_LIMITS[index]}-{_LIMITS[index + 1]}" for index in range(len(BAND_EDGES) + 1))


class Segment(NamedTuple):
    """One value of one dimension."""

    dimension: str
    value: str

    def __str__(self) -> str:
        return "overall" if self == OVERALL else f"{self.dimension}={self.value}"


OVERALL = Segment("overall", "all")


def band_of(scores: ArrayLike) -> Ints:
    """Each score's index into `BAND_NAMES`."""
    return np.searchsorted(BAND_EDGES, np.asarray(scores), side="right")


def dimension_name(text: str) -> str:
    """The one spelling of a dimension: lower case, with the columns of a cross in alphabetical order."""
    columns = {column.strip().lower() for column in text.split("+")}
    if "" in columns:
        raise ClickcalError(f"{text!r} is not a dimension; write a column name, or a cross such as device+format.")
    return "+".join(sorted(columns))


def parse_dimensions(by: str | Iterable[str]) -> tuple[str, ...]:
    """The distinct dimensions named in `by`, in order, without `band`, which is always there."""
    items = [by] if isinstance(by, str) else by
    names = (dimension_name(name) for item in items for name in item.split(",") if name.strip())
    return tuple(name for name in dict.fromkeys(names) if name != BAND)


def columns_of(dimensions: Iterable[str]) -> tuple[str, ...]:
    """The log columns that these dimensions are made of."""
    return tuple(dict.fromkeys(part for name in dimensions for part in name.split("+") if part != BAND))


def crossed_value(values: Iterable[str]) -> str:
    """The value of a crossed dimension. A `+` inside one part is escaped, so that no two segments share a name."""
    return "+".join(value.replace("\\", "\\\\").replace("+", "\\+") for value in values)
