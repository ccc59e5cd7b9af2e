"""Figures with 95% intervals, from sums over independent parts of a run: its folds, or its repeats."""

import numpy as np
from scipy.special import stdtrit

from clickcal.calibration.segments import Floats

Figures = dict[str, float | None]


def estimate(name: str, above: Floats, below: Floats | None = None) -> Figures:
    """r = sum(above) / sum(below), as `name`, `name_low` and `name_high`. Without `below` that is the parts' mean.

    By the delta method a part's error is (above - r × below) / sum(below).
    """
    parts = len(above)
    below = np.ones(parts) if below is None else below
    figures: Figures = dict.fromkeys((name, f"{name}_low", f"{name}_high"))
    if below.sum() > 0:
        figures[name] = ratio = float(above.sum() / below.sum())
        if parts > 1:
            errors = (above - ratio * below) / below.sum()
            margin = float(stdtrit(parts - 1, 0.975) * np.sqrt(errors @ errors * parts / (parts - 1)))
            figures |= {f"{name}_low": ratio - margin, f"{name}_high": ratio + margin}
    return figures
