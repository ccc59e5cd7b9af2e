"""The rolling refit."""

from collections.abc import Iterable
from typing import NamedTuple

from clickcal.calibration.fitting.fit import fit_map
from clickcal.calibration.maps import Calibrator
from clickcal.calibration.sample import Sample


class Refit(NamedTuple):
    calibrator: Calibrator
    publish: bool
    reason: str
    half_life: float | None


def refit(
    sample: Sample,
    dimensions: Iterable[str],
    *,
    current: Calibrator | None,
    method: str = "auto",
    negative_rate: float = 1.0,
    half_life: float | None = None,
) -> Refit:
    """Fit the window with every row weighed alike."""
    calibrator = fit_map(sample, dimensions, method=method, negative_rate=negative_rate)
    return Refit(calibrator, True, "Fitted on the whole window.", None)
