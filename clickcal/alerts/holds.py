"""Steps in the clicks that the scores did not share: a bot, or a feed that loses or holds back clicks.

Real click rates move gradually, or by moderate steps in some segments. A step that is abrupt and everywhere, or large
in one segment, is more often a fault, and a map that learned it would misprice good traffic. Such a stretch is first
*suspected*, on little evidence, which only keeps the tracker from its rows. With strong evidence it becomes a *hold*:
its rows count in nothing until the clicks come after all, the step proves moderate, or it is accepted as real.
"""

import math
from dataclasses import dataclass, replace

from clickcal.calibration.completeness import ExcludedRange
from clickcal.calibration.segments import Segment

KEPT_OUT = 3.5
"""A stretch that has ended stays out, with no alert, if it is no more than this short of a hold."""
STALLED = 0.15
"""With less than this share of their clicks, the clicks have nearly stopped."""


@dataclass(frozen=True)
class Hold:
    """A stretch of a segment whose clicks stepped alone."""

    segment: Segment
    start: float
    end: float | None
    clicks: float
    expected: float
    evidence: float
    """In excess of what a hold needs."""
    confirmed: bool
    alerted: float | None = None
    judged_at: float = 0.0
    """The end of the history on which it was last judged."""

    @classmethod
    def of_range(cls, gap: ExcludedRange) -> "Hold":
        """For a gap of which only the times are known."""
        return cls(gap.segment, gap.start, gap.end, 0, 100, math.inf, True, gap.start)

    @property
    def factor(self) -> float:
        return (self.clicks + 0.5) / (self.expected + 0.5)

    @property
    def is_kept_out(self) -> bool:
        return self.confirmed or (self.end is not None and self.evidence >= -KEPT_OUT)

    def as_suspicion(self) -> "Hold":
        return replace(self, confirmed=False, evidence=-math.inf)

    def overlaps(self, other: "Hold") -> bool:
        return self.start < (other.end or math.inf) and other.start < (self.end or math.inf)

    @property
    def range(self) -> ExcludedRange:
        return ExcludedRange(self.segment, self.start, self.end, "gap" if self.factor < STALLED else "held")
