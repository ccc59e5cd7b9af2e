"""Which of a relation's columns are numeric, and where their ranges are cut."""

from collections.abc import Iterable

from clickcal.calibration.ranges import NumericColumn, Ranges, numeric_column, readable_edges
from clickcal.calibration.segments import Part
from clickcal.calibration.spelling import MISSING
from clickcal.storage.aggregates.grouping import Grouper
from clickcal.storage.sql import gather

SAMPLE_ROWS = 30_000
"""Edges come from about this many rows. They are picked by their values, so row order and format do not matter."""
_COUNTED_VALUES = 1000
"""A column with no more values than this in its first rows is counted whole."""


def numeric_columns(grouper: Grouper, columns: Iterable[str]) -> dict[str, NumericColumn]:
    """`numeric_column` for those of the columns that are numeric."""
    found = {}
    for column, first in grouper.first_values(columns).items():
        if not _could_be_numeric(first):
            continue
        part, where = Part(column), _sample_sql(grouper, column) if len(first) > _COUNTED_VALUES else "true"
        sizes = grouper.add_up({"size": "weight"}, {"key": grouper.key(part)}, where)
        query = f"SELECT {grouper.text(part, 'key')}, sum(size) FROM ({sizes}) GROUP BY 1"
        rows = grouper.connection.execute(query).fetchall()
        if numeric := numeric_column([value or MISSING for value, _ in rows], [size for _, size in rows]):
            found[column] = numeric
    return found


def _could_be_numeric(values: Iterable[str]) -> bool:
    """Whether a column with these values would be numeric if all its others were numbers."""
    return numeric_column([*values, *map(str, range(100))]) is not None


def _sample_sql(grouper: Grouper, column: str) -> str:
    sizes = gather(grouper.relation, "SELECT count(*) AS size FROM _log")
    ((rows,),) = grouper.connection.execute(f"SELECT sum(size) FROM {sizes}").fetchall()
    draw = f"hash(hash(score::FLOAT, try_cast({grouper.number(column)} AS FLOAT)))"
    return f"{draw} <= {2**64 // max(int(rows) // SAMPLE_ROWS, 1) - 1}"


def bid_ranges(grouper: Grouper) -> Ranges | None:
    """Ranges that share out the predicted clicks and the predicted money, so that the highest bids get their own."""
    bid = grouper.number("bid")
    query = grouper.add_up(
        {"clicks": "weight * score"}, {"amount": bid}, f"{bid} >= 0 AND {_sample_sql(grouper, 'bid')}"
    )
    bids, clicks = grouper.connection.execute(query).fetchnumpy().values()
    if not clicks @ bids > 0:
        return None
    edges = readable_edges(bids, clicks / clicks.sum() + clicks * bids / (clicks @ bids))
    return Ranges(edges) if edges else None
