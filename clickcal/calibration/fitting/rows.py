"""The rows of a fit: their present prediction, its residuals, and their split into segments."""

from functools import cached_property

import numpy as np

from clickcal.calibration.fitting.shrinkage import TINY
from clickcal.calibration.fitting.weights import dispersion
from clickcal.calibration.maps import expit, logit
from clickcal.calibration.sample import Sample
from clickcal.calibration.segments import Floats, Ints

STRAIGHT = 0.15
"""Over a move this short in any logit, the likelihood is taken to be quadratic, which saves most of the work."""
MAX_LARGEST = 200
FEW_ROWS = 100


def totals(codes: Ints, terms: Floats, count: int) -> Floats:
    """The sum of the terms for each code."""
    return np.bincount(codes, terms, count).astype(float, copy=False)


class Rows:
    """A weighted logistic likelihood, P(clicked) = expit(logits) × exposure, at logits that the fit moves."""

    def __init__(self, sample: Sample, logits: Floats, recency: Floats | float = 1.0, design: float = 1.0) -> None:
        self.sample, self.raw, self.logits = sample, logit(sample.score), logits.copy()
        self.weight = sample.weight * recency
        self.clicked = np.flatnonzero(sample.clicked)
        self.dispersion = dispersion(sample, logits) * float(design * np.sum(np.square(recency)) / np.sum(recency))
        """The variance of a row's gradient over its information: 1 where every row is one impression."""
        self._groups: dict[tuple[str, ...], Groups] = {}
        self._differentiate()

    def move(self, change: Floats) -> None:
        """Add to the logits. `information` is replaced, never changed in place, so its sums can be cached."""
        self.logits += change
        self._drift += max(change.max(), -change.min())
        if self._drift > STRAIGHT:
            self._differentiate()
        else:
            self.gradient -= self.information * change

    def _differentiate(self) -> None:
        """Each row's first derivative of the log likelihood by its logit, and the expected negative second."""
        self._drift = 0.0
        rate = expit(self.logits)
        rest = 1 - rate
        if self.sample.exposure is None:
            weight = self.weight
        else:
            rate *= self.sample.exposure
            weight = self.weight * rest / (1 - rate)
        self.gradient = weight * (self.sample.clicked - rate)
        self.information = weight * rate * rest

    def groups(self, columns: tuple[str, ...]) -> "Groups":
        if columns not in self._groups:
            self._groups[columns] = Groups(self, columns)
        return self._groups[columns]

    @cached_property
    def click_information(self) -> Floats:
        """The information as the clicks tell it: this has the same expectation where the scores are right."""
        return self.weight * self.sample.clicked * (1 - expit(self.logits))

    @cached_property
    def mass(self) -> Floats:
        """About how much information each row will hold once it is fitted, whatever the scores' present error."""
        return self.information + self.click_information

    @cached_property
    def spread(self) -> tuple[float, float]:
        """The mean and standard deviation of the raw logits, where the information is."""
        centre = np.average(self.raw, weights=self.mass)
        deviation = np.sqrt(np.average((self.raw - centre) ** 2, weights=self.mass))
        return float(centre), max(float(deviation), 0.1)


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
        information = self.sum(rows.information)
        self.occupied = information > 0
        self.dispersion = self._dispersion(rows, information)
        clicked = self.codes[rows.clicked]
        self.clicks = totals(clicked, rows.sample.weight[rows.clicked], self.count)
        weighed = totals(clicked, rows.weight[rows.clicked], self.count)
        self.support = np.maximum(weighed, information) / self.dispersion
        """How many single clicks each segment's evidence is worth, whether they came or were only predicted."""

    def sum(self, terms: Floats) -> Floats:
        return totals(self.codes, terms, self.count) if self.columns else terms.sum(keepdims=True)

    def _dispersion(self, rows: Rows, information: Floats) -> Floats:
        """Each segment's own. A few light rows may be luck, so a thin segment is raised toward the overall value."""
        if isinstance(rows.dispersion, float):
            return np.full(self.count, rows.dispersion)
        variance = self.sum(rows.information * rows.dispersion)
        own, overall = variance / (information + TINY), variance.sum() / information.sum()
        borrowed = FEW_ROWS / (FEW_ROWS + np.bincount(self.codes, minlength=self.count))
        return own + borrowed * np.maximum(overall - own, 0)

    @cached_property
    def examples(self) -> Ints:
        """One row of each occupied segment."""
        rows = np.zeros(self.count, np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def largest(self, clicks: float) -> Ints:
        """The segments with the support of this many clicks; only the largest, where there are very many."""
        enough = np.flatnonzero(self.support >= clicks)
        return enough[np.argsort(-self.support[enough], kind="stable")[:MAX_LARGEST]]


class Cells:
    """The rows of some segments, split further into numbered parts such as stretches of score or of time."""

    def __init__(self, groups: Groups, segments: Ints, parts: Ints, width: int) -> None:
        places = np.full(groups.count, len(segments))  # all other segments share one spare place at the end
        places[segments] = np.arange(len(segments))
        self.codes = (places * width).take(groups.codes) + parts
        self._shape = (len(segments) + 1, width)

    def sum(self, terms: Floats) -> Floats:
        """A row per segment and a column per part."""
        return totals(self.codes, terms, self._shape[0] * self._shape[1]).reshape(self._shape)[:-1]
