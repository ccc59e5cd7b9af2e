"""A log's rows in order of time, or else in their own order: for judging a map only on rows that came after its own."""

from dataclasses import replace
from typing import TypeVar
from uuid import uuid4

from clickcal.calibration.read_stats import DEFAULT_OUTCOME
from clickcal.calibration.segments import Floats
from clickcal.errors import ClickcalError
from clickcal.storage.aggregates.click_join import join_key_sql
from clickcal.storage.logs import steps
from clickcal.storage.logs.cluster import AnyLog, ClusterLog
from clickcal.storage.logs.log import Log, keep
from clickcal.storage.sql import FREQUENCY, add_up, column_names, literal, quote
from clickcal.times import iso

_Log = TypeVar("_Log", bound=AnyLog)
_FIRST_MOMENT = 1_000_080_000
"""A midnight, from which the times of rows that have none are counted."""


def count_rows(log: AnyLog, where: str = "true") -> int:
    return int(log.connection.execute(add_up(log.relation, {"size": "1"}, where=where)).fetchall()[0][0])


def has_rows_through(log: AnyLog, moment: float) -> bool:
    return "ts" in log.columns and count_rows(log, f"epoch(ts) <= {moment:.17e}") > 0


def is_timed(log: AnyLog) -> bool:
    """Whether the rows have times that put them in order. A log in which only some have one is refused."""
    if "ts" not in log.columns:
        return False
    seconds = add_up(log.relation, {"size": "1"}, {"moment": "floor(epoch(ts))"})
    ((moments, untimed),) = log.connection.execute(
        f"SELECT count(moment), count(*) - count(moment) FROM ({seconds})"
    ).fetchall()
    if moments and untimed:
        raise ClickcalError("--calibrate and --rolling order the rows by time, but some have no ts.")
    return moments > 1


def split(log: _Log, share: float) -> tuple[_Log, _Log, str]:
    """About this share of the rows, the later ones, and a description of the border between them."""
    counts = FREQUENCY in column_names(log.connection, log.relation)
    if is_timed(log):
        seconds = add_up(log.relation, {"size": "1"}, {"moment": "floor(epoch(ts))"}, counts=counts)
        ((border,),) = log.connection.execute(
            "SELECT moment FROM (SELECT moment, sum(size) OVER (ORDER BY moment) - size AS before,"
            f" sum(size) OVER () AS total FROM ({seconds}))"
            f" WHERE before > 0 ORDER BY abs(before - total * {share:e}), moment LIMIT 1"
        ).fetchall()
        cuts, name = [f"epoch(ts) {side} {border:.17e}" for side in ("<", ">=")], str(iso(border))
    elif counts or isinstance(log, ClusterLog):
        where = "For a table of counts" if counts else "On a cluster"
        raise ClickcalError(f"{where}, --calibrate needs a ts column to tell the earlier rows from the later.")
    else:
        first = int(count_rows(log) * share)
        cuts, name = [f"weight > 0 {cut} {first}" for cut in ("LIMIT", "OFFSET")], f"row {first + 1:,}"
    earlier, later = (log.then(steps.query(f"FROM _log WHERE {cut}")) for cut in cuts)
    return earlier, later, name  # type: ignore[return-value]


def stored(log: Log) -> Log:
    """The rows that count, in a table, so that every query sees them in one order."""
    return replace(log, relation=keep(log.connection, f"(FROM {log.relation} WHERE weight > 0)"))


def as_events(log: Log, columns: tuple[str, ...], *, span: float | None, labelled: bool) -> Log:
    """Stored rows as impressions to replay, with these segment columns.

    With `span`, they are spread evenly over that many seconds in their own order. Rows that are `labelled` need no
    ids of their own.
    """
    place, step = "(row_number() OVER () - 1)", (span or 0) / max(count_rows(log), 1)
    made = {"outcome": literal(log.stats.outcome)} | {"id": f"{place}::VARCHAR" if labelled else join_key_sql()}
    if span is not None:
        made["ts"] = f"make_timestamp((({_FIRST_MOMENT} + {place} * {step:e}) * 1e6)::BIGINT)"
    wanted = {"id", "ts", "score", "weight", "user", *columns, *["clicked"] * labelled}
    kept = [name for name in column_names(log.connection, log.relation) if name in wanted - made.keys()]
    values = [*(f"{value} AS {name}" for name, value in made.items()), *map(quote, kept)]
    return replace(log, relation=f"(SELECT {', '.join(values)} FROM {log.relation})", columns=(*made, *kept))


def of_outcome(clicks: Log, outcome: str) -> Log:
    """The events of one outcome. In a click log that does not name it, all are."""
    own = f"coalesce(outcome, {literal(DEFAULT_OUTCOME)}) = {literal(outcome)}"
    where = own if "outcome" in clicks.columns and count_rows(clicks, own) else "true"
    relation = (
        f"(SELECT {join_key_sql()} AS id, ts, {literal(outcome)} AS outcome FROM {clicks.relation} WHERE {where})"
    )
    return replace(clicks, relation=relation, columns=("id", "ts", "outcome"))


def with_scores(log: Log, scores: Floats) -> Log:
    """Stored rows with other scores, given in their order."""
    import pyarrow as pa

    log.connection.register(name := f"scores_{uuid4().hex}", pa.table({"_score": scores}))
    rows = f"(SELECT * EXCLUDE (_score) REPLACE (_score AS score) FROM {log.relation} POSITIONAL JOIN {name})"
    return replace(log, relation=keep(log.connection, rows))
