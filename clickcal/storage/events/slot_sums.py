"""Sum stored rows per segment and five-minute slot.

DuckDB computes each row's terms and NumPy adds them up: as one SQL statement this takes longer to plan than an hour of
ordinary traffic takes to sum.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from clickcal.calibration.sample import Coded, coded
from clickcal.calibration.segments import BAND, BAND_NAMES, OVERALL, Dimension, Floats, Ints
from clickcal.calibration.summary import band_of_bin
from clickcal.storage.sql import CLICK_SUMS, IMPRESSION_SUMS, Connection, bin_sql, segment_sql
from clickcal.times import SLOT

BINS = "_bin"
"""The overall fine bins are kept as the values of this dimension."""
_BY_IMPRESSION = IMPRESSION_SUMS | {"unlabelled": "weight * score * _unlabelled::INTEGER"}
SUMS = (*_BY_IMPRESSION, *CLICK_SUMS)
SCHEMA = pa.schema(
    {"slot": pa.int32(), "calibrated": pa.bool_(), "dimension": pa.string(), "value": pa.string()}
    | dict.fromkeys(SUMS, pa.float64())
)
_BIN_NAMES = tuple(map(str, range(len(band_of_bin))))
_CHUNK = 500_000


def slot_sql(time: str = "ts") -> str:
    return f"(epoch_us({time}) // {SLOT * 10**6})"


def slot_sums(cursor: Connection, dimensions: Sequence[str], where: str, unlabelled: str) -> pa.Table:
    """The sums of the impressions and matches that meet a condition. A key can occur more than once.

    `unlabelled` is the condition for the rows that await their clicks.
    """
    parts = [
        part
        for table, terms in (("impressions", _BY_IMPRESSION), ("matches", CLICK_SUMS))
        for rows in cursor.sql(_terms_sql(table, terms, dimensions, where, unlabelled)).to_arrow_reader(_CHUNK)
        for part in _summed(rows, list(terms), dimensions)
    ]
    return pa.Table.from_batches(parts, SCHEMA)


def _terms_sql(table: str, terms: Mapping[str, str], dimensions: Sequence[str], where: str, unlabelled: str) -> str:
    columns = [f"{slot_sql()} AS slot"]
    for at, score in enumerate(("score", "served")):
        columns.append(f"{bin_sql(score)} AS bin{at}")
        columns += [f"{term.replace('score', score)} AS {name}{at}" for name, term in terms.items()]
        columns += [
            f"{segment_sql(name, score)} AS value{at}_{k}" for k, name in enumerate(dimensions) if _varies(name, at)
        ]
    return f"SELECT {', '.join(columns)} FROM (SELECT *, {unlabelled} AS _unlabelled FROM {table} WHERE {where})"


def _varies(dimension: str, calibrated: int) -> bool:
    """Whether this side needs its own values: calibrated scores share the raw ones', unless a band is crossed in."""
    return not calibrated or BAND in dimension.split("+")


def _summed(rows: pa.RecordBatch, terms: Sequence[str], dimensions: Sequence[str]) -> Iterator[pa.RecordBatch]:
    columns: dict[str, Coded] = {}
    slots, names = rows["slot"].to_numpy(), [Dimension.parse(spec).name for spec in dimensions]
    for at in (0, 1):
        bins = rows[f"bin{at}"].to_numpy()
        columns |= {name: coded(rows[f"value{at}_{k}"]) for k, name in enumerate(names) if _varies(name, at)}
        columns[BINS], columns[BAND] = Coded(bins, _BIN_NAMES), Coded(band_of_bin[bins], BAND_NAMES)
        columns[OVERALL.dimension] = Coded(np.zeros_like(bins), (OVERALL.value,))
        values = {name: rows[f"{name}{at}"].to_numpy() for name in terms}
        yield _per_cell(slots, columns, values, bool(at))


def _per_cell(
    slots: Ints, columns: Mapping[str, Coded], values: Mapping[str, Floats], calibrated: bool
) -> pa.RecordBatch:
    sizes = [len(column.values) for column in columns.values()]
    segment = np.column_stack([column.codes for column in columns.values()]) + np.cumsum([0, *sizes[:-1]])
    keys, cell = _distinct((slots[:, None] * sum(sizes) + segment).ravel())
    spread = sparse.csc_array((np.ones(len(cell)), cell, np.arange(0, len(cell) + 1, len(columns))))
    sums = dict(zip(values, (spread @ np.column_stack(list(values.values()))).T, strict=True))
    slot, segment = np.divmod(keys, sum(sizes))
    names = pa.array([value for column in columns.values() for value in column.values], pa.string())
    key_columns = [
        slot.astype(np.int32),
        np.full(len(slot), calibrated),
        pa.array(list(columns)).take(np.repeat(np.arange(len(sizes)), sizes)[segment]),
        names.take(segment),
    ]
    return pa.record_batch(key_columns + [sums.get(name, np.zeros(len(slot))) for name in SUMS], SCHEMA)


def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The values that occur, and each key's place among them. A table is quicker than hashing, where it is small."""
    least = keys.min()
    if keys.max() - least > len(keys):
        encoded = pa.array(keys).dictionary_encode()
        return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
    occurs = np.bincount(keys := keys - least) > 0
    return np.flatnonzero(occurs) + least, (np.cumsum(occurs) - 1)[keys]
