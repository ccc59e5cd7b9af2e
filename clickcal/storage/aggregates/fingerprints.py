"""Knowing rows again: a map carries a few hashes of the clicks it was fitted on, so that the gate can refuse them.

A click is known by its score and segments, because many logs have no ids, and ids may start again in each file.
Two unrelated logs can hold equal clicks too, above all where the model gives few distinct scores. So only hashes
that occurred once are kept, and finding them again counts only beyond what chance explains: by Good and Turing, in
as many new rows they would turn up about twice as often as there were hashes that occurred twice. Where single
clicks are too alike to tell, runs of consecutive clicks still are not. In tables of counts every row occurs once, and
the next day's are much alike, so only the very same table is known again.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from scipy.special import pdtrc

from clickcal.errors import ClickcalError
from clickcal.storage.logs.reader import keep
from clickcal.storage.sql import FREQUENCY, Connection, Relation, add_up, column_names, gather, segment_sql

_KEPT = 512
_KINDS = ("single", "runs")
_RUN = 8
_FALSE_REFUSALS = 1e-5


def _hashes(connection: Connection, relation: Relation, columns: Sequence[str]) -> str:
    """A table with 48 bits for each click and for the run that it ends.

    MD5 stays the same across DuckDB's versions, and float32 across file formats. CSV has `True` and `4.0` for
    Parquet's `true` and `4`.
    """
    values = [rf"lower(regexp_replace({segment_sql(name)}, '\.0$', ''))" for name in sorted(columns)]
    values += [FREQUENCY] * (FREQUENCY in column_names(connection, relation))
    click = f"concat_ws(chr(31), {', '.join(['score::FLOAT::VARCHAR', *values])})"
    single = f"SELECT (md5_number_lower({click}) >> 16)::BIGINT AS single FROM _log WHERE clicked = 1 AND weight > 0"
    run = " + ".join(f"{2 * back + 1} * lag(single, {back}) OVER ()" for back in range(_RUN))
    return keep(connection, gather(relation, f"SELECT single, ({run}) % {2**48} AS runs FROM ({single})"))


def _count(connection: Connection, relation: Relation) -> tuple[int, int]:
    ((rows, clicks),) = connection.execute(add_up(relation, {"all_rows": "1", "clicks": "clicked::INTEGER"})).fetchall()
    return int(rows), int(clicks)


def _smallest(connection: Connection, hashes: str, kind: str, among: Sequence[int] = ()) -> dict[int, int]:
    """How often each of the smallest hashes occurs."""
    where = f"{kind} IN (SELECT unnest({list(among)}))" if among else f"{kind} IS NOT NULL"
    return dict(
        connection.execute(
            f"SELECT {kind}, count(*) FROM {hashes} WHERE {where} GROUP BY 1 ORDER BY 1 LIMIT {_KEPT}"
        ).fetchall()
    )


def fingerprint(connection: Connection, relation: Relation, columns: Sequence[str]) -> dict[str, Any]:
    """The smallest hashes of the relation's clicks, as JSON values."""
    (rows, clicks), hashes = _count(connection, relation), _hashes(connection, relation, columns)
    found: dict[str, Any] = {"columns": list(columns), "rows": rows, "clicked_rows": clicks}
    for kind in _KINDS:
        counts = _smallest(connection, hashes, kind)
        once = [hash for hash, count in counts.items() if count == 1]
        if kind == "single":
            found["checksum"] = _checksum(counts)
            if FREQUENCY in column_names(connection, relation):
                break
        elif len(once) <= sum(counts.values()) / 2:
            continue  # In a sorted log these are the borders of its blocks, which any log sorted alike has too.
        twice = sum(count == 2 for count in counts.values())
        found[kind] = {"once": "".join(f"{hash:012x}" for hash in once), "twice": twice}
    return found


def _checksum(counts: Mapping[int, int]) -> str:
    return f"{sum(hash * count for hash, count in counts.items()):x}"


def holds_seen_rows(connection: Connection, relation: Relation, seen: Any) -> bool:
    """Whether the relation shares rows with the one that gave the fingerprint `seen`."""
    try:
        columns, size = [str(name) for name in seen["columns"]], (int(seen["rows"]), int(seen["clicked_rows"]))
        sketches = {kind: _read_sketch(seen[kind]) for kind in _KINDS if kind in seen}
    except (KeyError, TypeError, ValueError):
        raise ClickcalError("The map's record of the rows that it was fitted on is damaged; fit it again.") from None
    rows, clicks = _count(connection, relation)
    if not clicks or not size[1]:
        return False
    hashes = _hashes(connection, relation, columns)
    if (rows, clicks) == size and _checksum(_smallest(connection, hashes, "single")) == seen.get("checksum"):
        return True
    for kind, (once, twice) in sketches.items():
        if once:
            again = len(_smallest(connection, hashes, kind, once))
            by_chance = (2 * twice + 4 * twice**0.5 + 1) * clicks / size[1]
            if again > 1 and pdtrc(again - 1, by_chance) < _FALSE_REFUSALS:
                return True
    return False


def _read_sketch(sketch: Mapping[str, Any]) -> tuple[list[int], int]:
    digits = sketch["once"]
    return [int(digits[start : start + 12], 16) for start in range(0, len(digits), 12)], abs(int(sketch["twice"]))
