"""The difference between two arms' means, from sums, for one test or for arrays of simulated ones."""

from typing import Any, NamedTuple

import numpy as np

from clickcal.calibration.segments import Floats


class Arm(NamedTuple):
    users: Any
    total: Any
    squares: Any

    @classmethod
    def of(cls, values: Floats) -> "Arm":
        return cls(len(values), values.sum(), values @ values)

    @property
    def mean(self) -> Any:
        return self.total / np.maximum(self.users, 1)

    @property
    def variance(self) -> Any:
        """Of the mean. The floor is the sums' rounding error, which must not pass for a difference."""
        spread = np.maximum(self.squares - self.total * self.mean, 1e-12 * np.abs(self.squares))
        return spread / np.maximum(self.users * (self.users - 1), 1)


class Difference(NamedTuple):
    estimate: Any
    error: Any

    @property
    def z(self) -> Any:
        return self.estimate / np.maximum(self.error, 1e-150)


def difference(control: Arm, treatment: Arm) -> Difference:
    """Welch's estimate: the treatment's mean less the control's, with each arm's own variance."""
    return Difference(treatment.mean - control.mean, np.sqrt(treatment.variance + control.variance))
