"""Running the tracker over the traffic, in a way that any late news can correct.

Traffic whose clicks have mostly come is settled in blocks, each of which keeps the tracker's state before it. The
newer rows are gone over afresh at every run. When late rows come, or a hold or a step changes what an earlier time
means, the blocks from that time on are dropped and settled again. The result therefore hardly depends on the order or
the batches in which rows arrived.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from clickcal.alerts.drift import DriftTests
from clickcal.alerts.history import FIELDS, History, HistoryBuffer
from clickcal.calibration.completeness import ExcludedRange, rows_within
from clickcal.calibration.fitting.extremes import is_extreme
from clickcal.calibration.impressions import Arrivals
from clickcal.calibration.maps import expit
from clickcal.calibration.segments import Floats, Ints, Segment
from clickcal.calibration.tracking.levels import Levels, Tracker
from clickcal.calibration.tracking.modes import time_features
from clickcal.calibration.tracking.score_steps import ScoreStep
from clickcal.calibration.tracking.segment_index import WHOLE, IsNew, SegmentIndex
from clickcal.monitor.binning import Observed, summed
from clickcal.times import HOUR

BLOCK_BINS = 6
_ACCEPTED_FOR = HOUR
"""For this long after an accepted step, its size is too uncertain for a forecast."""


class Acceptance(NamedTuple):
    """The step in this segment's clicks at this time is real."""

    segment: Segment
    time: float
    factor: float = 1.0
    """Of the clicks, where the step may yet prove to be a long fault."""


@dataclass(frozen=True)
class Account:
    """What is known to have happened, apart from the rows themselves."""

    steps: Sequence[ScoreStep] = ()
    accepted: Sequence[Acceptance] = ()
    held: Sequence[ExcludedRange] = ()
    suspected: Sequence[ExcludedRange] = ()
    excluded: Sequence[ExcludedRange] = ()

    def differences(self, other: "Account") -> list[float]:
        """The times at which something begins or ends in only one of the two."""
        return [mark[0] for mark in self._marks() ^ other._marks()]

    def _marks(self) -> set[tuple[Any, ...]]:
        marks: set[tuple[Any, ...]] = {(step.time, step.sized_at) for step in self.steps}
        marks |= {(each.time, each.segment) for each in self.accepted}
        for kind, ranges in enumerate((self.held, self.suspected, self.excluded)):
            marks |= {(time or math.inf, kind, each.segment) for each in ranges for time in (each.start, each.end)}
        return marks

    def prior_log_odds(self, tracker: Tracker) -> float:
        return next((step.prior_log_odds for step in self.steps if step.time == tracker.step_time), 0.0)


@dataclass
class Block:
    before: Tracker
    history: History
    levels: list[tuple[float, Levels]]
    """The levels that its rows were found to need, from each time on."""
    late: float = 0.0
    """The clicks, real or predicted, that have come for it since."""
    drift: DriftTests | None = None
    """The drift tests after it, once they have been run."""


class Pass(NamedTuple):
    """The result of going over some rows."""

    after: Tracker
    history: History
    levels: list[tuple[float, Levels]]


@dataclass
class Follower:
    tracker: Tracker
    """After the last block. Its time is the one up to which the traffic is settled."""
    drift: DriftTests = field(default_factory=DriftTests.start)
    """Before the first block."""
    blocks: list[Block] = field(default_factory=list)
    account: Account = field(default_factory=Account)

    def __post_init__(self) -> None:
        self._buffer = HistoryBuffer()

    @property
    def start(self) -> float:
        return (self.blocks[0].before if self.blocks else self.tracker).time

    def checkpoint(self) -> "Follower":
        """What to store. The blocks are settled again from the rows."""
        return Follower(self.blocks[0].before if self.blocks else self.tracker, self.drift, [], self.account)

    def history(self, newest: History | None, size: int) -> History:
        """Of the blocks, and then of the unsettled rows."""
        newest = newest or History(np.array([self.tracker.time]), np.zeros((len(FIELDS), 0, size)))
        return self._buffer.joined([*(block.history for block in self.blocks), newest], size)

    def rewind(self, time: float) -> None:
        while self.blocks and self.tracker.time > time:
            self.tracker = self.blocks.pop().before

    def revise(self, account: Account) -> float:
        """Take up a new account. Returns the time from which it differs, or infinity."""
        changed = min((time for time in self.account.differences(account) if time >= self.start), default=math.inf)
        self.account = account
        self.rewind(changed)
        return changed

    def note_late(self, arrivals: Arrivals, lag: float) -> float:
        """Rewind if enough has come for settled blocks to move an estimate. Returns what came for before the first."""
        end, clicks = self.tracker.time, arrivals.clicks
        late = (clicks.ts < end) & (clicks.click < end + lag)
        times = np.append(clicks.ts[late], arrivals.ts[arrivals.ts < end])
        if not len(times):
            return 0.0
        amounts = np.append(np.ones(late.sum()), arrivals.predicted[arrivals.ts < end])
        starts = np.array([block.before.time for block in self.blocks])
        earlier, *added = np.bincount(starts.searchsorted(times, side="right"), amounts, len(starts) + 1)
        total = variance = 0.0
        for block, amount in zip(self.blocks[::-1], added[::-1], strict=True):
            block.late += amount
            total, variance = total + block.late, variance + block.history.fitted[:, WHOLE].sum()
            is_held = any(each.start < block.history.edges[-1] <= (each.end or math.inf) for each in self.account.held)
            if block.late and total > 2 + (0 if is_held else math.sqrt(variance)):
                end = block.before.time
        self.rewind(end)
        return float(earlier)

    def settle(self, done: Pass, kept: int) -> None:
        """Add the block that a pass with `learned` went over, and keep the newest so many."""
        self.blocks.append(Block(self.tracker, done.history, done.levels))
        self.tracker = done.after
        while len(self.blocks) > kept:
            self.drift = self.blocks.pop(0).drift or self.drift

    def clear(self, size: int, numbers: Ints) -> None:
        """Forget the segments with these numbers."""
        self.tracker, self.drift = self.tracker.resized(size, numbers), self.drift.resized(size, numbers)
        for block in self.blocks:
            block.before, block.history = block.before.resized(size, numbers), block.history.resized(size, numbers)
            block.drift = block.drift and block.drift.resized(size, numbers)
            block.levels = [(time, levels.without(numbers)) for time, levels in block.levels]

    def go_over(
        self,
        observed: Observed,
        edges: Floats,
        index: SegmentIndex,
        overdispersion: float,
        is_new: IsNew | None,
        *,
        learned: bool = False,
    ) -> Pass:
        """Update the settled tracker by the rows in these bins, a block or so at a time.

        The history's fitted clicks are those that the settled tracker expects, so that a step in these rows cannot hide
        by being learned. With `learned`, they are those that it expects after each block.
        """
        account, rows, terms = self.account, observed.rows, observed.terms
        unit = observed.dispersion()
        unusable = is_extreme(rows.score) | rows_within(rows, [*account.held, *account.suspected], index.dimensions)
        tracker, fitted, all_levels = self.tracker.resized(len(index)), np.empty(len(rows)), []
        cuts = [*edges[: max(len(edges) - BLOCK_BINS, 1) : BLOCK_BINS].tolist(), float(edges[-1])]
        settled = tracker
        for start, end in _stretches(cuts, account):
            own = slice(*rows.ts.searchsorted((start, end)))
            part, features = terms.take(own), time_features((start + end) / 2, end - start)
            before = apply_events(tracker, start, account, index).predicted(end)
            if start == edges[0]:
                settled = before
            elif not learned:
                settled = apply_events(replace(settled, time=start, log_odds=tracker.log_odds), start, account, index)
            dispersion = overdispersion * _segment_dispersion(part.codes, unit, part.weight, own, len(index))
            tracker = before.updated(part.take(~unusable[own]) if unusable[own].any() else part, features, dispersion)
            branch = -1 if tracker.log_odds + account.prior_log_odds(tracker) > 0 else 0
            all_levels.append((start, tracker.branches[branch].levels(features, significant=True)))
            if learned or any(0 <= start - each.time < _ACCEPTED_FOR for each in account.accepted):
                settled = tracker
            levels = settled.branches[branch].levels(features)
            fitted[own] = expit(part.base + levels.at(part.raw, part.codes))
        return Pass(tracker, summed(observed, fitted, unit, edges, index, account.held, is_new), all_levels)

    def projected(self, tracker: Tracker, now: float, index: SegmentIndex) -> Tracker:
        """The tracker with the steps that came after its last rows."""
        for start, _ in _stretches([tracker.time, max(now, tracker.time) + 1], self.account):
            tracker = apply_events(replace(tracker, time=start), start, self.account, index)
        return tracker


def _stretches(cuts: list[float], account: Account) -> list[tuple[float, float]]:
    """Between the cuts, cut further at each event."""
    events = [step.time for step in account.steps] + [each.time for each in account.accepted]
    times = sorted({*cuts, *(time for time in events if cuts[0] < time < cuts[-1])})
    return list(pairwise(times))


def apply_events(tracker: Tracker, time: float, account: Account, index: SegmentIndex) -> Tracker:
    for step in account.steps:
        if step.time == time and not step.is_empty:
            tracker = tracker.split(step, account.prior_log_odds(tracker))
    for each in account.accepted:
        if each.time == time:
            tracker = tracker.accepting(index.number(each.segment))
    return tracker


def _segment_dispersion(codes: Ints, unit: Floats | float, weight: Floats, rows: slice, size: int) -> Floats:
    """The mean of the rows' dispersion in each segment."""
    if isinstance(unit, float) or not len(weight):
        return np.full(size, unit if isinstance(unit, float) else 1.0)
    overall = np.average(unit[rows], weights=weight)
    totals = (np.bincount(codes.ravel(), np.tile(each, len(codes)), size) for each in (weight * unit[rows], weight))
    prior = 20 * weight.mean()
    return (next(totals) + prior * overall) / (next(totals) + prior)
