"""The candidate noise filters. Each acts on users' total values and never looks at their arms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.segments import Floats

CAPS = (99.9, 99.5, 99.0, 95.0, 90.0)
"""Percentiles of the values above zero."""
REMOVALS = (0.01, 0.1, 1.0)
"""Percentages of all users."""


class Outcomes(NamedTuple):
    """One entry per user."""

    value: Floats
    exposed_value: Floats | None = None
    """The part of the value that came after a bid or an impression."""


class Filtered(NamedTuple):
    value: Floats
    """Zero for a removed user."""
    kept: NDArray[np.bool_]
    limit: float | None


@dataclass(frozen=True)
class Filter:
    """Optionally drop the outcomes with no earlier exposure; then cap the largest users, remove them, or neither."""

    exposed: bool = False
    cap: float | None = None
    remove: float | None = None

    @property
    def name(self) -> str:
        parts = (
            self.exposed and "exposed",
            self.cap and f"cap p{self.cap:g}",
            self.remove and f"remove top {self.remove:g}%",
        )
        return " + ".join(part for part in parts if part) or "none"

    def source(self, outcomes: Outcomes) -> Floats:
        """The values that the cap or the removal acts on. A user whose outcomes were dropped stays, with zero."""
        return outcomes.exposed_value if self.exposed and outcomes.exposed_value is not None else outcomes.value

    def users_over_limit(self, values: Floats) -> int:
        """How many users may be capped or removed. Rounding down keeps a cap at or above its percentile."""
        if self.cap:
            return int(np.count_nonzero(values > 0) * (100 - self.cap) / 100 + 1e-6)
        return int(len(values) * (self.remove or 0) / 100 + 1e-6)

    def apply(self, outcomes: Outcomes) -> Filtered:
        values = self.source(outcomes)
        everyone = np.ones(len(values), dtype=bool)
        if not (over := self.users_over_limit(values)):
            return Filtered(values, everyone, None)
        limit = float(np.partition(values, -over - 1)[-over - 1])
        if self.cap:
            return Filtered(np.minimum(values, limit), everyone, limit)
        return Filtered(np.where(values <= limit, values, 0.0), values <= limit, limit)


def candidate_filters(outcomes: Outcomes) -> list[Filter]:
    """Mildest first, so that a tie goes to the filter that cuts least."""
    return [
        candidate
        for exposed in ((False,) if outcomes.exposed_value is None else (False, True))
        for candidate in (
            Filter(exposed),
            *(Filter(exposed, cap=cap) for cap in CAPS),
            *(Filter(exposed, remove=share) for share in REMOVALS),
        )
    ]
