"""Learning maps from rows: once with `fit_map`, or on a moving window with `refit`."""

from clickcal.calibration.fitting.fit import fit_map
from clickcal.calibration.fitting.rolling import Refit, refit

__all__ = ["Refit", "fit_map", "refit"]
