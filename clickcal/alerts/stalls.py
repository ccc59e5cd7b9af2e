"""The click-feed guard: tell clicks that have stopped coming from clicks that were never going to come.

`expected` here is the smaller of what the scores predict and what impressions × the trailing click rate predict. By
scores alone, a model that jumps tenfold would look like an outage and never be repaired.
"""

from typing import NamedTuple

import numpy as np

from clickcal.calibration.segments import Floats, Segment

THRESHOLD = 14.0
"""The log likelihood ratio for a stall: about 25 expected clicks with none seen."""
SUSPECTED = THRESHOLD / 3
"""From here on, a segment's missing clicks neither raise drift nor teach a map."""
_STALLED, _FLOWING = 0.05, 0.6
"""Clicks per expected click under the two hypotheses."""


class Gap(NamedTuple):
    """A time in which a segment's clicks did not arrive."""

    segment: Segment
    start: float
    end: float | None
    rate: float
    """The segment's clicks per impression before the gap."""
    noise: float
    lead: float
    """How long before `start` an impression may have lost its click to the gap."""


def evidence(expected: Floats, clicks: Floats, noise: Floats | float) -> Floats:
    """Each slot's log likelihood ratio of a stall against a flowing feed."""
    return (clicks * np.log(_STALLED / _FLOWING) + expected * (_FLOWING - _STALLED)) / noise


def remaining_gap(slots: Floats) -> tuple[int, int | None] | None:
    """Given each slot's evidence, the run of slots that still lacks its clicks.

    Its end is `None` until the slots after it show clicks flowing again. There is no run once the clicks were sent.
    """
    total = np.append(0, np.cumsum(slots))
    gain = total - np.minimum.accumulate(total)
    end = int(np.argmax(gain))
    if gain[end] < THRESHOLD / 2:
        return None
    recovered = total[end] - total[-1] >= THRESHOLD / 2
    return int(np.argmin(total[: end + 1])), end if recovered else None
