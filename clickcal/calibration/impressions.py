"""A model's live impressions as arrays, and where the engines get them from."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import Floats, Segment

Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]


def positions(rows: NDArray[Any] | slice) -> NDArray[Any] | slice:
    """The quickest way to pick these rows from many arrays: a slice where a mask allows it, and else their numbers."""
    if isinstance(rows, slice) or rows.dtype != bool:
        return rows
    (chosen,) = rows.nonzero()
    return slice(chosen[0], chosen[-1] + 1) if len(chosen) and chosen[-1] - chosen[0] < len(chosen) else chosen


@dataclass(frozen=True)
class Impressions:
    """Rows in order of `ts`, with the clicks received so far. Where they are a sample, `weight` makes up for that."""

    ts: Floats
    score: Floats
    served: Floats
    weight: Floats
    click: Floats
    """The time of the row's click: +∞ for none, and -∞ for a row that was sent as clicked."""
    awaited: Bools
    """Whether the row came without a label, so that its click may still be on its way."""
    user: Hashes
    version: Hashes
    """Both are hashes, and 0 where the column is empty."""
    columns: dict[str, Coded] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ts)

    def take(self, rows: NDArray[Any] | slice, **changes: Any) -> "Impressions":
        """These rows, with any arrays that are given in place of their own."""
        rows = positions(rows)
        arrays = {
            name: values[rows] for name, values in vars(self).items() if name != "columns" and name not in changes
        }
        columns = {name: Coded(codes[rows], values) for name, (codes, values) in self.columns.items()}
        return Impressions(**arrays, **changes, columns=columns)

    def during(self, start: float, end: float) -> "Impressions":
        return self.take(slice(*self.ts.searchsorted((start, end))))


def sampling_rates(rows: int, clicked_rows: int, limit: int) -> tuple[float, float]:
    """The chances of keeping a clicked row and another, for about `limit` in all. Clicks get up to half of them."""
    if rows <= limit:
        return 1.0, 1.0
    clicks = min(clicked_rows, max(limit / 2, limit - (rows - clicked_rows)))
    return clicks / clicked_rows if clicked_rows else 1.0, min((limit - clicks) / max(rows - clicked_rows, 1), 1.0)


class ClickArrivals(NamedTuple):
    """Newly received clicks that were sent apart from their impressions."""

    ts: Floats
    """Of the impression."""
    click: Floats
    batch: Floats
    """Each click's place in the order of arrival. Clicks that came together share one."""


class Arrivals(NamedTuple):
    """What was received since the engines last ran."""

    clicks: ClickArrivals
    ts: Floats
    predicted: Floats
    """The new impressions' predicted clicks at each of those times."""


class Traffic(Protocol):
    """One model's traffic as it is known at one moment: in the event store, or in a backtest's log."""

    @property
    def first(self) -> float:
        """The time of the oldest impression."""

    def rows(self, start: float, end: float, limit: int) -> Impressions:
        """The impressions with `start <= ts < end`. Past `limit` rows, a weighted sample that favours the clicks."""

    def clicked_rows(self, start: float, limit: int) -> Impressions:
        """The impressions since `start` whose click was sent apart from them; a random part if more than `limit`."""

    def next_time(self, start: float) -> float | None:
        """The time of the first impression from `start` on."""

    def seen_before(self, time: float) -> Collection[Segment]:
        """The segments that had impressions before this time."""
