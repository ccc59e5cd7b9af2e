"""A map's terms laid out for serving, and the arithmetic that turns a raw logit into a calibrated one."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickcal.calibration.segments import Floats, Ints, Part
from clickcal.calibration.terms import Term
from clickcal.calibration.vocabulary import Vocabulary
from clickcal.errors import ClickcalError, LimitError

LEAST_SLOPE = 0.01
"""The flattest that a map may be on the logit scale, so that it never reverses or ties two scores."""
MAX_DIRECT_CELLS = 2048
"""A sparse table with more cells than this is searched, not indexed."""
CHUNK_ROWS = 4096
"""Rows calibrated at a time: their coefficients then stay in the processor's cache."""

Codes = Mapping[str, Any]
"""By the spec of each part, a code for each row or one code for all."""


def may_flatten(terms: Sequence[Term]) -> bool:
    """Whether the terms' slopes could add up to less than `LEAST_SLOPE` for some row."""
    return 1 + sum(term.slopes.min(initial=0) for term in terms) < LEAST_SLOPE


class CoefficientTable:
    """Coefficients by segment: a row of an offset and each stretch's slope, or one complex number for a line."""

    def __init__(self, sizes: Mapping[str, int], codes: Codes, coefficients: NDArray[Any]) -> None:
        """Segment `i` has the code `codes[part][i]`, below `sizes[part]`, in each part."""
        self.sizes, cells = sizes, math.prod(sizes.values())
        if cells >= 2**62:
            raise LimitError(f"The dimension {'+'.join(sizes)} crosses too many values for a map; use fewer columns.")
        self._leading = next(iter(sizes), None)
        # NumPy multiplies by an array of no dimensions twice as fast as by a Python number.
        self._radices = [(part, np.array(size)) for part, size in sizes.items() if part != self._leading]
        keys, order = np.unique(self._key(codes), return_index=True)
        if len(keys) < len(coefficients):
            raise ClickcalError(f"The map lists a segment of {'+'.join(sizes)} twice in one term.")
        # Row 0 stays zero, for the segments that are not listed.
        self._rows = np.insert(coefficients[order], 0, 0, axis=0)
        self._keys: Ints | None = keys
        if cells <= max(MAX_DIRECT_CELLS, 2 * len(keys)):
            self._rows, self._keys = self._rows[_places(keys, np.arange(cells))], None

    def rows(self, codes: Codes) -> Any:
        """The coefficients for each row, or just one set where every part holds a single value."""
        key = self._key(codes) if self._keys is None else _places(self._keys, self._key(codes))
        return self._rows[key] if self._rows.ndim == 1 else self._rows.take(key, 0)  # each the faster by half

    def _key(self, codes: Codes) -> Any:
        """The codes as the digits of one number."""
        key = codes[self._leading] if self._leading else 0
        for part, size in self._radices:
            key = key * size + codes[part]
        return key


def _places(keys: Ints, key: Any) -> Any:
    """Each key's place among the sorted `keys`, counted from 1, or 0 if it is not there."""
    after = keys.searchsorted(key, side="right")
    return after * (keys[after - 1] == key)


class Layout:
    """The terms that have an offset or a slope, as tables on the stretches between all their knots."""

    def __init__(self, terms: Sequence[Term], pivot: float) -> None:
        self.terms, self.pivot = [term for term in terms if term.moves.any()], pivot
        self.vocabularies = {
            spec: Vocabulary(
                chain.from_iterable(term.values.get(spec, ()) for term in self.terms), Part.parse(spec).ranges
            )
            for spec in dict.fromkeys(spec for term in self.terms for spec in term.values)
        }
        self.knots = sorted({float(knot) for term in self.terms for knot in term.knots})
        self.starts, self.ends = np.array([-np.inf, *self.knots]), np.array([*self.knots, np.inf])
        self.origins = np.clip(pivot, self.starts, self.ends)
        """The point of each stretch that is nearest to the pivot."""
        self._is_straight = not self.knots and not may_flatten(self.terms)
        """Whether each segment's map is one line. Its tables then hold intercept + slope × i, to fetch both at once."""
        self._first, *self._others = self._tables()
        # One entry per coefficient. The first is the offset's, which is multiplied by 1 and has no floor.
        self._starts, self._ends, self._origins = np.r_[1.0, self.starts], np.r_[1.0, self.ends], np.r_[0, self.origins]
        self._floors = np.r_[-np.inf, np.full(len(self.starts), LEAST_SLOPE)]

    def codes_of(self, term: Term) -> dict[str, Ints]:
        """The codes of a term's segments."""
        return {
            spec: np.fromiter(map(self.vocabularies[spec].codes.__getitem__, values), np.intp, len(values))
            for spec, values in term.values.items()
        }

    def stretches_of(self, term: Term) -> Ints:
        """For each of the map's stretches, the term's own stretch that holds it."""
        return np.searchsorted(term.knots, self.starts, side="right")

    def _tables(self) -> list[CoefficientTable]:
        """A request's time goes by the number of tables, so the terms of the smallest parts are added up in advance."""
        sizes = {spec: vocabulary.size for spec, vocabulary in self.vocabularies.items()}
        small: dict[str, int] = {}
        for spec in sorted(sizes, key=lambda spec: (sizes[spec], spec)):
            if math.prod(small.values()) * sizes[spec] <= MAX_DIRECT_CELLS:
                small[spec] = sizes[spec]
        grid = dict(zip(small, (axis.ravel() for axis in np.indices(tuple(small.values()))), strict=True))
        identity = 1j if self._is_straight else [self.pivot, *np.ones(len(self.starts))]
        merged, tables = np.repeat([identity], math.prod(small.values()), axis=0), []
        for term in self.terms:
            coefficients = np.column_stack([term.offsets, term.slopes[:, self.stretches_of(term)]])
            if self._is_straight:
                coefficients = term.offsets + term.slopes[:, 0] * (1j - self.pivot)
            table = CoefficientTable({spec: sizes[spec] for spec in term.values}, self.codes_of(term), coefficients)
            if table.sizes.keys() <= small.keys():
                merged += table.rows(grid)
            else:
                tables.append(table)
        return [CoefficientTable(small, grid, merged), *tables]

    def logits(self, raw: Floats, codes: Codes) -> Floats:
        """pivot + offset + the integral of max(slope, LEAST_SLOPE) from the pivot to each raw logit."""
        if len(raw) > CHUNK_ROWS:
            chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(raw), CHUNK_ROWS))
            return np.concatenate([self.logits(raw[rows], _take(codes, rows)) for rows in chunks])
        coefficients = self._first.rows(codes)
        for table in self._others:
            coefficients = coefficients + table.rows(codes)
        if self._is_straight:
            return coefficients.real + coefficients.imag * raw
        travelled = np.minimum(np.maximum(raw[:, None], self._starts), self._ends)
        travelled -= self._origins
        travelled *= np.maximum(coefficients, self._floors)
        return np.einsum("ij->i", travelled)


def _take(codes: Codes, rows: slice) -> Codes:
    return {spec: coded[rows] if np.ndim(coded) else coded for spec, coded in codes.items()}
