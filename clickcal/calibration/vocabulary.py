"""From a caller's columns to what a map looks up: codes for the values that it lists, and numbers."""

import re
import struct
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from clickcal.calibration.ranges import Ranges, number_of
from clickcal.calibration.sample import Coded, Values
from clickcal.calibration.segments import MISSING, Floats, Ints, Part
from clickcal.calibration.spelling import MISSING_TEXTS, segment_text
from clickcal.errors import ClickcalError

_Read = TypeVar("_Read")
_INTP = np.dtype(np.intp)
_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]+))?")


class Vocabulary:
    """Codes, from 1, for the values of a column that a map lists. Every other value has code 0.

    With `ranges`, the listed values are names of ranges, and a row's number finds its range.
    """

    def __init__(self, values: Iterable[str], ranges: Ranges | None = None) -> None:
        self.codes = {value: code for code, value in enumerate(dict.fromkeys(values), 1)}
        self.size, self.ranges = len(self.codes) + 1, ranges
        self.range_codes = np.array([self.codes.get(name, 0) for name in ranges.names] if ranges else [], np.intp)
        # Maps from before values were put in one Unicode form may list another.
        respelled = {segment_text(value): code for value, code in self.codes.items() if not value.isascii()}
        self._known = respelled | self.codes if respelled else self.codes
        self._scale = _common_scale(self.codes)
        self._has_points = "." in "".join(self.codes)
        self._last: tuple[Sequence[Any], Ints] = ((), np.zeros(0, np.intp))

    def code(self, value: Any) -> int:
        """The code of the value as it is spelled or, if that is not listed, of another spelling of it."""
        if type(value) is str and not self._has_points and value.isdecimal():  # an id, which has no other spelling
            return self._known.get(value, 0)
        text = segment_text(value)
        if text in self._known:
            return self._known[text]
        return next(filter(None, map(self._known.get, self._other_spellings(text))), 0)

    def spellings(self) -> dict[str, int]:
        """Every trimmed text that has a code, for a map that is compiled to plain lookups."""
        others = (
            other
            for text in (*self._known, MISSING)
            for other in (text, unicodedata.normalize("NFD", text), *self._other_spellings(text))
        )
        return {text: code for text in dict.fromkeys(others) if (code := self.code(text))}

    def _other_spellings(self, text: str) -> Sequence[str]:
        """What the same flag or number becomes on its way through CSV, pandas, float32 or a decimal column."""
        if text == MISSING:
            return MISSING_TEXTS
        if (flag := text.lower()) in ("true", "false"):
            return flag, flag.title(), flag.upper()
        if not (found := _DECIMAL.fullmatch(text)):
            return ()
        whole, fraction = found[1], (found[2] or "").rstrip("0")
        others = [whole, f"{whole}.0"] if found[2] in (None, "0") else []
        if self._scale:
            others += [f"{whole}.{fraction:0<{self._scale}}", f"{whole}.{fraction}".removesuffix(".")]
        if fraction and len(whole) < 8:
            narrow = np.float32(text)
            if text in (str(narrow), str(float(narrow))):
                others += [str(narrow), str(float(narrow))]
        return others

    def encode(self, column: Any) -> Ints | int:
        """The codes of a list, an array or a dataframe's column, or the one code of a single value."""
        if self.ranges:
            return self.range_codes[self.ranges.index(numbers_of(column))]
        plain = _plain(column)
        if isinstance(plain, Coded):
            last, distinct = self._last
            if plain.values is not last and len(plain.codes) < len(plain.values) / 4:  # a few rows of a large log
                occurring, places = np.unique(plain.codes, return_inverse=True)
                return np.asarray(self.encode([plain.values[code] for code in occurring.tolist()]))[places]
            if plain.values is not last:
                distinct = np.asarray(self.encode(list(plain.values)), np.intp)
                if plain is column:  # The slices of one log share their values.
                    self._last = plain.values, distinct
            return distinct[plain.codes]
        if isinstance(plain, list):
            codes = [self._known.get(value) or self.code(value) for value in plain]
            return np.frombuffer(_packer(len(codes))(*codes), _INTP)
        return self.code(plain)


class Encoder:
    """The codes of all of a map's parts at once."""

    def __init__(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        self._parts = [(spec, Part.parse(spec).column, each, each._known) for spec, each in vocabularies.items()]
        self.columns = {column for _, column, _, _ in self._parts}

    def codes(self, given: Mapping[str, Any], count: int) -> dict[str, Ints | int]:
        """By each part's spec, `count` codes or one for all. That of an absent column is 0."""
        codes: dict[str, Ints | int] = {}
        pack = _packer(count)
        for spec, column, vocabulary, known in self._parts:
            values = given.get(column)
            if type(values) is list and not vocabulary.ranges:
                try:  # A request's candidates, in three calls in C. Anything unusual takes the longer way.
                    codes[spec] = np.frombuffer(pack(*itemgetter(*values)(known)), _INTP)
                    continue
                except (KeyError, TypeError, struct.error):
                    pass
            codes[spec] = read_column(vocabulary.encode, column, values, count) if column in given else 0
        return codes


def read_column(read: Callable[[Any], _Read], name: str, column: Any, count: int) -> _Read:
    """What `read` makes of a caller's column, which must hold `count` values or a single one."""
    try:
        values = read(column)
    except (TypeError, OverflowError):
        raise ClickcalError(f"The values of {name} must be texts or numbers, in a flat list.") from None
    if isinstance(values, np.ndarray) and values.ndim and len(values) != count:
        raise ClickcalError(
            f"There are {count:,} scores but {len(values):,} values of {name}; give one each, or one text."
        )
    return values


@lru_cache(maxsize=1024)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}n").pack


def _common_scale(values: Iterable[str]) -> int:
    """The number of decimals, if all values have the same and some end in 0: a decimal column that kept its zeros."""
    scale, padded = 0, False
    for value in filter(MISSING.__ne__, values):
        found = _DECIMAL.fullmatch(value)
        if not found or not found[2] or scale not in (0, len(found[2])):
            return 0
        scale, padded = len(found[2]), padded or value.endswith("0")
    return scale * padded


def numbers_of(column: Any) -> Floats:
    """A column's quantities, NaN where there is none. A single value gives an array of no dimensions."""
    if isinstance(column, list) and set(map(type, column)) <= {float, int, type(None)}:
        return np.array(column, float)
    if hasattr(column, "to_numpy") and getattr(array := np.asarray(column), "dtype", None) in (np.float64, np.int64):
        column = array
    if isinstance(column, np.ndarray) and column.dtype in (np.float64, np.int64):
        return _flat(column).astype(float, copy=False)
    plain = _plain(column)
    if isinstance(plain, Coded):
        return (plain.distinct_numbers() if plain is column else numbers_of(list(plain.values)))[plain.codes]
    if isinstance(plain, list):
        return np.array([number_of(segment_text(value)) for value in plain], float)
    return np.array(number_of(segment_text(plain)))


def named_columns(segments: Any) -> tuple[Any, list[Any]]:
    """Something to index by a column's name, and those names."""
    if segments is None:
        return {}, []
    if hasattr(segments, "keys"):  # a mapping, or pandas
        return segments, list(segments.keys())
    if hasattr(segments, "column_names"):  # Arrow
        return segments, segments.column_names
    if hasattr(segments, "get_column"):  # Polars
        return segments, segments.columns
    if hasattr(segments, "__arrow_c_stream__"):
        import pyarrow as pa

        return named_columns(pa.table(segments))
    raise ClickcalError("Segments must map column names to values, such as {'device': 'mobile'}.")


def coded_column(column: Any) -> Coded:
    """A column's values in their one spelling, in sorted order."""
    plain = _plain(column)
    codes, values = plain if isinstance(plain, Coded) else (np.arange(len(plain)), plain)
    texts = list(map(segment_text, values))
    places = {text: place for place, text in enumerate(sorted({*texts}))}
    return Coded(np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))[codes], Values(places))


def _plain(column: Any) -> Any:
    """One value, a list of values or, where the column's own library finds the distinct ones faster, a `Coded`."""
    if isinstance(column, Coded | list | str | bytes) or not isinstance(column, Iterable):
        return column.as_py() if hasattr(column, "as_py") else column
    if isinstance(column, Mapping | set):
        raise TypeError("a column has an order")
    if hasattr(column, "to_arrow"):  # Polars
        column = column.to_arrow()
    if hasattr(column, "dictionary_encode"):
        return _from_arrow(column)
    if hasattr(column, "factorize"):  # pandas, whose code for a missing value is -1
        codes, distinct = (column.astype("float32") if column.dtype == np.float16 else column).factorize()
        if column.dtype == object and any(value in (0, 1) for value in distinct):
            return list(column)  # pandas takes True and 1 for one value
        return Coded(codes, (*_scalars(np.asarray(distinct)), MISSING))
    if isinstance(column, np.ndarray):
        column = _flat(column)
        if column.ndim and column.dtype.kind in "biufM":
            distinct, codes = np.unique(column, return_inverse=True)
            return Coded(codes, tuple(_scalars(distinct)))
        return column.tolist()
    return list(column)


def _from_arrow(column: Any) -> Coded:
    if str(column.type) == "halffloat":
        column = column.cast("float32")
    if column.type.num_fields:
        raise TypeError("a segment value is one text or number")
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    coded = column.dictionary_encode()
    distinct = coded.dictionary
    values = distinct.to_numpy(zero_copy_only=False) if str(distinct.type) == "float" else distinct.to_pylist()
    return Coded(coded.indices.cast("int64").fill_null(len(distinct)).to_numpy(), (*values, MISSING))


def _scalars(array: Any) -> list[Any]:
    """Python's own values, but for narrow floats and times, which they would spell otherwise."""
    return list(array) if array.dtype.kind == "M" or array.dtype in (np.float32, np.float16) else array.tolist()


def _flat(array: Any) -> Any:
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise TypeError("a column has one value in each row")
    return array[:, 0] if array.ndim > 1 else array
