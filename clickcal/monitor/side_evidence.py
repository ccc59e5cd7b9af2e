"""What clicks that cannot be relied on still say about a step in the scores.

While clicks are late or held, only an unknown share of them is there. How they are spread over the rows does not
depend on that share, and their number is compared with the share just before the step, under a heavy-tailed prior.
Only the segments that stepped are looked at, since their share may not be that of the others.
"""

import math

import numpy as np

from clickcal.calibration.impressions import Bools
from clickcal.calibration.maps import expit
from clickcal.calibration.tracking.levels import Levels
from clickcal.monitor.binning import Observed

SHARE_SD, DEGREES_OF_FREEDOM, MOST_EVIDENCE = 0.2, 4, 6.0
_LARGE_SHARE = 0.1


def unchecked_size(after: Observed, unchecked: Bools, stayed: Levels, moved: Levels) -> float:
    """The change in the logits that a tenth of the rows `after` the step have had with no clicks to check it by."""
    if not unchecked.any():
        return 0.0
    change = np.abs(moved.plus(stayed, -1).at(after.terms.raw, after.terms.codes)) * unchecked
    return float(np.quantile(change, 1 - _LARGE_SHARE, weights=after.terms.weight, method="inverted_cdf"))


def side_log_odds(observed: Observed, time: float, stayed: Levels, moved: Levels) -> float:
    """The log odds that the error moved at `time`, from unreliable rows around it."""
    change = np.abs(moved.plus(stayed, -1).at(observed.terms.raw, observed.terms.codes))
    observed = observed.without(change < change.max(initial=0) / 3)
    terms, after = observed.terms, observed.rows.ts >= time
    clicks = terms.weight * terms.clicked
    if not clicks[after].any():
        return 0.0
    rates = [expit(terms.base + each.at(terms.raw, terms.codes)) * terms.exposure for each in (stayed, moved)]
    unit = np.average(terms.weight, weights=clicks)
    count, expected = clicks[after].sum(), [terms.weight[after] @ rate[after] for rate in rates]
    spread = clicks[after] @ np.log(rates[1] / rates[0])[after] - count * math.log(expected[1] / expected[0])
    earlier = clicks[~after].sum() + unit
    share = earlier / (terms.weight[~after] @ rates[0][~after] + unit)
    variance = SHARE_SD**2 + unit / count + unit / earlier
    misfits = [math.log(count / (share * each)) ** 2 / variance / DEGREES_OF_FREEDOM for each in expected]
    number = (DEGREES_OF_FREEDOM + 1) / 2 * (math.log1p(misfits[0]) - math.log1p(misfits[1]))
    return float(np.clip(spread / unit + number, -MOST_EVIDENCE, MOST_EVIDENCE))
