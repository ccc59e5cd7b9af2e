"""Numeric columns: which columns count as numeric, and their cut into readable ranges."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clickcal.calibration.spelling import MISSING
from clickcal.errors import ClickcalError

RANGES = 10
"""A column is cut into about this many ranges of equal weight."""
FEW_VALUES = 20
"""A column with no more distinct numbers than this, such as a position or a version, is judged by value alone."""
LISTED_FRACTIONS = 100
"""A column of fractions with no more distinct values than this is judged by value too: they may be versions."""
STRAY_TEXTS = 3
"""A numeric column may hold this many distinct texts, such as `NA` or `unknown`. Their range is `(missing)`."""

NUMBER = r"[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
"""A quantity, as text. A leading zero or 16 digits mark a code or an id."""
ANY_NUMBER = r"[-+]?([0-9]{1,200}[.]?[0-9]{0,200}|[.][0-9]{1,200})([eE][-+]?[12]?[0-9]{1,2})?"
"""What is read as a number once a column is known to be numeric. SQL engines read this pattern alike."""

_is_number, _is_any_number = re.compile(NUMBER).fullmatch, re.compile(ANY_NUMBER).fullmatch
_CHECKED = 10_000
_DIGITS_AND_SIGNS = str.maketrans("", "", "0123456789.+-eE")
_RANGE_NAME = re.compile(rf"(?:under |<)(?P<under>{NUMBER})|(?P<low>{NUMBER})(?:(?: to |-)(?P<high>{NUMBER})| or more)")


def number_of(text: str) -> float:
    """The quantity that a segment value spells, or NaN."""
    return float(text) if _is_any_number(text) else math.nan


def numbers_of_texts(texts: Sequence[str]) -> NDArray[np.float64]:
    """`number_of` for each text. Where all hold only a number's characters, NumPy reads them several times as fast."""
    if len(texts) > FEW_VALUES and not "".join(texts).replace(MISSING, "").translate(_DIGITS_AND_SIGNS):
        with contextlib.suppress(ValueError):
            return np.array([text if text != MISSING else "nan" for text in texts], float)
    return np.fromiter(map(number_of, texts), float, len(texts))


def number_text(number: float) -> str:
    """An edge as it is written in names: with no trailing zeros, and with an exponent only if it is extreme."""
    if number and not 1e-15 <= abs(number) < 1e15:
        return np.format_float_scientific(number, trim="-").replace("+", "")
    return np.format_float_positional(number + 0.0, trim="-")


def range_name(low: float, high: float) -> str:
    """`under 2`, `2 to 5` or `5 or more`. A range holds its lower edge and not its upper one."""
    if low == -math.inf:
        return f"under {number_text(high)}"
    return f"{number_text(low)} or more" if high == math.inf else f"{number_text(low)} to {number_text(high)}"


def range_limits(name: str) -> tuple[float, float] | None:
    """The edges in a range's name, which may also be written `<2` or `2-5`. `None` for any other text."""
    if not (found := _RANGE_NAME.fullmatch(name)):
        return None
    low, high = float(found["low"] or "-inf"), float(found["under"] or found["high"] or "inf")
    return (low, high) if low < high else None


@dataclass(frozen=True)
class Ranges:
    """A cut of the number line at increasing edges."""

    edges: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.edges or not np.isfinite(self.edges).all() or (np.diff(self.edges) <= 0).any():
            raise ClickcalError("The edges of ranges must be increasing numbers.")

    @property
    def names(self) -> tuple[str, ...]:
        """Each range's name in increasing order, and last `(missing)`."""
        limits = itertools.pairwise((-math.inf, *self.edges, math.inf))
        return (*itertools.starmap(range_name, limits), MISSING)

    def index(self, numbers: ArrayLike) -> NDArray[np.intp]:
        """Each number's place in `names`."""
        array = np.asarray(numbers, float)
        return np.where(np.isfinite(array), np.searchsorted(self.edges, array, side="right"), len(self.edges) + 1)

    def including(self, edges: Iterable[float]) -> "Ranges":
        """These ranges, also cut at further edges, such as those that a waiver names."""
        return Ranges(tuple(sorted({*self.edges, *filter(math.isfinite, edges)})))


class NumericColumn(NamedTuple):
    """How a numeric column is judged."""

    ranges: Ranges
    by_value: bool
    """Whether its single values are segments too: whole numbers may be ids or codes."""


def numeric_column(values: Sequence[str], weights: ArrayLike | None = None) -> NumericColumn | None:
    """The one rule for which columns are numeric; `None` for the others.

    `values` are a column's distinct values as `segment_text` spells them, and `weights` their numbers of rows. Those
    of some ten thousand random rows will do.
    """
    return classify_numbers(numbers_of_texts(values), weights) if holds_numbers(values) else None


def holds_numbers(values: Sequence[str]) -> bool:
    """Whether these distinct values are many, and all but a few of them quantities."""
    if len(values) <= FEW_VALUES:
        return False
    checked = values[:: math.ceil(len(values) / _CHECKED)]
    strays = (value for value in checked if value != MISSING and not _is_number(value))
    return len(list(itertools.islice(strays, STRAY_TEXTS + 1))) <= STRAY_TEXTS


def classify_numbers(numbers: ArrayLike, weights: ArrayLike | None = None) -> NumericColumn | None:
    """`numeric_column`, for values that are numbers already. They may repeat, and NaN is missing."""
    distinct, totals = _distinct(numbers, weights)
    if len(distinct) <= FEW_VALUES:
        return None
    by_value = len(distinct) <= LISTED_FRACTIONS or bool((distinct == np.round(distinct)).all())
    return NumericColumn(Ranges(readable_edges(distinct, totals)), by_value)


def readable_edges(numbers: ArrayLike, weights: ArrayLike | None = None, count: int = RANGES) -> tuple[float, ...]:
    """Round numbers that cut these into up to `count` ranges of about equal weight, none of them empty.

    Each edge is the roundest number within a third of a range's weight from its quantile.
    """
    distinct, totals = _distinct(numbers, weights)
    if len(distinct) < 2:
        return ()
    shares = np.cumsum(totals) / totals.sum()
    quantiles = (np.arange(1, count)[:, None] + np.array([-1 / 3, 0, 1 / 3])) / count
    edges: dict[int, float] = {}
    for low, middle, high in np.minimum(np.searchsorted(shares, quantiles), len(distinct) - 2):
        edge = roundest(distinct[low], distinct[high + 1], distinct[middle + 1])
        edges.setdefault(int(np.searchsorted(distinct, edge)), edge)
    return tuple(sorted(edges.values()))


def roundest(low: float, high: float, near: float) -> float:
    """The roundest number above `low` and up to `high`; of several, the nearest to `near`."""
    top = min(math.floor(math.log10(max(abs(low), abs(high)))) + 1, 300)
    for power, step in itertools.product(range(top, max(top - 17, -300), -1), (10, 5, 1)):
        nearest = round(near / 10.0**power / step)
        candidates = (float(f"{(nearest + shift) * step}e{power}") for shift in (0, -1, 1))
        if inside := [number for number in candidates if low < number <= high]:
            return inside[0]
    return float(high)


def _distinct(numbers: ArrayLike, weights: ArrayLike | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The distinct finite numbers in order, and the weight of each."""
    array = np.asarray(numbers, float)
    weight = np.ones(len(array)) if weights is None else np.asarray(weights, float)
    known = np.isfinite(array) & (weight > 0)
    distinct, codes = np.unique(array[known], return_inverse=True)
    return distinct, np.asarray(np.bincount(codes, weight[known]), float)
