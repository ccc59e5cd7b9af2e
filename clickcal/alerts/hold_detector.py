"""Finding, ending and dropping holds.

Evidence is a Poisson log likelihood ratio against the nearest of three expectations: the tracker's, the earlier click
rate, and the earlier correction of the scores. Clicks that agree with any of them did not step alone.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from clickcal.alerts.history import History, best_run, deviance
from clickcal.alerts.holds import Hold
from clickcal.alerts.step_shapes import abruptness, factor_evidence, stepped_part
from clickcal.calibration.segments import OVERALL, Floats
from clickcal.calibration.tracking.score_steps import ScoreStep
from clickcal.calibration.tracking.segment_index import WHOLE, SegmentIndex
from clickcal.times import DAY, MINUTE


class StepPolicy(NamedTuple):
    """Sizes are absolute log ratios, and evidence is in units of log likelihood."""

    size: float
    """The smallest step that is suspect."""
    moderate: float
    """A hold must be shown to exceed this, and ends where its own estimate falls halfway to it."""
    to_suspect: float
    to_hold: float
    """The log of the number of segments in the dimension is added to it."""
    bins_before: int
    """The history without which there is nothing to step from."""


OVERALL_POLICY = StepPolicy(size=math.log(1.14), moderate=math.log(1.06), to_suspect=3.5, to_hold=11.5, bins_before=9)
SEGMENT_POLICY = StepPolicy(size=math.log(1.5), moderate=math.log(1.25), to_suspect=5.5, to_hold=11.5, bins_before=24)
BEYOND_MODERATE = 4.0
"""The evidence that a step is more than moderate."""
SHORTFALL = 1.5
"""The further evidence that too few clicks need. Lost clicks add up over hours, whereas a bot may soon be gone."""
TO_END, BINS_TO_END = 5.0, 4
"""The evidence that the clicks are back to normal, and the bins in which a bot that makes them seem so is found."""
ABRUPT = 2.0
"""The evidence by which a step must beat the best gradual change."""
DAILY_WANDER = 0.08
"""The least that the whole is allowed to wander from its forecast, as a standard deviation over a day."""
WIDEST_FORECAST = 0.06
"""A forecast with a larger standard deviation is only uninformed, and the earlier clicks make up for that."""
_REFERENCE_BINS, _PRIOR_CLICKS, _MOST_SUSPECTS, _SAME_TIME = 24, 5, 20, 20 * MINUTE


@dataclass(frozen=True)
class HoldDetector:
    """Looks at one history. It keeps no state: suspicions are found anew each time, and holds are passed in."""

    history: History
    index: SegmentIndex
    overdispersion: float
    forecast_variance: float
    """Of the tracker's overall level."""
    decided_steps: Sequence[ScoreStep] = ()
    """The steps in the scores whose effect on the clicks is known."""
    new_feed: bool = False
    """Whether the click feed is too young to have shown how late it runs. Missing clicks are then suspect at once."""

    def find(self, holds: Sequence[Hold], since: float) -> list[Hold]:
        """The suspect stretches outside these holds that reach past `since`."""
        history = self.history
        # A thin segment can show a step only by a burst of clicks.
        lately = history.clicks[max(history.bins(since).start - _REFERENCE_BINS, 0) :].sum(axis=0)
        enough = np.maximum(history.fitted_totals / 2, lately) >= SEGMENT_POLICY.to_suspect * history.unit / 2
        numbers = np.flatnonzero(self.index.is_tracked & enough)
        clicks, fitted = history.clicks.T[numbers], history.fitted.T[numbers]
        for hold in holds:
            own = numbers == self.index.number(hold.segment), history.bins(hold.start, hold.end)
            clicks[own] = fitted[own] = 0
        # A CUSUM for a step of twice the suspect size, upward and downward, picks the candidates.
        recent, is_whole = history.bins(since).start, (numbers == WHOLE)[:, None]
        steps = np.where(is_whole, 2 * OVERALL_POLICY.size, 2 * SEGMENT_POLICY.size) * np.array([1, -1])[:, None, None]
        total = np.cumsum(clicks, axis=1) * steps - np.cumsum(fitted, axis=1) * np.expm1(steps)
        lowest = total[..., :recent].min(axis=2, initial=0, keepdims=True)
        cusum = total[..., recent:] - np.minimum(np.minimum.accumulate(total[..., recent:], axis=2), lowest)
        needed = np.where(is_whole[:, 0], OVERALL_POLICY.to_suspect, SEGMENT_POLICY.to_suspect)
        best = cusum.max(axis=2, initial=0) / (needed * self.overdispersion * history.unit[numbers])
        found: list[Hold] = []
        for row, side in np.argwhere(best.T > 0.9)[::-1]:  # the whole comes last
            if numbers[row] == WHOLE or (best > best[side, row]).sum() < _MOST_SUSPECTS:
                end = recent + int(cusum[side, row].argmax()) + 1
                first = int(np.append(0, total[side, row, :end]).argmin())
                found += self._suspect(numbers[row], clicks[row], fitted[row], slice(first, end), found)
        # A step of the whole shows in every segment, and a large one in a segment shows in the other dimensions. So
        # only the segments of one dimension are held at a time, and the rest are judged again without their rows.
        found.sort(key=lambda hold: (hold.segment != OVERALL, -hold.evidence))
        found += self._cancelled(found, clicks[0], fitted[0]) if found and numbers[0] == WHOLE else []
        kept = [hold for hold in found if hold.is_kept_out and not _is_echo(hold, found[0])]
        kept = [hold for hold in kept if hold is kept[0] or hold.segment.dimension == kept[0].segment.dimension]
        return [hold if hold in kept else hold.as_suspicion() for hold in found]

    def _cancelled(self, found: list[Hold], clicks: Floats, fitted: Floats) -> list[Hold]:
        """A fall of all clicks that the strongest burst in a segment makes up for."""
        if found[0].segment == OVERALL or not (hold := next((each for each in found if each.factor > 1), None)):
            return []
        bins, (clicks, fitted) = self.history.bins(hold.start, hold.end), self._without([hold], clicks, fitted)
        steps = self._suspect(WHOLE, clicks, fitted, bins, []) if fitted[bins].any() else []
        return [step.as_suspicion() for step in steps if step.factor < 1]

    def _without(self, suspects: Iterable[Hold], clicks: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        """The whole's real and expected clicks, less those of these stretches of segments."""
        clicks, fitted = clicks.copy(), fitted.copy()
        for hold in suspects:
            own = self.history.bins(hold.start, hold.end), self.index.number(hold.segment)
            for rest, sums in ((clicks, self.history.clicks), (fitted, self.history.fitted)):
                rest[own[0]] = np.maximum(rest[own[0]] - sums[own], 0)
        return clicks, fitted

    def _suspect(self, number: int, clicks: Floats, fitted: Floats, bins: slice, found: list[Hold]) -> list[Hold]:
        history, policy = self.history, OVERALL_POLICY if number == WHOLE else SEGMENT_POLICY
        bins, is_open = self._extent(number, clicks, fitted, bins)
        count, expected, unit = clicks[bins].sum(), fitted[bins].sum(), self._unit(number, bins)
        if abs(math.log((count + 0.5) / (expected + 0.5))) < 0.8 * policy.size:
            return []
        seen = np.flatnonzero(fitted[: bins.start])
        if len(seen) and bins.start - seen[0] >= policy.bins_before:
            ratio = (clicks[seen].sum() + _PRIOR_CLICKS * unit) / (fitted[seen].sum() + _PRIOR_CLICKS * unit)
            variance = unit / (fitted[seen].sum() + _PRIOR_CLICKS * unit)
            recent = seen[-_REFERENCE_BINS:]
            recent = recent[history.edges[recent] >= max((step.time for step in self.decided_steps), default=0)]
            others = [
                sums[bins, number].sum() * fitted[recent].sum() / sums[recent, number].sum()
                if len(recent)
                else expected
                for sums in (history.impressions, history.raw)
            ]
            expected = np.clip(count, min(ratio, 1) * min(expected, *others), max(ratio, 1) * max(expected, *others))
            if number == WHOLE:
                days = (history.edges[bins.stop] - history.edges[bins.start]) / DAY
                variance += min(self.forecast_variance, WIDEST_FORECAST**2) + DAILY_WANDER**2 * days / 3
            may_hold = True
        elif self.new_feed and number == WHOLE and 0.2 * expected < count < expected:
            variance, may_hold = 0.0, False
        else:
            return []

        unit += variance * expected
        hold = Hold(self.index[number], 0, None, count, expected, float(deviance(count, expected) / unit), False)
        size = math.log(hold.factor)
        if abs(size) < policy.size or hold.evidence < policy.to_suspect:
            return []
        abrupt = abruptness(clicks, fitted, bins) / self._unit(number, bins)
        if may_hold and abrupt < -ABRUPT / 2:
            return []
        if number == WHOLE and (part := stepped_part(history, self.index, bins, size, self._unit(WHOLE, bins))):
            # What is left once the suspect segments of that dimension are taken out must be suspect by itself.
            rest = self._without((each for each in found if each.segment.dimension == part.dimension), clicks, fitted)
            count, expected = rest[0][bins].sum(), expected * rest[1][bins].sum() / fitted[bins].sum()
            hold = replace(hold, clicks=count, expected=expected, evidence=float(deviance(count, expected) / unit))
            size = math.log(hold.factor)
            if part.size < SEGMENT_POLICY.size or abs(size) < policy.size or hold.evidence < policy.to_suspect:
                return []
        peers = len(self.index.numbers_in(hold.segment.dimension))
        needed = policy.to_hold + math.log(peers) + SHORTFALL * (size < 0 and number != WHOLE)
        hold = replace(hold, evidence=hold.evidence - needed if may_hold else -math.inf)
        confirmed = (
            hold.evidence >= 0
            and deviance(count, expected * math.exp(math.copysign(policy.moderate, size))) / unit >= BEYOND_MODERATE
            and abrupt >= ABRUPT
        )
        return [replace(hold, confirmed=bool(confirmed), **self._times(bins, is_open))]

    def reviewed(self, hold: Hold, holds: Sequence[Hold] = ()) -> Hold | None:
        """The hold by today's counts: ended, shortened as late clicks come, or `None` if nothing is left of it.

        A segment is judged against the rest of the traffic where that is among the `holds` too.
        """
        history, number = self.history, self.index.number(hold.segment)
        within = history.bins(hold.start, hold.end)
        if hold.alerted is None and hold.start >= history.edges[max(len(history.edges) - 3, 0)] > history.edges[0]:
            return None  # the watermark has gone back, since more clicks of that time are on their way
        is_past = hold.end is not None and not history.edges[0] <= hold.start < hold.end <= history.edges[-1]
        if is_past or within.stop - within.start < 2:
            return hold
        clicks, fitted = (np.zeros(len(history.edges) - 1) for _ in range(2))
        clicks[within], fitted[within] = history.clicks[within, number], history.fitted[within, number]
        if not fitted.any():
            return None  # other holds have all of its rows
        for whole in (each for each in holds if each.segment == OVERALL != hold.segment):
            fitted[history.bins(whole.start, whole.end)] *= whole.factor
        bins, is_open = self._extent(
            number, clicks, fitted, slice(*best_run(factor_evidence(clicks, fitted, hold.factor)))
        )
        bins = slice(bins.start, len(clicks) if is_open and hold.end is None else bins.stop)
        count, expected = clicks[bins].sum(), fitted[bins].sum()
        now = replace(hold, clicks=count, expected=expected, **self._times(bins, is_open and hold.end is None))
        policy = OVERALL_POLICY if number == WHOLE else SEGMENT_POLICY
        size = math.log(now.factor) * math.copysign(1, hold.factor - 1)
        evidence = deviance(count, expected) / self._unit(number, bins)
        if size < (policy.size + policy.moderate) / 2 or evidence < policy.to_suspect:
            return None
        # The edges stay while they are about right, since each move makes the tracker go over the rows again.
        start = now.start if now.start > history.edges[min(within.start + 6, within.stop)] else hold.start
        return replace(now, start=start, end=hold.end or now.end)

    def agrees_with_scores(self, hold: Hold) -> bool:
        """Whether the clicks stepped to what the raw scores say.

        They do when a fault that the map had learned ends, and where a segment's part in a step of the scores was real
        although the rest was not. That is taken for a coincidence where the correction is owed to a large step at
        another time, and where all clicks fell by up to 60%: feeds do that, and models are often that far off.
        """
        history, number = self.history, self.index.number(hold.segment)
        bins, correction = history.bins(hold.start + 1, hold.end), 1.0
        own = (step for step in self.decided_steps if step.offsets[number : number + 1].any())
        if near := [step.time for step in own if abs(step.time - hold.start) < _SAME_TIME]:
            before = history.bins(near[0] - DAY / 4, near[0] - _SAME_TIME)
            correction = (history.fitted[before, number].sum() + 1) / (history.raw[before, number].sum() + 1)
        elif any(step.is_large for step in self.decided_steps) or (number == WHOLE and 0.4 < hold.factor < 1):
            return False
        clicks, raw, fitted = (sums[bins, number] for sums in (history.clicks, history.raw, history.fitted))
        step = deviance(clicks.sum(), fitted.sum())
        gain = deviance(clicks, fitted).sum() - deviance(clicks, raw * correction).sum()
        return bool(gain > 0.9 * step)

    def is_sized(self, hold: Hold) -> bool:
        """Whether it has whole bins enough for its size to be known, since the first may be only a part of it."""
        return bool(self.history.edges[max(len(self.history.edges) - BINS_TO_END - 2, 0)] >= hold.start)

    def shortfall_before(self, hold: Hold, time: float) -> float:
        """The evidence that clicks are missing from before `time`. Those of labelled rows cannot merely be late."""
        number, history = self.index.number(hold.segment), self.history
        bins = history.bins(hold.start, hold.end)
        if history.awaited[bins, number].sum() < 0.1 * history.fitted[bins, number].sum():
            return math.inf
        bins = history.bins(hold.start, min(hold.end or time, time))
        clicks, expected = self.history.clicks[bins, number].sum(), self.history.fitted[bins, number].sum()
        return float(deviance(min(clicks, expected), expected) / self._unit(number, bins))

    def _unit(self, number: int, bins: slice) -> float:
        """The clicks' variance over their mean."""
        noise, fitted = self.history.noise[bins, number].sum(), self.history.fitted[bins, number].sum()
        return self.overdispersion * (noise / fitted if fitted > 0 else 1.0)

    def _extent(self, number: int, clicks: Floats, fitted: Floats, bins: slice) -> tuple[slice, bool]:
        """The run of bins that the step's own size fits best, and whether it may still be going on."""
        evidence = factor_evidence(clicks, fitted, (clicks[bins].sum() + 0.5) / (fitted[bins].sum() + 0.5))
        earliest = max(bins.start - _REFERENCE_BINS, 0)
        first, end = (earliest + each for each in best_run(evidence[earliest:]))
        is_open = len(evidence) - end < BINS_TO_END or -evidence[end:].sum() < TO_END * self._unit(number, bins)
        return slice(first, end), bool(is_open)

    def _times(self, bins: slice, is_open: bool) -> dict[str, Any]:
        """A bin more on each side, in which the step may have begun or ended part of the way through."""
        edges = self.history.edges
        end = None if is_open else float(edges[min(bins.stop + 1, len(edges) - 1)])
        return {"start": float(edges[max(bins.start - 1, 0)]), "end": end, "judged_at": float(edges[-1])}


def _is_echo(hold: Hold, strongest: Hold) -> bool:
    is_apart = hold.segment.dimension == strongest.segment.dimension
    return not is_apart and hold.overlaps(strongest) and (hold.factor > 1) == (strongest.factor > 1)
