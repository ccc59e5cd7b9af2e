"""A calibration map, and applying it. Serving needs nothing heavier than NumPy."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clickcal.calibration.map_format import FORMAT, read_map, write_term
from clickcal.calibration.segments import Floats
from clickcal.calibration.terms import Term, Vocabulary, tables_of
from clickcal.errors import ClickcalError

LEAST_SCORE = 1e-15
"""Scores nearer than this to 0 or 1 are read, and returned, as this near."""
LEAST_SLOPE = 0.01
"""The flattest that a map may be on the logit scale, so that it never reverses or ties two scores."""
CHUNK_ROWS = 4096
"""Rows calibrated at a time: their coefficients then stay in the processor's cache."""
KINDS = ("shared", "platt", "isotonic")


def logit(scores: Floats) -> Floats:
    """log(p / (1 - p)), finite at 0 and 1 too."""
    inside = _inside(scores)
    return np.log(inside / (1 - inside))


def expit(logits: Floats) -> Floats:
    """1 / (1 + exp(-z)), which never overflows or reaches 0 or 1."""
    return 1 / (1 + np.exp(-np.minimum(np.maximum(logits, -700.0), 36.0)))


def _inside(scores: Floats) -> Floats:
    return np.minimum(np.maximum(scores, LEAST_SCORE), 1 - LEAST_SCORE)


class Calibrator:
    """An immutable map from raw scores to calibrated ones, increasing within every segment.

        logit(calibrated) = pivot + offset + the integral of max(slope, LEAST_SLOPE) from pivot to logit(score)

    A row's offset is the sum of its segments' offsets, and its slope on each stretch between knots is 1 plus
    the sum of their slopes. A value that the map has not seen adds nothing, so the other dimensions decide.
    """

    def __init__(
        self,
        terms: Iterable[Term] = (),
        pivot: float = 0.0,
        *,
        version: int | None = None,
        fitted_on: Mapping[str, Any] | None = None,
    ) -> None:
        self._terms, self._pivot = tuple(terms), pivot
        self._version, self._fitted_on = version, copy.deepcopy(dict(fitted_on or {}))
        moving = [term for term in self._terms if term.moves.any()]
        self._vocabularies = {
            column: Vocabulary(chain.from_iterable(term.values.get(column, ()) for term in moving))
            for column in {column for term in moving for column in term.values}
        }
        knots = sorted({knot for term in moving for knot in term.knots})
        starts = np.array([-np.inf, *knots])
        # One entry per coefficient. The first is the offset's, which is multiplied by 1 and has no floor.
        self._starts, self._ends = np.array([1.0, *starts]), np.array([1.0, *knots, np.inf])
        self._origins = np.array([0.0, *np.clip(pivot, starts, self._ends[1:])])
        identity = np.array([pivot, *np.ones(len(starts))])
        self._tables = tables_of(moving, self._vocabularies, starts, identity) if moving else []
        self._floors = np.array([-np.inf, *np.full(len(starts), LEAST_SLOPE)])

    @classmethod
    def identity(cls) -> "Calibrator":
        """The map that changes nothing."""
        return cls()

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._terms

    @property
    def pivot(self) -> float:
        """The logit at which offsets are stated: that of a typical clicked score."""
        return self._pivot

    @property
    def version(self) -> int | None:
        """The number that a service published the map under."""
        return self._version

    @property
    def fitted_on(self) -> dict[str, Any]:
        """Where the map's rows came from."""
        return copy.deepcopy(self._fitted_on)

    @property
    def columns(self) -> tuple[str, ...]:
        """The segment columns that the map was fitted by."""
        return tuple(dict.fromkeys(column for term in self._terms for column in term.values))

    @property
    def is_identity(self) -> bool:
        return not self._tables

    def replace(self, *, version: Any = ..., fitted_on: Any = ...) -> "Calibrator":
        """The same map under another version or provenance."""
        twin = copy.copy(self)
        if version is not ...:
            twin._version = version
        if fitted_on is not ...:
            twin._fitted_on = copy.deepcopy(dict(fitted_on))
        return twin

    def apply(self, scores: ArrayLike, segments: Any = None) -> Floats:
        """Calibrated scores, strictly between 0 and 1.

        `segments` is a mapping or a table. Each column holds a value per score, or one value for them all.
        A column that is left out counts as `(missing)`.
        """
        checked = _checked_scores(scores)
        codes = self._encode(segments, len(checked))
        return expit(self._logits(logit(checked), codes)) if self._tables else _inside(checked)

    def logits(self, scores: Floats, segments: Any = None) -> Floats:
        """The logits of what `apply` returns, for scores that are known to be valid."""
        return self._logits(logit(scores), self._encode(segments, len(scores))) if self._tables else logit(scores)

    def _logits(self, raw: Floats, codes: dict[str, Any]) -> Floats:
        if len(raw) > CHUNK_ROWS:
            chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(raw), CHUNK_ROWS))
            return np.concatenate([self._logits(raw[rows], _take(codes, rows)) for rows in chunks])
        coefficients = self._tables[0].rows(codes)
        for table in self._tables[1:]:
            coefficients = coefficients + table.rows(codes)
        if coefficients.shape[-1] == 2:  # no knots
            return coefficients[..., 0] + np.maximum(coefficients[..., 1], LEAST_SLOPE) * (raw - self._pivot)
        travelled = np.minimum(np.maximum(raw[:, None], self._starts), self._ends)
        travelled -= self._origins
        travelled *= np.maximum(coefficients, self._floors)
        return np.einsum("ij->i", travelled)

    def _encode(self, segments: Any, count: int) -> dict[str, Any]:
        if hasattr(segments, "column_names"):  # an Arrow table
            segments = dict(zip(segments.column_names, segments.columns, strict=True))
        if segments is not None and not hasattr(segments, "items"):
            raise ClickcalError("Segments must map column names to values, such as {'device': 'mobile'}.")
        given = {}
        for name, values in () if segments is None else segments.items():
            given[str(name).strip().lower()] = values
            if isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim):
                _require_length(name, len(values), count)
        codes = {}
        for name, vocabulary in self._vocabularies.items():
            try:
                codes[name] = coded = vocabulary.encode(given.get(name))
            except TypeError:
                raise ClickcalError(f"The values of {name} must be texts or numbers, in a flat list.") from None
            if not isinstance(coded, int):
                _require_length(name, len(coded), count)
        return codes

    def explain(self) -> list[dict[str, Any]]:
        """Per segment: its kind of curve, its clicks, and its correction (calibrated / raw predicted clicks).

        The kind `shared` means that the segment has no curve of its own, and follows the other dimensions.
        """
        segments: dict[tuple[str, str], dict[str, Any]] = {}
        for term in self._terms:
            dimension, ranks = term.dimension, (term.moves * (2 if len(term.knots) else 1)).tolist()
            facts = zip(term.names, ranks, term.clicks.tolist(), term.corrections.tolist(), strict=True)
            for value, rank, clicks, correction in facts:
                entry = segments.setdefault((dimension, value), {"dimension": dimension, "value": value})
                kind = KINDS[max(rank, KINDS.index(entry.get("kind", "shared")))]
                entry.update(kind=kind, clicks=clicks, correction=correction)
        return list(segments.values())

    def to_dict(self) -> dict[str, Any]:
        """The map as JSON values."""
        return {
            "format": FORMAT,
            "version": self._version,
            "fitted_on": self.fitted_on,
            "pivot": self._pivot,
            "terms": [write_term(term) for term in self._terms],
        }

    @classmethod
    def from_dict(cls, document: Any) -> "Calibrator":
        """The map that `to_dict` described. Anything else is refused."""
        return cls(**read_map(document))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the map as JSON."""
        Path(path).write_text(json.dumps(self.to_dict(), separators=(",", ":")) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibrator":
        """Read a map that `save` or `clickcal fit` wrote."""
        try:
            return cls.from_dict(json.loads(Path(path).read_bytes()))
        except OSError as error:
            raise ClickcalError(f"{path} cannot be read: {error.strerror}.") from None
        except ClickcalError as error:
            raise type(error)(f"{path}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise ClickcalError(f"{path} is not a map, because it is not JSON: {error}.") from None

    def __repr__(self) -> str:
        return f"Calibrator(version={self._version}, columns={self.columns}, identity={self.is_identity})"


def _checked_scores(scores: ArrayLike) -> Floats:
    try:
        array = np.array(scores, dtype=float, ndmin=1, copy=None)
    except (TypeError, ValueError, OverflowError):
        raise ClickcalError("Scores must be numbers between 0 and 1.") from None
    if array.ndim > 1:
        raise ClickcalError(f"Scores must be a flat list, but have the shape {array.shape}.")
    if len(array) and not 0 <= array.min() <= array.max() <= 1:
        row = int(np.argmin((array >= 0) & (array <= 1)))
        raise ClickcalError(f"Row {row + 1:,}: score is {array[row]}, but must be between 0 and 1.")
    return array


def _require_length(column: str, length: int, count: int) -> None:
    if length != count:
        raise ClickcalError(
            f"There are {count:,} scores but {length:,} values of {column}; give one each, or one text."
        )


def _take(codes: dict[str, Any], rows: slice) -> dict[str, Any]:
    return {name: coded if isinstance(coded, int) else coded[rows] for name, coded in codes.items()}
