"""A calibration map, and applying it. Serving needs nothing heavier than NumPy."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from clickcal.calibration.explanation import Explanation, explain_terms
from clickcal.calibration.map_format import MAX_BYTES, format_of, read_map, write_term
from clickcal.calibration.provenance import FitProvenance
from clickcal.calibration.segments import Floats
from clickcal.calibration.tables import Layout
from clickcal.calibration.terms import Smooth, Term
from clickcal.calibration.vocabulary import Encoder, named_columns, numbers_of, read_column
from clickcal.errors import ClickcalError
from clickcal.locations import Location, read_bytes, shown, write_bytes

if TYPE_CHECKING:
    import pandas as pd

LEAST_SCORE = 1e-15
"""Scores nearer than this to 0 or 1 are read, and returned, as this near."""
LOGIT_LIMITS = (-700.0, 36.0)
"""Between these, the inverse of a logit is a double strictly between 0 and 1."""

_ONE, _LOWEST, _HIGHEST = map(np.array, (1.0, *LOGIT_LIMITS))


def logit(scores: Floats) -> Floats:
    """log(p / (1 - p)), finite at 0 and 1 too."""
    return _logit(_inside(scores))


def expit(logits: Floats) -> Floats:
    """1 / (1 + exp(-z)), which never overflows or reaches 0 or 1."""
    return _ONE / (_ONE + np.exp(-np.minimum(np.maximum(logits, _LOWEST), _HIGHEST)))


def _logit(inside: Floats) -> Floats:
    return np.log(inside / (_ONE - inside))


def _inside(scores: Floats) -> Floats:
    return np.clip(scores, LEAST_SCORE, 1 - LEAST_SCORE)


class Calibrated(NamedTuple):
    scores: Floats
    absent: tuple[str, ...]
    """The columns that were not given, and whose corrections were therefore left out."""


class Calibrator:
    """An immutable map from raw scores to calibrated ones, increasing within every segment.

        logit(calibrated) = pivot + offset + the integral of max(slope, 0.01) from pivot to logit(score)

    A row's offset is the sum of its segments' offsets and of the smooth effects of its numbers. Its slope on each
    stretch between knots is 1 plus the sum of its segments' slopes. A value that the map has not seen adds nothing,
    so the other dimensions decide.
    """

    def __init__(
        self,
        terms: Iterable[Term] = (),
        pivot: float = 0.0,
        *,
        version: int | None = None,
        fitted_on: Mapping[str, Any] | None = None,
    ) -> None:
        self._terms, self._version = tuple(terms), version
        self._layout = Layout(self._terms, pivot)
        self._smooths = tuple(term.smooth for term in self._terms if term.smooth)
        self._columns = tuple(dict.fromkeys(column for term in self._terms for column in term.columns))
        self._column_set = frozenset(self._columns)
        self._encoder = Encoder(self._layout.vocabularies)
        self._set_provenance(fitted_on or {})

    def _set_provenance(self, fitted_on: Mapping[str, Any]) -> None:
        self._fitted_on = copy.deepcopy(dict(fitted_on))
        renamed = fitted_on.get("renamed")
        pairs = renamed.items() if isinstance(renamed, dict) else ()
        self._renamed = {ours: theirs for ours, theirs in pairs if ours in self._columns and isinstance(theirs, str)}

    @classmethod
    def identity(cls) -> "Calibrator":
        """The map that changes nothing."""
        return cls()

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._terms

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def smooths(self) -> tuple[Smooth, ...]:
        return self._smooths

    @property
    def pivot(self) -> float:
        """The logit at which offsets are stated: that of a typical clicked score."""
        return self._layout.pivot

    @property
    def version(self) -> int | None:
        """The number that a service published the map under."""
        return self._version

    @property
    def fitted_on(self) -> FitProvenance:
        """Where the map's rows came from."""
        return cast(FitProvenance, copy.deepcopy(self._fitted_on))

    @property
    def columns(self) -> tuple[str, ...]:
        """The segment columns that the map was fitted by."""
        return self._columns

    @property
    def renamed(self) -> dict[str, str]:
        """The names that the fitted log had for some of the `columns`, as `--column` takes them."""
        return dict(self._renamed)

    @property
    def is_identity(self) -> bool:
        return not self._layout.terms and not self._smooths

    def replace(self, *, version: Any = ..., fitted_on: Any = ...) -> "Calibrator":
        """The same map under another version or provenance."""
        twin = copy.copy(self)
        if version is not ...:
            twin._version = version
        if fitted_on is not ...:
            twin._set_provenance(fitted_on)
        return twin

    def apply(self, scores: ArrayLike, segments: Any = None) -> Floats:
        """Calibrated scores, strictly between 0 and 1.

        `segments` is a mapping, or a pandas, Polars or Arrow table, with each of the map's `columns`. A column holds
        a value per score, or one value for them all. `None` is the segment `(missing)`.
        """
        inside = _checked_scores(scores)
        given = self._pick(segments)
        if len(given) < len(self._columns):
            absent = ", ".join(repr(column) for column in self._columns if column not in given)
            raise ClickcalError(
                f"The map needs {absent}, which the segments lack. Where a value is unknown, pass None."
            )
        return self._apply(inside, given)

    def apply_available(self, scores: ArrayLike, segments: Any = None) -> Calibrated:
        """`apply` for a request that must not fail: the terms of absent columns are left out, and named."""
        inside, given = _checked_scores(scores), self._pick(segments)
        if len(given) == len(self._columns):
            return Calibrated(self._apply(inside, given), ())
        used = self._encoder.columns | {smooth.column for smooth in self._smooths}
        absent = tuple(column for column in self._columns if column in used and column not in given)
        return Calibrated(self._apply(inside, given), absent)

    def logits(self, scores: Floats, segments: Any = None) -> Floats:
        """The logits of what `apply_available` returns, for scores that are known to be valid."""
        return logit(scores) if self.is_identity else self._logits(logit(scores), self._pick(segments))

    def _apply(self, inside: Floats, given: Mapping[str, Any]) -> Floats:
        if self._layout.terms or self._smooths:
            return expit(self._logits(_logit(inside), given))
        return inside.copy()

    def _pick(self, segments: Any) -> dict[str, Any]:
        """Those of the map's columns that are there, in any case, and under the fitted log's name or their own."""
        if type(segments) is dict and segments.keys() == self._column_set:
            return segments
        table, names = named_columns(segments)
        found = {str(name).strip().lower(): name for name in names}
        for ours, theirs in self._renamed.items():
            if (name := theirs.lower()) in found and name not in self._columns:
                found[ours] = found[name]
        return {column: table[found[column]] for column in self._columns if column in found}

    def _logits(self, raw: Floats, given: Mapping[str, Any]) -> Floats:
        logits = self._layout.logits(raw, self._encoder.codes(given, len(raw)))
        for smooth in self._smooths:
            if smooth.column in given:
                logits += smooth.at(read_column(numbers_of, smooth.column, given[smooth.column], len(raw)))
        return logits

    def explain(self) -> list[Explanation]:
        """Per segment: its kind of curve, its clicks, and its correction (calibrated / raw predicted clicks)."""
        return explain_terms(self._terms)

    def to_frame(self) -> "pd.DataFrame":
        """`explain` as a pandas table."""
        import pandas as pd

        return pd.DataFrame(self.explain(), columns=list(Explanation.__annotations__))

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from clickcal.calibration.map_charts import map_fragment

        return map_fragment(self)

    def to_dict(self) -> dict[str, Any]:
        """The map as JSON values, in the oldest format that can hold it."""
        return {
            "format": format_of(self._terms),
            "version": self._version,
            "fitted_on": self.fitted_on,
            "pivot": self.pivot,
            "terms": [write_term(term) for term in self._terms],
        }

    @classmethod
    def from_dict(cls, document: Any) -> "Calibrator":
        """The map that `to_dict` described. Anything else is refused."""
        return cls(**read_map(document))

    def save(self, path: Location) -> None:
        """Write the map as JSON, to a path or a URL."""
        write_bytes(path, json.dumps(self.to_dict(), separators=(",", ":")).encode() + b"\n")

    @classmethod
    def load(cls, path: Location) -> "Calibrator":
        """Read a map that `save` or `clickcal fit` wrote, from a path or a URL."""
        content = read_bytes(path, MAX_BYTES)
        try:
            return cls.from_dict(json.loads(content))
        except ClickcalError as error:
            raise type(error)(f"{shown(path)}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise ClickcalError(f"{shown(path)} is not a map, because it is not JSON: {error}.") from None

    def __repr__(self) -> str:
        return f"Calibrator(version={self._version}, columns={self.columns}, identity={self.is_identity})"


NO_MAP = Calibrator(version=0)
"""What a model is served with until its first map."""


def _checked_scores(scores: ArrayLike) -> Floats:
    """The scores as a flat array, held just inside 0 and 1."""
    try:
        array = np.asarray(scores, float)
    except (TypeError, ValueError, OverflowError):
        raise ClickcalError("Scores must be numbers between 0 and 1.") from None
    if array.ndim != 1:
        if array.shape[1:] not in ((), (1,)):
            hint = "; of `predict_proba`, pass [:, 1]" * (array.shape[1:] == (2,))
            raise ClickcalError(f"Scores must be a flat list, but have the shape {array.shape}{hint}.")
        array = array.ravel()
    # On a request's few scores, `argmin` takes a quarter of the time of `min`. Both stop at a NaN.
    if not len(array) or (array[array.argmin()] >= LEAST_SCORE and array[array.argmax()] <= 1 - LEAST_SCORE):
        return array
    if not (valid := (array >= 0) & (array <= 1)).all():
        row = int(valid.argmin())
        raise ClickcalError(f"Row {row + 1:,}: score is {array[row]}, but must be between 0 and 1.")
    return _inside(array)
