"""What is searched: impressions, and their columns."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.segments import Floats, Ints

Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Categories:
    """A column searched by value: row `i` holds `values[codes[i]]`."""

    name: str
    codes: NDArray[np.integer[Any]]
    values: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column searched by range. NaN is missing, a time is in epoch seconds, and an hour is 0 to 23 in UTC."""

    name: str
    values: Floats
    unit: Literal["number", "time", "hour"] = "number"
    is_event_time: bool = False
    """Whether this is the time of the impression, which cannot depend on its outcome."""


Column: TypeAlias = Categories | Numbers
"""One column of a log may be searched in two ways, under one name."""


@dataclass(frozen=True)
class SearchedRows:
    """Weighted rows. `weight` makes up for any sampling."""

    chance: Floats
    """The score, times the share of the row's clicks that has had time to arrive."""
    clicked: Mask
    weight: Floats
    unit: Floats
    """The weight of one independent impression in the row. It is `weight`, unless the row is a count of many."""
    user: Ints | None = None
    """Codes from 0. One user's rows may be correlated."""
    bid: Floats | None = None

    def __len__(self) -> int:
        return len(self.chance)

    def take(self, rows: Ints) -> "SearchedRows":
        arrays = (getattr(self, field.name) for field in fields(self))
        return SearchedRows(*(None if array is None else array[rows] for array in arrays))  # type: ignore[arg-type]

    def thinned(self, clicks: int, misses: int) -> tuple[Ints, "SearchedRows"]:
        """At most about so many clicked and other rows, weighted up; and their positions. Always the same ones.

        A row is kept in proportion to its count of impressions, so that a table's large counts all stay.
        """
        count, share = self.weight / self.unit, np.ones(len(self))
        for group, most in ((self.clicked, clicks), (~self.clicked, misses)):
            if np.count_nonzero(group) > most:
                share = np.where(group, np.minimum(count * (most / (count * group).sum()), 1), share)
        positions = np.flatnonzero(np.random.default_rng(0).random(len(self)) < share)
        kept, share = self.take(positions), share[positions]
        return positions, replace(kept, weight=kept.weight / share, unit=kept.unit + kept.weight * (1 / share - 1))
