"""The tables derived from the events: `matches`, `sums`, and `folded`, which says how far each model has got.

They are brought up to date batch by batch, in one transaction, so neither a crash nor the order in which rows arrive
changes a count. New sums are appended, and readers add up the rows that share a key.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from clickcal.storage.matches import Joined, join_clicks, timestamp
from clickcal.storage.slot_sums import SUMS, slot_sums
from clickcal.storage.sql import Connection, literal, quote
from clickcal.storage.store import Store
from clickcal.times import HOUR, SLOT

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS matches AS SELECT *, ts AS _click FROM impressions LIMIT 0;
CREATE TABLE IF NOT EXISTS sums (
    model VARCHAR, slot INTEGER, calibrated BOOLEAN, dimension VARCHAR, value VARCHAR,
    {", ".join(f"{name} DOUBLE" for name in SUMS)}
);
CREATE TABLE IF NOT EXISTS folded (model VARCHAR, state VARCHAR);
"""
_LOOSE_ROWS = 200_000
"""Sums are compacted once this many rows were appended, and as many as the last compaction left."""


class Folded(NamedTuple):
    joined: Joined = Joined()
    dimensions: Sequence[str] = ()
    columns: int = -1
    """How many segment columns `matches` was last known to have."""
    loose: int = 0
    loose_from: int | None = None
    compacted: int = 0
    hourly_before: int = 0
    """Slots before this one have been merged into the first slot of their hour."""


def _load(cursor: Connection, model: str) -> Folded:
    if not cursor.execute("SELECT 1 FROM duckdb_tables() WHERE table_name = 'folded'").fetchall():
        cursor.execute(_SCHEMA)
    for (state,) in cursor.execute(f"SELECT state FROM folded WHERE model = {literal(model)}").fetchall():
        joined, *rest = json.loads(state)
        return Folded(Joined(*joined), *rest)
    return Folded()


def _save(cursor: Connection, model: str, folded: Folded) -> Folded:
    name = literal(model)
    cursor.execute(
        f"DELETE FROM folded WHERE model = {name}; INSERT INTO folded VALUES ({name}, {literal(json.dumps(folded))})"
    )
    return folded


def fold(store: Store, model: str) -> Folded:
    """Bring a model's derived tables up to every row acknowledged so far."""
    batch, dimensions, own = store.batch, list(store.dimensions(model)), f"model = {literal(model)}"
    with store.derive() as cursor:
        done = _load(cursor, model)
        if done.joined.batch >= batch and done.dimensions == dimensions:
            return done
        columns, since = cursor.table("impressions").columns, done.joined.batch
        if done.columns != len(columns):
            for name in columns:
                cursor.execute(f"ALTER TABLE matches ADD COLUMN IF NOT EXISTS {quote(name)} VARCHAR")
        joined = join_clicks(cursor, model, done.joined, max(batch, since), store.settings.click_window)
        if done.dimensions != dimensions:
            cursor.execute(f"DELETE FROM sums WHERE {own}")
            done, since = Folded(), 0
        added = slot_sums(cursor, dimensions, f"{own} AND _batch > {since} AND _batch <= {joined.batch}")
        if len(added):
            cursor.register("added", added)
            cursor.execute(f"INSERT INTO sums SELECT {literal(model)}, * FROM added")
            first = int(added["slot"].to_numpy().min())
            done = done._replace(loose=done.loose + len(added), loose_from=min(first, done.loose_from or first))
        return _save(cursor, model, done._replace(joined=joined, dimensions=dimensions, columns=len(columns)))


def compact(store: Store, model: str, folded: Folded, *, hourly_before: float) -> None:
    """If enough was appended, merge the rows that share a key, and keep only hourly sums before the given time."""
    if folded.loose < max(_LOOSE_ROWS, folded.compacted):
        return
    per_hour = HOUR // SLOT
    with store.derive() as cursor:
        done = _load(cursor, model)
        before = max(int(hourly_before // HOUR) * per_hour, done.hourly_before)
        start = min(done.hourly_before, (done.loose_from or 0) // per_hour * per_hour)
        where = f"model = {literal(model)} AND slot >= {start}"
        cursor.execute(
            f"CREATE TEMPORARY TABLE merged AS SELECT model, CASE WHEN slot < {before} THEN slot - slot % {per_hour}"
            f" ELSE slot END, calibrated, dimension, value, {', '.join(f'sum({name})' for name in SUMS)}"
            f" FROM sums WHERE {where} GROUP BY ALL ORDER BY 2, 3, 4; DELETE FROM sums WHERE {where}"
        )
        [(rows,)] = cursor.execute("INSERT INTO sums FROM merged").fetchall()
        _save(cursor, model, done._replace(loose=0, loose_from=None, compacted=rows // 2, hourly_before=before))


def forget_before(store: Store, model: str, time: float) -> None:
    """Drop what was derived from the impressions before this time, which must be a whole hour."""
    fold(store, model)
    with store.derive() as cursor:
        cursor.execute(f"DELETE FROM matches WHERE model = {literal(model)} AND ts < {timestamp(time)}")
        cursor.execute(f"DELETE FROM sums WHERE model = {literal(model)} AND slot < {int(time // SLOT)}")


def orphan_clicks(store: Store, start: float | None = None, end: float | None = None) -> int:
    """How many clicks, of those in a time range if one is given, have found no impression so far."""
    limits = [f"_batch <= {store.batch}"]
    limits += [f"ts {test} {timestamp(time)}" for test, time in ((">=", start), ("<", end)) if time is not None]
    folded = [fold(store, model) for model in store.spans()]
    with store.read() as cursor:
        clicks = "clicks ANTI JOIN matches USING (id)" if folded else "clicks"
        [(count,)] = cursor.execute(f"SELECT count(*) FROM {clicks} WHERE {' AND '.join(limits)}").fetchall()
    return count


@contextmanager
def snapshot(store: Store, model: str) -> Iterator[tuple[Connection, int]]:
    """A cursor that sees no later change, and the batch up to which it finds the model's rows folded."""
    with store.read() as cursor:
        cursor.begin()
        yield cursor, _load(cursor, model).joined.batch
