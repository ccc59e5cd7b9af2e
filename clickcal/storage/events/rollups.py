"""The tables derived from the events: `matches`, `sums`, and `rollups`, which says how far each model has got.

They are brought up to date batch by batch, in one transaction, so neither a crash nor the order in which rows arrive
changes a count. New sums are appended, and readers add up the rows that share a key.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from clickcal.storage.aggregates.click_join import join_key_sql, spellings_sql
from clickcal.storage.events.matches import Joined, join_clicks, timestamp
from clickcal.storage.events.slot_sums import SUMS, slot_sums
from clickcal.storage.events.store import EventStore
from clickcal.storage.sql import Connection, literal, quote
from clickcal.times import HOUR, SLOT

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS matches AS SELECT *, ts AS _click FROM impressions LIMIT 0;
CREATE TABLE IF NOT EXISTS sums (
    model VARCHAR, slot INTEGER, calibrated BOOLEAN, dimension VARCHAR, value VARCHAR,
    {", ".join(f"{name} DOUBLE" for name in SUMS)}
);
CREATE TABLE IF NOT EXISTS rollups (model VARCHAR, state VARCHAR);
"""
_OUTCOMES = pa.schema({"model": pa.string(), "outcome": pa.string()})
_REPEATS = 200_000
"""Sums are merged once this many rows went into slots that had some already."""
_PER_HOUR = HOUR // SLOT
_HOURLY_STEP = 12 * _PER_HOUR


class RollupState(NamedTuple):
    """How far one model's derived tables have got."""

    joined: Joined = Joined()
    dimensions: Sequence[str] = ()
    columns: int = -1
    """How many columns `impressions` had."""
    repeats: int = 0
    repeats_from: int | None = None
    """How many rows of sums may repeat a key, and from which slot on."""
    hourly_before: int = 0
    """Slots before this one have been merged into the first slot of their hour."""


def _load(cursor: Connection, model: str) -> RollupState:
    for (state,) in cursor.execute(f"SELECT state FROM rollups WHERE model = {literal(model)}").fetchall():
        fields = json.loads(state)
        return RollupState(**fields | {"joined": Joined(**fields["joined"])})
    return RollupState()


def _save(cursor: Connection, model: str, state: RollupState) -> RollupState:
    name, text = literal(model), literal(json.dumps(state._asdict() | {"joined": state.joined._asdict()}))
    cursor.execute(f"DELETE FROM rollups WHERE model = {name}; INSERT INTO rollups VALUES ({name}, {text})")
    return state


def create_tables(events: EventStore) -> None:
    """Derived tables of another layout are dropped, and built anew from the events as each model is next read."""
    with events.derive() as cursor:
        cursor.execute(_SCHEMA)
        if cursor.table("sums").columns[-len(SUMS) - 1 :] != ["value", *SUMS]:
            cursor.execute(f"DROP TABLE matches; DROP TABLE sums; DROP TABLE rollups; {_SCHEMA}")


def update_rollups(
    events: EventStore, model: str, dimensions: Sequence[str], *, outcome: str, click_window: float
) -> RollupState:
    """Bring a model's derived tables up to every row acknowledged so far."""
    (batch, spans), dimensions, own = events.position, list(dimensions), f"model = {literal(model)}"
    with events.derive() as cursor:
        done = _load(cursor, model)
        if model not in spans or (done.joined.batch >= batch and done.dimensions == dimensions):
            return done
        columns, since, joined = cursor.table("impressions").columns, done.joined.batch, done.joined
        if done.columns != len(columns):
            for name in columns:
                cursor.execute(f"ALTER TABLE matches ADD COLUMN IF NOT EXISTS {quote(name)} VARCHAR")
        join = partial(
            join_clicks,
            cursor,
            model,
            batch=batch,
            now=spans[model].max_event_time,
            outcome=outcome,
            window=click_window,
        )
        if batch > since:
            joined = join(joined)
        if joined.zero_is_label and joined.zero_looks_like_default:
            cursor.execute(f"DELETE FROM matches WHERE {own}")
            joined = join(Joined(zero_is_label=False))
        if done.dimensions != dimensions or joined.zero_is_label != done.joined.zero_is_label:
            cursor.execute(f"DELETE FROM sums WHERE {own}")
            done, since = RollupState(), 0
        new = f"{own} AND _batch > {since} AND _batch <= {joined.batch} AND NOT _retry"
        if len(added := slot_sums(cursor, dimensions, new, joined.unlabelled)):
            cursor.register("added", added)
            cursor.execute(f"INSERT INTO sums SELECT {literal(model)}, * FROM added")
            done = _count_repeats(done, added)
        return _save(cursor, model, done._replace(joined=joined, dimensions=dimensions, columns=len(columns)))


def _count_repeats(done: RollupState, added: pa.Table) -> RollupState:
    if (now := done.joined.max_event_time) is None:
        return done
    slots = added["slot"].to_numpy()
    if not len(repeated := slots[slots <= now // SLOT]):
        return done
    return done._replace(
        repeats=done.repeats + len(repeated),
        repeats_from=int(repeated.min(initial=done.repeats_from or slots.max())),
    )


def compact(events: EventStore, model: str, state: RollupState, *, hourly_before: float) -> None:
    """Now and then, merge the rows that share a key, and keep only hourly sums before the given time."""
    before = max(int(hourly_before // SLOT) // _HOURLY_STEP * _HOURLY_STEP, state.hourly_before)
    if before == state.hourly_before and state.repeats < _REPEATS:
        return
    with events.derive() as cursor:
        done = _load(cursor, model)
        slots = f"slot >= {done.hourly_before} AND slot < {before}"
        if done.repeats >= _REPEATS:
            slots = f"({slots} OR slot >= {(done.repeats_from or 0) // _PER_HOUR * _PER_HOUR})"
            done = done._replace(repeats=0, repeats_from=None)
        where = f"model = {literal(model)} AND {slots}"
        cursor.execute(
            f"CREATE TEMPORARY TABLE merged AS SELECT model, if(slot < {before}, slot - slot % {_PER_HOUR}, slot),"
            f" calibrated, dimension, value, {', '.join(f'sum({name})' for name in SUMS)} FROM sums WHERE {where}"
            f" GROUP BY ALL; DELETE FROM sums WHERE {where}; INSERT INTO sums FROM merged ORDER BY 2"
        )
        _save(cursor, model, done._replace(hourly_before=before))


def forget_before(events: EventStore, model: str, time: float) -> None:
    """Drop what was derived from the impressions before this time, which must be a whole hour."""
    with events.derive() as cursor:
        cursor.execute(f"DELETE FROM matches WHERE model = {literal(model)} AND ts < {timestamp(time)}")
        cursor.execute(f"DELETE FROM sums WHERE model = {literal(model)} AND slot < {int(time // SLOT)}")


def unmatched_clicks(
    events: EventStore, batch: int, outcomes: Mapping[str, str], start: float | None, end: float | None
) -> int:
    """How many clicks, in the batches up to this one and in this time range, no model of their outcome has matched.

    `outcomes` gives each model's. The events of an outcome that no model predicts all count.
    """
    limits = [f"_batch <= {batch}"]
    limits += [f"ts {test} {timestamp(time)}" for test, time in ((">=", start), ("<", end)) if time is not None]
    models = pa.table({"model": list(outcomes), "outcome": list(outcomes.values())}, _OUTCOMES)
    with events.read() as cursor:
        cursor.register("outcomes", models)
        matched = "SELECT id, outcomes.outcome FROM matches JOIN outcomes USING (model)"
        # Most clicks have a recent match with their very id. Only the others are looked for among all the matches.
        query = f"""WITH doubtful AS MATERIALIZED (
            SELECT id, outcome FROM clicks ANTI JOIN ({matched} WHERE _click >= {timestamp(start or 0)})
            USING (id, outcome) WHERE {" AND ".join(limits)}
        ), found AS MATERIALIZED ({matched} WHERE id IN (SELECT unnest({spellings_sql()}) FROM doubtful))
        SELECT count(*) FROM (SELECT {join_key_sql()} AS id, outcome FROM doubtful)
        ANTI JOIN (SELECT {join_key_sql()} AS id, outcome FROM found) USING (id, outcome)"""
        return cursor.execute(query).fetchall()[0][0]


@contextmanager
def snapshot(events: EventStore, model: str) -> Iterator[tuple[Connection, Joined]]:
    """A cursor that sees no later change, and how far it finds the model's rows joined and summed."""
    with events.cursor() as cursor:
        cursor.begin()
        yield cursor, _load(cursor, model).joined
