"""Tables in memory: pandas, Polars, anything that gives an Arrow stream, a dict of columns or a list of rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa

from clickcal.errors import ClickcalError
from clickcal.storage.logs.arrow_tables import column_of, part_of, used_columns
from clickcal.storage.logs.parts import Headings, SourcePart, check_names, reading
from clickcal.storage.sql import Connection

_ONE_KIND = ("string", "boolean", "integer", "floating", "bytes", "decimal")
"""What pandas may find in all values of an object column, for Arrow to convert them without a guess."""


def frame_part(connection: Connection, frame: Any, headings: Headings, name: str) -> SourcePart:
    names, table = _table(frame, headings, name)
    if not names:
        return SourcePart(name, "", {}, "frame")
    view = f"frame_{uuid4().hex}"
    with reading(name):
        connection.register(view, used_columns(table, headings))
    return part_of(connection, name, view, names, "frame")


def rereadable_frame(frame: Any) -> Any:
    """A stream of batches can be read only once, so it becomes a table."""
    return pa.table(frame) if hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "__len__") else frame


def _table(frame: Any, headings: Headings, name: str) -> tuple[list[str], pa.Table]:
    """All names, and a table of at least the used columns. The others are never converted."""
    library = type(frame).__module__.partition(".")[0]
    if library == "polars" and hasattr(frame, "collect_schema"):
        names = frame.collect_schema().names()
        check_names(name, names, headings)
        unused = [own for own in names if not headings.uses(own)]
        return names, pa.table(frame.lazy().drop(unused).collect())
    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        keys = dict.fromkeys(key for row in frame for key in row)
        frame = {key: [row.get(key) for row in frame] if headings.uses(key) else () for key in keys}
    elif isinstance(frame, np.ndarray) and frame.dtype.names:
        frame = {key: frame[key] for key in frame.dtype.names}
    if isinstance(frame, Mapping) or (hasattr(frame, "items") and hasattr(frame, "iloc") and frame.ndim == 2):
        names = [str(key) for key in frame]
        check_names(name, names, headings)
        columns = {str(key): _column(frame[key], f"{name}: {key}") for key in frame if headings.uses(key)}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{key} has {len(column):,}" for key, column in columns.items())
            raise ClickcalError(f"{name}'s columns differ in length: {lengths}.")
        return names, pa.table(columns)
    try:
        table = frame.to_table() if library == "pyarrow" and hasattr(frame, "to_table") else pa.table(frame)
    except (TypeError, ValueError, AttributeError):
        raise ClickcalError(
            f"A log must be a path, or a pandas, Polars or Arrow table, but is a {type(frame).__name__}."
        ) from None
    check_names(name, table.column_names, headings)
    return table.column_names, table


def _column(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "iloc") and values.ndim == 1:
        return _series(values)
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "columns"):
        return pa.chunked_array(values)
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return column_of(list(values))
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = "; take the chance of a click with [:, 1]" if array.shape[1:] == (2,) else ""
        raise ClickcalError(f"{name} has the shape {array.shape}, but must be one value for each row{hint}.")
    if array.dtype.kind not in "biufM":
        return column_of(array.tolist())
    mask = np.ma.getmaskarray(values).reshape(-1) if np.ma.isMaskedArray(values) else None
    return pa.array(array.astype(array.dtype.newbyteorder("="), copy=False), mask=mask)


def _series(series: Any) -> pa.Array | pa.ChunkedArray:
    """A pandas column. An object column is typed from all its values, and never from a sample."""
    import pandas as pd

    kind = series.dtype
    if isinstance(kind, pd.SparseDtype):
        return _series(series.sparse.to_dense())
    if isinstance(kind, pd.CategoricalDtype):
        values, codes = _series(kind.categories.to_series()), series.cat.codes.to_numpy()
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        places = pa.array(codes, mask=codes < 0)
        is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        return pa.DictionaryArray.from_arrays(places, values) if is_text and len(values) else values.take(places)
    if isinstance(kind, pd.PeriodDtype | pd.IntervalDtype):
        return _series(series.astype(object).map(str, na_action="ignore"))
    if kind != np.dtype(object) or pd.api.types.infer_dtype(series) in _ONE_KIND:
        with suppress(OverflowError, TypeError, pa.ArrowException):
            return pa.array(series)
    return column_of(series.tolist())
