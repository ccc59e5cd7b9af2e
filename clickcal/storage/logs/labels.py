"""Labels from a log of clicks, with an account of the clicks that did not count."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from clickcal.calibration.read_stats import JoinStats
from clickcal.errors import ClickcalError
from clickcal.storage.aggregates.click_join import first_clicks, join_key_sql, nearest_impressions, retries
from clickcal.storage.logs import steps
from clickcal.storage.logs.cluster import AnyLog
from clickcal.storage.logs.log import Log, keep
from clickcal.storage.logs.models import Outcomes
from clickcal.storage.logs.young_labels import awaited_share, exposure, learn_arrivals, lost_clicks
from clickcal.storage.sql import Connection, add_up, gather, literal, quote
from clickcal.times import iso

if TYPE_CHECKING:
    import pyarrow as pa

_FIRST_ROW = "coalesce(getvariable('first_row'), 0)"
"""A cluster's worker sets this variable, so that no two partitions' rows have one number."""
_KEY = join_key_sql()
_NOT_COMPARED = ("model", "id", "ts", "arrived", "score", "served", "baseline", "clicked")
"""Apart from these columns, a retry equals the row that it repeats."""
_MATCHED, _REPEATED, _TOO_LATE, _TOO_EARLY = range(4)
"""What can become of a click whose id is known, the best first."""


class _Scope(NamedTuple):
    """SQL for a row's model, for whether it is one of the chosen rows, and for whether its label is awaited."""

    model: str
    chosen: str
    awaited: str


def with_clicks(
    log: AnyLog,
    clicks: Log,
    outcomes: Outcomes,
    window: Callable[[str], float],
    model: str | None,
    columns: Sequence[str],
) -> AnyLog:
    """The log with `clicked`, and with `exposure` where clicks are still to come. `clicks` shares its connection.

    Only the rows of `model` are labelled, if one is given; the others tell which clicks are not unmatched. Delays are
    learned for the segments of `columns`.
    """
    connection = log.connection
    events = keep(connection, f"(SELECT {_KEY} AS id, ts, {outcomes.of_click} AS outcome FROM {clicks.relation})")
    model_sql = "model" if "model" in log.columns else "''"
    keys = {name: name for name in log.columns} | {raw.name: raw.key for raw in getattr(log, "raw", ())}
    same = [quote(key) for name, key in keys.items() if name not in _NOT_COMPARED]
    stored = log.then(partial(_stored, model_sql, same))
    numbered = stored.then(_numbered)
    rows = numbered.then(steps.with_spelled)
    sizes = add_up(rows.relation, {"all_rows": "1", "labels": "clicked"})
    ((count, clicked),) = connection.execute(sizes).fetchall()
    # Where no row is clicked yet, a 0 only holds the place of the label.
    awaited = "clicked IS NULL" if clicked else "true"
    scope = _Scope(model_sql, "true" if model is None else f"{model_sql} = {literal(model)}", awaited)

    shown = _candidates(numbered, events, outcomes, scope, columns)
    joins = {name: _join(connection, shown, events, name, window(name)) for name in outcomes.names}
    matches = " UNION ALL ".join(f"FROM {matched}" for _, matched in joins.values())
    stats = _count(connection, shown, events, outcomes, [nearest for nearest, _ in joins.values()], matches)
    if count and not stats.matched and not clicked:
        raise ClickcalError(_why_none(stats, outcomes))

    arrivals, shares, lost, too_short = {}, [], 0.0, False
    for name, (_, matched) in joins.items():
        own = f"{scope.chosen} AND {scope.awaited} AND {outcomes.of_impression} = {literal(name)}"
        learned = learn_arrivals(connection, f"(FROM {matched} WHERE _awaited)", columns, window(name))
        lost += lost_clicks(rows, shown, f"(FROM {events} WHERE outcome = {literal(name)})", learned)
        too_short |= bool(learned and learned.too_short)
        if learned and (share := awaited_share(rows, own, learned)):
            arrivals[name] = learned
            shares.append(share)
    stats = stats.replace(
        window=max(map(window, outcomes.names)),
        uncounted_share=stats.uncounted_share + lost,
        ends=iso(round(max(each.end for each in arrivals.values()))) if arrivals else None,
        awaited_share=max(shares, default=0),
        delays_known=not too_short and all(each.settled for each in arrivals.values()),
    )

    waited_for = f"CASE WHEN {scope.awaited} THEN {outcomes.of_impression} END" if arrivals else None
    matched_rows = connection.sql(f"SELECT _row FROM ({matches})").to_arrow_table()
    labelled = stored.then(partial(_labelled, matched_rows, waited_for))
    if arrivals:
        labelled = labelled.then(steps.computing("exposure", partial(exposure, arrivals)))
        labelled = labelled.then(steps.query("SELECT * EXCLUDE (_awaited) FROM _log"))
    read = log.stats.replace(join=stats, repeated_impressions=log.stats.rows - int(count))
    return replace(labelled, columns=tuple(dict.fromkeys([*log.columns, "clicked"])), stats=read)


def _stored(model: str, same: Sequence[str], connection: Connection, relation: str) -> str:
    """A table of the rows without retries, in their order. The later steps address its rows by `rowid`."""
    has_labels = "clicked" in connection.sql(f"FROM {relation}").columns
    added = "" if has_labels else ", NULL::TINYINT AS clicked"
    table = keep(connection, f"(SELECT *{added} FROM {steps.without_spelled(connection, relation)})")
    awaited = "clicked IS NULL AND weight > 0"
    rows = steps.with_spelled(connection, _numbered(connection, table))
    sent = f"(SELECT _row, {model} AS model, {', '.join(['id', 'ts', 'score', *same])} FROM {rows} WHERE {awaited})"
    repeated = retries(sent, "ts, _row", same)
    connection.execute(f"DELETE FROM {table} WHERE rowid IN (SELECT _row - {_FIRST_ROW} FROM {repeated})")
    return table


def _numbered(connection: Connection, table: str) -> str:
    return f"(SELECT *, rowid + {_FIRST_ROW} AS _row FROM {table})"


def _labelled(matches: "pa.Table", awaited: str | None, connection: Connection, table: str) -> str:
    """The rows with their labels. `awaited` is SQL for the outcome that a row waited for, as the column `_awaited`."""
    connection.register("_matches", matches)
    connection.execute(f"ALTER TABLE {table} ADD COLUMN _matched BOOLEAN")
    connection.execute(f"UPDATE {table} SET _matched = true WHERE rowid IN (SELECT _row - {_FIRST_ROW} FROM _matches)")
    label = "if(_matched, 1, coalesce(clicked, 0))::TINYINT AS clicked"
    mark = f", {awaited} AS _awaited" if awaited else ""
    rows = f"(SELECT *{mark} FROM {steps.with_spelled(connection, table)})"
    return f"(SELECT * EXCLUDE (_matched) REPLACE ({label}) FROM {rows})"


def _candidates(rows: AnyLog, events: str, outcomes: Outcomes, scope: _Scope, columns: Sequence[str]) -> str:
    """A local table of the impressions whose id has a click. Only their segments are spelled."""
    ids = rows.connection.sql(f"SELECT DISTINCT id FROM {events}").to_arrow_table()
    values = [
        f"{scope.model} AS model",
        f"{_KEY} AS id",
        "ts",
        "_row",
        "weight",
        f"{outcomes.of_impression} AS _outcome",
    ]
    values += [f"{scope.chosen} AS _chosen", f"{scope.awaited} AS _awaited"]
    values += [f"{quote(name)} AS _segment_{place}" for place, name in enumerate(columns)]
    clicked = rows.then(steps.query(f"FROM _log WHERE weight > 0 AND {_KEY} IN (FROM _given)", ids)).then(
        steps.with_spelled
    )
    return keep(rows.connection, gather(clicked.relation, f"SELECT {', '.join(values)} FROM _log"))


def _join(connection: Connection, shown: str, events: str, outcome: str, window: float) -> tuple[str, str]:
    """Tables of each click's nearest impression, and of the clicked rows. Of rows with one id and time, the first."""
    own = f"(FROM {shown} WHERE _chosen AND _outcome = {literal(outcome)})"
    clicks = f"(SELECT id, ts, rowid AS _event FROM {events} WHERE outcome = {literal(outcome)})"
    nearest = keep(connection, nearest_impressions(own, clicks, window))
    return nearest, keep(
        connection,
        f"(FROM {own} JOIN {first_clicks(nearest, '_click, _event')} USING (model, id, ts)"
        " QUALIFY row_number() OVER (PARTITION BY model, id, ts ORDER BY _row) = 1)",
    )


def _count(
    connection: Connection, shown: str, events: str, outcomes: Outcomes, nearest: Sequence[str], matches: str
) -> JoinStats:
    """Each row of the click log once. Of an impression's clicks outside the window, only one could have counted."""
    state = (
        f"CASE WHEN _event IN (SELECT _event FROM ({matches})) THEN {_MATCHED}"
        f" WHEN ts IS NOT NULL THEN {_REPEATED} WHEN _follows THEN {_TOO_LATE} ELSE {_TOO_EARLY} END"
    )
    states = keep(
        connection,
        f"(SELECT _event, any_value(id) AS id, min({state}) AS state"
        f" FROM ({' UNION ALL '.join(f'FROM {table}' for table in nearest)}) GROUP BY _event)",
    )
    found = Counter(dict(connection.execute(f"SELECT state, count(*) FROM {states} GROUP BY state").fetchall()))
    own = f"(FROM {events} WHERE outcome IN ({', '.join(map(literal, outcomes.names))}))"
    ((total, unmatched, missed),) = connection.execute(
        f"SELECT (SELECT count(*) FROM {events}), (SELECT count(*) FROM {own} ANTI JOIN {shown} USING (id)),"
        f" (SELECT count(*) FROM (SELECT id FROM {states} GROUP BY id HAVING min(state) > {_REPEATED}))"
    ).fetchall()
    return JoinStats(
        matched=found[_MATCHED],
        repeated=found[_REPEATED],
        too_late=found[_TOO_LATE],
        too_early=found[_TOO_EARLY],
        unmatched=unmatched,
        elsewhere=total - unmatched - found.total(),
        uncounted_share=missed / max(found[_MATCHED], 1),
    )


def _why_none(stats: JoinStats, outcomes: Outcomes) -> str:
    """Ids spelled in two ways, or a clock in another zone, would otherwise be blamed on the model."""
    if not (stats.elsewhere or stats.unmatched or stats.too_early or stats.too_late):
        return "No click matches an impression: the click log has no rows."
    if stats.elsewhere > stats.unmatched + stats.too_early + stats.too_late:
        return (
            "No click matches an impression: the clicks are other models', or their `outcome` is not"
            f" {' or '.join(outcomes.names)}. Where that column is absent, a row is a click."
        )
    return "No click matches an impression; check that both logs have the same ids and time zone."
