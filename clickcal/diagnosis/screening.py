"""Columns that must not be searched: ids, and columns that give the outcome away."""

import re

import numpy as np
from scipy.special import xlogy

from clickcal.calibration.segments import Floats, Ints
from clickcal.diagnosis.cells import Histograms
from clickcal.diagnosis.evidence import TINY, log_likelihood_ratio
from clickcal.diagnosis.policy import POLICY
from clickcal.diagnosis.rows import SearchedRows

_ID_NAME = re.compile(r"(?:^|[\W_])(?i:u?u?id|guid|key|hash)$|[a-z]I[dD]$")
_NO_USER = re.compile(r"-1|[0-]+|\(?(?:unknown|anon(?:ymous)?|guest|none|null|n/?a)\)?", re.IGNORECASE)


def is_id(name: str, distinct: int, rows: int, *, numeric: bool) -> bool:
    """Whether a column of text or of whole numbers, with so many distinct values in so many rows, names its rows.

    Whole numbers may be a quantity with a wide range, so they must be named like an id or never repeat. Under a few
    hundred rows, distinct values prove nothing.
    """
    if rows < 10 * POLICY.min_cell_rows:
        return distinct == rows and bool(_ID_NAME.search(name))
    return distinct > POLICY.id_share * rows and (not numeric or distinct == rows or bool(_ID_NAME.search(name)))


def is_placeholder(name: str, sizes: Ints) -> bool:
    """Whether the user with the most rows stands for many people, given every user's number of rows.

    Counting them as one would hide any cause among them.
    """
    if len(sizes) == 1:
        return True
    second, first = np.partition(sizes, -2)[-2:]
    return bool(_NO_USER.fullmatch(name) and first > POLICY.placeholder_multiple * second)


def are_codes(distinct: Floats) -> bool:
    """Whether repeated whole numbers are hashes, whose order means nothing: far apart, not round, and from near 0."""
    ordered = np.sort(distinct[np.isfinite(distinct)])
    if len(ordered) < 2:
        return False
    scattered = np.median(np.diff(ordered)) >= POLICY.code_gap and ordered[0] < ordered[-1] / 2
    return bool(scattered and (ordered % 100 != 0).mean() > 0.5)


def leaking_columns(histograms: Histograms, rows: SearchedRows, exempt: str | None) -> list[str]:
    """The columns that seem to have been written after the click, such as a dwell time or a cost per click."""
    clicks = rows.weight * rows.clicked
    terms = np.column_stack([rows.weight, rows.weight * rows.chance, clicks, clicks / rows.unit])
    own_loss = -(rows.weight * np.log(np.where(rows.clicked, rows.chance, 1 - rows.chance))).sum()
    loss = min(own_loss, _entropy(rows.weight.sum(keepdims=True), clicks.sum(keepdims=True)))
    leaking = (
        column.name
        for column, sums in histograms.sums(np.arange(len(rows)), terms).items()
        if column.name != exempt and (_is_set_by_clicks(sums) or _predicts_too_well(sums, loss))
    )
    return list(dict.fromkeys(leaking))


def _is_set_by_clicks(sums: Floats) -> bool:
    """The non-clicks share one value, such as 0 or none, and the rows with any other are mostly clicks."""
    usual = (sums[:, 0] - sums[:, 2]).argmax()
    impressions, expected, clicks, clicked_rows = np.delete(sums, usual, axis=0).sum(axis=0)
    misses, usual_clicks, usual_misses = impressions - clicks, sums[usual, 2], sums[usual, 0] - sums[usual, 2]
    if clicks < misses or misses > usual_misses or clicks * usual_misses <= POLICY.leak_odds * misses * usual_clicks:
        return False
    sure = log_likelihood_ratio(impressions, expected, clicks) * clicked_rows / clicks > POLICY.min_cell_rows
    return bool(sure and clicks * (impressions - expected) > POLICY.leak_odds * misses * expected)


def _predicts_too_well(sums: Floats, loss: float) -> bool:
    impressions, _, clicks, clicked_rows = sums.T
    mostly_clicks = (clicked_rows >= POLICY.min_cell_rows) & (clicks >= POLICY.leak_rate * impressions)
    return bool(mostly_clicks.any()) and _entropy(impressions, clicks) < POLICY.leak_loss * loss


def _entropy(impressions: Floats, clicks: Floats) -> float:
    """The log loss of giving each cell its own click rate."""
    outcomes = np.array([clicks, np.maximum(impressions - clicks, 0)])
    return -float(xlogy(outcomes, outcomes / np.maximum(impressions, TINY)).sum())
