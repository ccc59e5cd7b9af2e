"""Empirical Bayes for one effect across the segments of a dimension.

A segment's coefficients are normal around zero, with a standard deviation that the dimension shares. With some
small probability the segment is instead a pocket, whose coefficients may be large whatever the others do. The
shared deviation and the share of pockets are unknown, so the estimate averages over a grid of both.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.segments import Floats

TINY = 1e-200
SHARED_VARIANCES = np.array([0.0, *(0.02 * 1.5 ** np.arange(12)) ** 2])
POCKET_VARIANCES = np.array([0.2, 0.4, 0.8, 1.6]) ** 2
POCKET_SHARES = np.array([0.0, 0.002, 0.01, 0.05, 0.25])

# Prior weights by pocket share and shared variance. "A few pockets and nothing else" gets half of the whole.
_PRIOR = np.ones((len(POCKET_SHARES), len(SHARED_VARIANCES)))
_PRIOR[0], _PRIOR[:, 0] = 4, 24
_PRIOR[0, 0] = TINY
_LOG_PRIOR = np.log(_PRIOR / _PRIOR.sum())


class Estimate(NamedTuple):
    mean: Floats
    variance: Floats


def shrink(
    pull: Floats, precision: Floats, may_be_pocket: NDArray[np.bool_], doubt: float
) -> tuple[float, Estimate | None]:
    """The log Bayes factor of the effect against none and, if that exceeds `doubt`, the coefficients' posterior.

    A coefficient b has the log likelihood pull × b - precision × b² / 2.
    Arrays have a row per segment and a column per coefficient.
    """
    shared_fit, shared_variance = _normal_prior(pull, precision, SHARED_VARIANCES)
    big = np.flatnonzero(may_be_pocket)
    pocket_fit, pocket_variance = _normal_prior(
        pull[big], precision[big], POCKET_VARIANCES, _tempering(pull[big], precision[big])
    )
    pocket_total, pocket_weights = _softmax(pocket_fit)
    pocket_total -= np.log(len(POCKET_VARIANCES))

    # Likelihoods are scaled by the larger of the two, so that neither overflows.
    top = np.maximum(shared_fit[:, big], pocket_total)
    as_pocket = POCKET_SHARES[:, None, None] * np.exp(pocket_total - top)
    either = (1 - POCKET_SHARES[:, None, None]) * np.exp(shared_fit[:, big] - top) + as_pocket + TINY
    fit = np.log(either).sum(axis=2) + top.sum(axis=1) + shared_fit[:, ~may_be_pocket].sum(axis=1)
    evidence, weights = _softmax((fit + _LOG_PRIOR).ravel())
    if evidence <= doubt:
        return float(evidence), None
    weights = weights.reshape(fit.shape)

    pocket = np.einsum("pt,pts->ts", weights, as_pocket / either)
    shared_weights = np.repeat(weights.sum(axis=0)[:, None], len(pull), axis=1)
    shared_weights[:, big] -= pocket
    pocket_weights *= pocket.sum(axis=0)

    def average(power: int) -> Floats:
        total = np.einsum("ts,tsc->sc", shared_weights, shared_variance**power)
        total[big] += np.einsum("ts,tsc->sc", pocket_weights, pocket_variance**power)
        return total

    within = average(1)
    return float(evidence), Estimate(pull * within, within + pull**2 * (average(2) - within**2))


def gain(gradient: Floats, information: Floats, dispersion: Floats) -> Floats:
    """The log likelihood that a free coefficient would add: about z² / 2."""
    return gradient**2 / (information + TINY) / dispersion * _tempering(gradient, information) / 2


def _tempering(gradient: Floats, information: Floats) -> Floats:
    """The share of z² to believe, since a few lucky clicks are far likelier than a normal tail says.

    A Poisson count that is a share r off its mean has a deviance of at least z² log(1 + r) / r.
    """
    excess = np.abs(gradient) / (information + TINY) + 1e-9
    return np.log1p(excess) / excess


def _normal_prior(
    pull: Floats, precision: Floats, variances: Floats, tempered: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """For each prior variance: every segment's log Bayes factor, and its coefficients' posterior variance."""
    prior = variances[:, None, None]
    narrowing = 1 + prior * precision
    posterior = prior / narrowing
    return 0.5 * (tempered * pull**2 * posterior - np.log(narrowing)).sum(axis=2), posterior


def _softmax(logs: Floats) -> tuple[Floats, Floats]:
    """Along the first axis: the log of the sum of exponentials, and each one's share of it."""
    top = logs.max(axis=0)
    scaled = np.exp(logs - top)
    total = scaled.sum(axis=0)
    return top + np.log(total), scaled / total
