"""Recorded rows, shown only as far as they had arrived by a moment."""

from collections.abc import Collection, Sequence

import numpy as np

from clickcal.calibration.impressions import Arrivals, ClickArrivals, Impressions, sampling_rates
from clickcal.calibration.segments import Floats, Ints, Segment


class RecordedTraffic:
    """`calibration.impressions.Traffic` on arrays. `advance` moves its clock."""

    def __init__(self, rows: Impressions, arrived: Floats, click_arrived: Floats, dimensions: Sequence[str]) -> None:
        self.all, self._arrived, self._click_arrived = rows, arrived, click_arrived
        self._dimensions = [name for name in dimensions if name in rows.columns]
        self._luck = np.random.default_rng(0).random(len(rows), np.float32)
        self._order = np.argsort(arrived, kind="stable")
        self._sorted_arrived = arrived[self._order]
        (self._clicked,) = np.isfinite(click_arrived).nonzero()
        self._click_order = self._clicked[np.argsort(click_arrived[self._clicked], kind="stable")]
        self._sorted_click_arrived, self._clicked_ts = click_arrived[self._click_order], rows.ts[self._clicked]
        predicted = rows.weight * rows.score
        self._predicted = np.cumsum(predicted * rows.awaited), np.cumsum(predicted)
        self._is_punctual = bool((arrived == rows.ts).all())
        self._old: tuple[float, set[Segment]] = (-np.inf, set())
        self.clock, self.first, self.newest = -np.inf, np.inf, -np.inf

    def advance(self, clock: float) -> Arrivals:
        """What arrived from the last moment to just before this one."""
        new = self._order[slice(*self._sorted_arrived.searchsorted((self.clock, clock)))]
        clicks = self._click_order[slice(*self._sorted_click_arrived.searchsorted((self.clock, clock)))]
        ts, self.clock = self.all.ts[new], clock
        self.first, self.newest = float(ts.min(initial=self.first)), float(ts.max(initial=self.newest))
        return Arrivals(
            ClickArrivals(self.all.ts[clicks], self.all.click[clicks], self._click_arrived[clicks]),
            ts,
            self.all.weight[new] * self.all.score[new],
        )

    def arriving(self, start: float, end: float) -> Ints:
        return self._order[slice(*self._sorted_arrived.searchsorted((start, end)))]

    def awaited_share(self, start: float) -> float:
        """Of the clicks predicted since this time."""
        first, end = self.all.ts.searchsorted((start, self.clock))
        awaited, predicted = (sums[end - 1] - (sums[first - 1] if first else 0) for sums in self._predicted)
        return float(awaited / predicted) if predicted > 0 else 0.0

    def rows(self, start: float, end: float, limit: int) -> Impressions:
        span = slice(*self.all.ts.searchsorted((start, min(end, self.clock))))
        clicked = self._click_arrived[span] < self.clock
        there = None if self._is_punctual else self._arrived[span] < self.clock
        if len(clicked) <= limit and (there is None or there.all()):
            return self.all.take(span, click=np.where(clicked, self.all.click[span], np.inf))
        rates = sampling_rates(len(clicked), int(clicked.sum()), limit)
        kept = self._luck[span] < rates[1]
        kept[clicked] = self._luck[span][clicked] < rates[0]
        (chosen,) = (kept if there is None else kept & there).nonzero()
        clicked, chosen = clicked[chosen], chosen + span.start
        click, weight = np.where(clicked, self.all.click[chosen], np.inf), self.all.weight[chosen]
        return self.all.take(chosen, click=click, weight=weight / np.where(clicked, *rates))

    def clicked_rows(self, start: float, limit: int) -> Impressions:
        chosen = self._clicked[slice(*self._clicked_ts.searchsorted((start, self.clock)))]
        chosen = chosen[self._click_arrived[chosen] < self.clock]
        return self.all.take(chosen[self._luck[chosen] * len(chosen) < limit])

    def next_time(self, start: float) -> float | None:
        at = self.all.ts.searchsorted(start)
        return float(self.all.ts[at]) if at < len(self.all) and self.all.ts[at] <= self.newest else None

    def seen_before(self, time: float) -> Collection[Segment]:
        since, old = self._old
        if time > since:
            for name in self._dimensions:
                codes, values = self.all.during(since, time).columns[name]
                old.update(Segment(name, values[code]) for code in np.flatnonzero(np.bincount(codes)).tolist())
            self._old = time, old
        return old
