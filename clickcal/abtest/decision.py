"""Choose a noise filter without seeing the arms, then decide the real test with it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from clickcal.abtest.filters import Filter, Outcomes, candidate_filters
from clickcal.abtest.sensitivity import ERROR_RATE, LIFTS, Sensitivity, Splits
from clickcal.abtest.welch import Arm, difference
from clickcal.calibration.segments import Floats
from clickcal.errors import ClickcalError

SAFE_CAP = 99.0
"""Lower caps, like removal, hide so much of the top baskets that they can call a loss a win."""

Mask = NDArray[np.bool_]


def decide(
    outcomes: Outcomes, treated: Mask, *, seed: int = 0, allow_removal: bool = False, forced: str | None = None
) -> dict[str, Any]:
    """Every filter's minimum noticeable difference, and the test's result with the best eligible one and with none."""
    sensitivities = measure_filters(outcomes, float(treated.mean()), seed)
    chosen = choose(sensitivities, allow_removal) if forced is None else _named(forced, list(sensitivities))
    return {
        "chosen": chosen.name,
        **conclude(outcomes, treated, chosen, sensitivities[chosen]),
        "unfiltered": conclude(outcomes, treated, Filter(), sensitivities[Filter()]),
        "lifts": LIFTS.tolist(),
        "filters": [
            {
                "name": candidate.name,
                "min_diff": found.min_diff,
                "reached": bool(found.min_diff < LIFTS[-1]),
                "eligible": _eligible(candidate, allow_removal),
                "limit": (filtered := candidate.apply(outcomes)).limit,
                "value_cut": _share_cut(outcomes, filtered.value),
                "errors": found.errors.tolist(),
            }
            for candidate, found in sensitivities.items()
        ],
    }


def measure_filters(outcomes: Outcomes, treated_share: float, seed: int) -> dict[Filter, Sensitivity]:
    """Of the arms this knows only the design: the split, rounded so that chance in the arms' sizes changes nothing."""
    users = len(outcomes.value)
    smaller = round(users * float(f"{min(treated_share, 1 - treated_share):.2g}"))
    treated = smaller if round(treated_share, 2) <= 0.5 else users - smaller
    candidates = candidate_filters(outcomes)
    sources = {candidate.exposed: candidate.source(outcomes) for candidate in candidates}
    splits = {exposed: Splits(values, treated, seed) for exposed, values in sources.items()}
    return {candidate: splits[candidate.exposed].sensitivity(candidate) for candidate in candidates}


def choose(sensitivities: dict[Filter, Sensitivity], allow_removal: bool = False) -> Filter:
    eligible = (candidate for candidate in sensitivities if _eligible(candidate, allow_removal))
    return min(eligible, key=lambda candidate: sensitivities[candidate].min_diff)


def _eligible(candidate: Filter, allow_removal: bool) -> bool:
    return (candidate.cap or 100) >= SAFE_CAP and (allow_removal or not candidate.remove)


def conclude(outcomes: Outcomes, treated: Mask, candidate: Filter, sensitivity: Sensitivity) -> dict[str, Any]:
    """The real test under one filter. The difference and its 95% interval are fractions of the control's mean."""
    filtered = candidate.apply(outcomes)
    control, treatment = (Arm.of(filtered.value[arm & filtered.kept]) for arm in (~treated, treated))
    gap = difference(control, treatment)
    low = gap.estimate - sensitivity.better_above * gap.error
    high = gap.estimate - sensitivity.worse_below * gap.error
    amounts = {"difference": gap.estimate, "low": low, "high": high}
    decision = "better" if low > 0 else "worse" if high < 0 else "inconclusive"
    overruled = _cut_part_disagrees(outcomes.value - filtered.value, treated, decision)
    return {
        "decision": "inconclusive" if overruled else decision,
        "overruled": overruled,
        **{name: float(amount / control.mean) if control.mean > 0 else None for name, amount in amounts.items()},
        "control_mean": float(control.mean),
        "treatment_mean": float(treatment.mean),
        "value_cut": _share_cut(outcomes, filtered.value),
    }


def _named(name: str, candidates: list[Filter]) -> Filter:
    for candidate in candidates:
        if candidate.name.split() == name.lower().replace("+", " + ").split():
            return candidate
    names = ", ".join(candidate.name for candidate in candidates)
    raise ClickcalError(f"There is no filter {name!r} for this file; there are {names}.")


def _share_cut(outcomes: Outcomes, filtered: Floats) -> float:
    return float(1 - filtered.sum() / outcomes.value.sum())


def _cut_part_disagrees(cut: Floats, treated: Mask, decision: str) -> bool:
    """Whether the value that the filter cut moved significantly against the decision.

    Even a mild filter misleads when the arms differ in what it cuts: smaller top baskets, or the same sales merely
    counted as exposed more often. Amounts are compared on a log scale, or their tail would drown the evidence.
    """
    if decision == "inconclusive" or not cut.any():
        return False
    tamed = np.arcsinh(cut / np.median(np.abs(cut[cut != 0])))
    z = difference(Arm.of(tamed[~treated]), Arm.of(tamed[treated])).z
    return bool((z if decision == "better" else -z) < ndtri(ERROR_RATE))
