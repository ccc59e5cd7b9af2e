"""Routes that take batches: the good rows are stored, and the bad ones kept aside and named in the answer."""

import time
from typing import Any

import pyarrow as pa
from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from clickcal.errors import LimitError
from clickcal.service.answers import Json
from clickcal.service.batches import MEDIA_TYPES, read_batch
from clickcal.service.batches.limits import MAX_COLUMN_NAME, MAX_TEXT
from clickcal.service.batches.rows import Unreadable
from clickcal.service.bodies import unpacked
from clickcal.service.depends import QUEUED, Limit, TheStore
from clickcal.storage import rejects
from clickcal.storage.columns import RULES, TEXT, Rule
from clickcal.storage.registry import LIVE, MAX_NAME
from clickcal.storage.sql import Connection
from clickcal.storage.store import Store
from clickcal.storage.validation import Rejected, check_batch
from clickcal.times import CLOCK_SKEW

router = APIRouter(prefix="/v1")

NEEDED = {"impressions": ("id", "ts", "score"), "clicks": ("id", "ts")}
NAMED_IN_ANSWER = 100
_CELLS_AT_ONCE = 500_000
"""A rejected row is a Python object for a while, so a large batch is checked in slices."""


def _documented(row: dict[str, Any]) -> dict[str, Any]:
    kinds = {name: {"type": "number" if isinstance(value, float) else "string"} for name, value in row.items()}
    rows = {"type": "array", "items": {"type": "object", "properties": kinds}, "examples": [[row]]}
    content = {name: {"schema": {"type": "string", "format": "binary"}} for name in MEDIA_TYPES}
    return {"requestBody": {"required": True, "content": content | {"application/json": {"schema": rows}}}}


_CLICK = {"id": "a1", "ts": "2026-03-01T14:30:00Z"}


@router.post("/impressions", openapi_extra=_documented(_CLICK | {"score": 0.02, "model": "v1", "device": "mobile"}))
async def add_impressions(request: Request) -> Json:
    """Rows of `id`, `ts`, `score` and any other columns. The answer comes once they are on disk."""
    return await _ingest(request, "impressions")


@router.post("/clicks", openapi_extra=_documented(_CLICK))
async def add_clicks(request: Request) -> Json:
    """Rows of the impression's `id` and the click's `ts`. A click may come before its impression."""
    return await _ingest(request, "clicks")


@router.get("/rejected", dependencies=[QUEUED])
def list_rejected(store: TheStore, limit: Limit = 100) -> Json:
    """The newest rejected rows, each with its reason."""
    return Json({"rejected": rejects.newest_rejected(store, limit)})


async def _ingest(request: Request, kind: str) -> Json:
    lane = request.app.state.ingest
    async with lane.body(request) as body, lane.turn:
        return await run_in_threadpool(_store_batch, request, body, kind)


def _store_batch(request: Request, body: bytes, kind: str) -> Json:
    store: Store = request.app.state.store
    column = {ours.strip().lower(): theirs.strip().lower() for ours, theirs in store.settings.column.items()}
    with store.read() as cursor:
        content_type = request.headers.get("content-type", "")
        table, unreadable = read_batch(cursor, unpacked(request, body), content_type, {*RULES, *column.values()})
        good, bad = _check(cursor, table, unreadable, kind, column)
    added = store.add_impressions(good) if kind == "impressions" else store.add_clicks(good)
    rejects.keep_rejected(store, kind, bad)
    errors = bad.select(["row", "id", "reason"]).slice(0, NAMED_IN_ANSWER).to_pylist()
    return Json({**added._asdict(), "rejected": len(bad), "errors": errors})


def _check(
    connection: Connection, table: pa.Table, unreadable: Unreadable, kind: str, column: dict[str, str]
) -> tuple[pa.Table, pa.Table]:
    """The good rows and the rejected ones."""
    if not len(table):
        return table, rejects.as_table([])
    for name in table.column_names:
        if len(name) > MAX_COLUMN_NAME or not name.isprintable():
            raise LimitError(f"A column's name must be at most {MAX_COLUMN_NAME} printable characters: {name[:60]!r}.")
    rules = _rules(table.column_names, kind)
    good, bad = [], []
    step = _CELLS_AT_ONCE // table.num_columns
    for start in range(0, len(table), step):
        rows, faults = check_batch(connection, table.slice(start, step), need=NEEDED[kind], column=column, rules=rules)
        good.append(rows)
        bad.append(rejects.as_table([_as_kept(fault, start, unreadable) for fault in faults]))
    return pa.concat_tables(good), pa.concat_tables(bad)


def _as_kept(fault: Rejected, rows_before: int, unreadable: Unreadable) -> Rejected:
    row = rows_before + fault.row
    if row in unreadable:
        fault = Rejected(row, "The row is not a JSON object.", {"text": unreadable[row]})
    return Rejected(row, fault.reason, {name: text and text[:MAX_TEXT] for name, text in fault.values.items()})


def _rules(names: list[str], kind: str) -> dict[str, Rule]:
    """What the service asks beyond the rules for files."""
    short = TEXT._replace(wanted=f"a text of 1 to {MAX_TEXT:,} bytes", valid=f"strlen({{}}) <= {MAX_TEXT}")
    latest = round((time.time() + CLOCK_SKEW) * 1e6)
    time_rule = RULES["ts"]._replace(
        wanted="a time since 1970 and at most five minutes ahead of the service's clock, in ISO 8601 or since the epoch",
        valid=f"epoch_us({{}}) BETWEEN 0 AND {latest}",
    )
    if kind == "clicks":  # its other columns are not stored, so they cannot be wrong
        return dict.fromkeys(RULES, TEXT) | {"id": short, "ts": time_rule}
    model = RULES["model"]._replace(
        wanted=f"at most {MAX_NAME} characters and not `{LIVE}`, which stands for the promoted model",
        valid=f"length({{}}) <= {MAX_NAME} AND {{}} <> '{LIVE}'",
    )
    texts = {"id", "user", *(name.strip().lower() for name in names)} - (RULES.keys() - {"id", "user"})
    return dict.fromkeys(texts, short) | {"ts": time_rule, "model": model}
