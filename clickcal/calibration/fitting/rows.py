"""The rows of a fit: their present prediction, its residuals, and their split into segments."""

from functools import cached_property

import numpy as np

from clickcal.calibration.maps import expit, logit
from clickcal.calibration.sample import Sample
from clickcal.calibration.segments import Floats, Ints


class Rows:
    """A weighted logistic likelihood, P(clicked) = expit(logits) × exposure, at logits that the fit moves."""

    def __init__(self, sample: Sample, logits: Floats, *, counts: bool = False) -> None:
        self.sample, self.raw = sample, logit(sample.score)
        self.clicks = sample.weight * sample.clicked
        self._groups: dict[tuple[str, ...], Groups] = {}
        self._set(logits)
        self.dispersion = np.ones(len(sample)) if counts else _dispersion(sample, expit(logits))
        """The variance of a row's gradient over its information: 1 where every row is one impression."""

    def move(self, change: Floats) -> None:
        self._set(self.logits + change)

    def _set(self, logits: Floats) -> None:
        """Each row's first derivative of the log likelihood by its logit, and the expected negative second."""
        self.logits = logits
        rate = expit(logits)
        rest, expected = 1 - rate, self.sample.weight * rate
        if self.sample.exposure is None:
            self.gradient, self.information = self.clicks - expected, expected * rest
        else:
            expected *= self.sample.exposure
            share = rest / (1 - rate * self.sample.exposure)
            self.gradient, self.information = (self.clicks - expected) * share, expected * rest * share

    def groups(self, columns: tuple[str, ...]) -> "Groups":
        if columns not in self._groups:
            self._groups[columns] = Groups(self, columns)
        return self._groups[columns]

    @cached_property
    def spread(self) -> tuple[float, float]:
        """The mean and standard deviation of the raw logits, where the information is."""
        centre = np.average(self.raw, weights=self.information)
        deviation = np.sqrt(np.average((self.raw - centre) ** 2, weights=self.information))
        return float(centre), max(float(deviation), 0.05)


class Groups:
    """The rows, split by the values of some columns."""

    def __init__(self, rows: Rows, columns: tuple[str, ...]) -> None:
        self.columns = columns
        self.codes: Ints = np.zeros(len(rows.sample), np.intp)
        self.count = 1
        if columns:
            parent, last = rows.groups(columns[:-1]), rows.sample.segments[columns[-1]]
            self.codes, self.count = parent.codes * len(last.values) + last.codes, parent.count * len(last.values)
        if self.count > len(self.codes):
            occupied, self.codes = np.unique(self.codes, return_inverse=True)
            self.count = len(occupied)
        information = self.sum(rows.information) + 1e-300
        self.dispersion = np.maximum(self.sum(rows.information * rows.dispersion) / information, 1e-300)
        self.clicks = self.sum(rows.clicks)
        self.support = np.maximum(self.clicks, information) / self.dispersion * (information > 1e-300)
        """How many single clicks each segment's evidence is worth, whether they came or were only predicted."""

    def sum(self, terms: Floats) -> Floats:
        return np.bincount(self.codes, terms, self.count) if self.columns else terms.sum(keepdims=True)


def _dispersion(sample: Sample, rate: Floats) -> Floats:
    """(1 - p) w1 + p w0, where w1 and w0 are the weights that a row would have with and without a click.

    One of the two is the row's own. The other follows from how much heavier non-clicks are than clicks, since
    logs often keep every click and a share of the rest. Unlike squared residuals, this is right at zero clicks.
    """
    weight, clicked = sample.weight, sample.clicked > 0
    if clicked.all() or not clicked.any() or weight.min() == weight.max():
        return weight
    exposed = weight if sample.exposure is None else weight * sample.exposure
    odds = rate / (1 - rate) * (weight[clicked].sum() / (exposed @ rate))
    rate = odds / (1 + odds)
    hits, misses = weight[clicked], weight[~clicked]
    heavier = np.average(misses, weights=misses * rate[~clicked]) / np.average(hits, weights=hits)
    if_clicked = np.where(clicked, weight, np.clip(weight / heavier, hits.min(), hits.max()))
    if_not = np.where(clicked, np.clip(weight * heavier, misses.min(), misses.max()), weight)
    return (1 - rate) * if_clicked + rate * if_not


def holds_counts(sample: Sample) -> bool:
    """Whether the weights count tied rows that were summed, and so carry no sampling noise.

    Such a table has whole weights, never repeats a row, and has a non-clicked twin for most clicked rows.
    A sampled log with ties that common would also repeat rows.
    """
    weight, clicked = sample.weight, sample.clicked > 0
    if (weight != np.round(weight)).any() or weight.max() == 1:
        return False
    if 2 * (len(sample) - len(np.unique(sample.score))) <= clicked.sum():
        return False
    keys = np.stack([clicked, sample.score, *(column.codes for column in sample.segments.values())])
    same = np.diff(keys[:, np.lexsort(keys)]) == 0
    return bool(not same.all(axis=0).any() and 2 * same[1:].all(axis=0).sum() > clicked.sum())
