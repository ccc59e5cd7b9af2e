"""Steps from one relation to another: picking rows and changing scores."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

from clickcal.storage.logs.columns import spelled_column
from clickcal.storage.logs.log import Step, keep
from clickcal.storage.sql import UNSPELLED, Connection, column_names, gather, literal, quote

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from clickcal.calibration.maps import Calibrator

BATCH_ROWS = 250_000
Compute = Callable[[Mapping[str, "pa.Array"]], "np.ndarray"]


def query(sql: str, table: "pa.Table | None" = None) -> Step:
    """The rows of a query over the table `_log`, and over `_given` where a `table` is given."""
    return partial(_query, sql, table)


def _query(sql: str, table: "pa.Table | None", connection: Connection, relation: str) -> str:
    if table is not None:
        connection.register(name := f"given_{uuid4().hex}", table)
        sql = f"FROM (WITH _given AS (FROM {name}) {sql})"
    return gather(relation, sql)


def of_model(model: str) -> Step:
    return query(f"FROM _log WHERE model = {literal(model)}")


def undoing(negative_rate: float) -> Step:
    """The scores of a model that was trained on this share of the non-clicks, as true chances."""
    return query(f"SELECT * REPLACE (score / (score + (1 - score) / {negative_rate:.17e}) AS score) FROM _log")


def calibrating(calibrator: "Calibrator", only: Collection[str] | None = None) -> Step:
    """The rows in their order, with calibrated scores in `score`."""
    return computing("score", partial(_calibrated, calibrator), only)


def _calibrated(calibrator: "Calibrator", columns: Mapping[str, "pa.Array"]) -> "np.ndarray":
    segments = {name: columns[name] for name in calibrator.columns}
    return calibrator.apply(columns["score"].to_numpy(zero_copy_only=False), segments)


def computing(name: str, compute: Compute, only: Collection[str] | None = None) -> Step:
    """The rows in their order, with a column of numbers computed in Python, a batch at a time.

    `compute` may get a text column unspelled. Given `only`, no other columns are kept beside the new one.
    """
    return partial(_computed, name, compute, only)


def _computed(name: str, compute: Compute, only: Collection[str] | None, connection: Connection, relation: str) -> str:
    import pyarrow as pa

    rows = without_spelled(connection, relation)
    others = (own for own in column_names(connection, rows) if own != name)
    kept = [own for own in others if only is None or own.removeprefix(UNSPELLED) in only]
    layout = ", ".join([*map(quote, kept), f"0::DOUBLE AS {name}"])
    table = keep(connection, f"(SELECT {layout} FROM {rows} LIMIT 0)")
    with connection.cursor() as writer:  # The connection is busy giving the batches.
        for batch in connection.sql(f"FROM {rows}").to_arrow_reader(BATCH_ROWS):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            values = compute({own.removeprefix(UNSPELLED): column for own, column in columns.items()})
            writer.register("batch", pa.table({own: columns[own] for own in kept} | {name: values}))
            writer.execute(f"INSERT INTO {table} BY NAME FROM batch")
    return with_spelled(connection, table)


def without_spelled(connection: Connection, relation: str) -> str:
    """The relation without the columns that `with_spelled` restores, which need not be computed and stored."""
    spelled = [quote(name) for name in _unspelled_kinds(connection, relation)]
    return f"(SELECT * EXCLUDE ({', '.join(spelled)}) FROM {relation})" if spelled else relation


def with_spelled(connection: Connection, relation: str) -> str:
    kinds = _unspelled_kinds(connection, relation)
    spelled = "".join(f", {spelled_column(name, kind)} AS {quote(name)}" for name, kind in kinds.items())
    return f"(SELECT *{spelled} FROM {relation})"


def _unspelled_kinds(connection: Connection, relation: str) -> dict[str, str]:
    rows = connection.sql(f"FROM {relation}")
    columns = zip(rows.columns, map(str, rows.types), strict=True)
    return {name.removeprefix(UNSPELLED): kind for name, kind in columns if name.startswith(UNSPELLED)}
