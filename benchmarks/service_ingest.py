"""Ingest over HTTP beside bare DuckDB and a plain FastAPI endpoint."""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import duckdb
import pyarrow as pa
import uvicorn
from fastapi import FastAPI, Request
from pydantic import BaseModel

from benchmarks.results import Result, show
from benchmarks.service_traffic import BATCH, BY, Traffic, encode, post
from tests.live_service import Api, service_process

TIMED_BATCHES = 250
"""Enough for many checkpoints, and for the scheduler's jobs to take their share."""
ROUNDS = 5
"""Single runs differ by a fifth, so the service and its peer take turns."""


class Row(BaseModel):
    id: str
    ts: datetime
    score: float
    device: str
    format: str
    country: str
    advertiser: str


def serve_plain_endpoint(folder: str, descriptor: int) -> None:
    """What one would write first: a pydantic model per line, then one durable append, with no de-duplication."""
    app, database = FastAPI(), duckdb.connect(f"{folder}/plain.duckdb")

    @app.post("/v1/impressions")
    async def add(request: Request) -> dict[str, int]:
        rows = [Row.model_validate_json(line).model_dump() for line in (await request.body()).splitlines()]
        database.register("batch", pa.Table.from_pylist(rows))
        database.execute("CREATE TABLE IF NOT EXISTS log AS FROM batch LIMIT 0; INSERT INTO log FROM batch")
        return {"accepted": len(rows)}

    uvicorn.run(app, fd=descriptor, log_level="error")


@contextmanager
def plain_endpoint(folder: str) -> Iterator[Api]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"from benchmarks.service_ingest import *; serve_plain_endpoint({folder!r}, {listener.fileno()})"
        with subprocess.Popen([sys.executable, "-c", code], pass_fds=[listener.fileno()]) as process:
            try:
                with Api(f"http://127.0.0.1:{listener.getsockname()[1]}") as api:
                    yield api
            finally:
                process.kill()


def rate(send: Callable[..., object], batches: list) -> float:
    """Rows a second, after one batch to warm up."""
    send(batches[0])
    started = time.perf_counter()
    for batch in batches[1:]:
        send(batch)
    return BATCH * (len(batches) - 1) / (time.perf_counter() - started)


def bare_rate(folder: str, tables: list[pa.Table]) -> float:
    with duckdb.connect(f"{folder}/bare.duckdb") as database:
        database.from_arrow(tables[0].slice(0, 0)).create("log")
        return rate(lambda table: database.from_arrow(table).insert_into("log"), tables)


def requests(traffic: Traffic, kind: str, batches: int) -> list[list[tuple[str, str, bytes]]]:
    """For each batch of impressions, what to `post`. Their clicks are sent too, in one batch for every ten."""
    bodies, clicks = [], []
    for number in range(1, batches + 1):
        shown, clicked = traffic.next()
        clicks.append(clicked)
        bodies.append([("impressions", kind, encode(shown, kind))])
        if number % 10 == 0 or number == batches:
            bodies[-1].append(("clicks", "arrow", encode(pa.concat_tables(clicks), "arrow")))
            clicks = []
    return bodies


class Rates(NamedTuple):
    """Impressions a second. Their clicks count only in the time."""

    acknowledged: float
    reported: float
    """Until a report has answered, for which every row must be in its table, joined to its click and summed."""


def service_rates(api: Api, traffic: Traffic, kind: str, batches: int = TIMED_BATCHES) -> Rates:
    acknowledged = rate(lambda calls: [post(api, *call) for call in calls], requests(traffic, kind, batches))
    started, rows = time.perf_counter(), BATCH * (batches - 1)
    api.report(window="1h")
    return Rates(acknowledged, rows / (rows / acknowledged + time.perf_counter() - started))


def beside(ours: float, theirs: float, peer: str) -> str:
    return f"{ours:,.0f} rows/s, {ours / theirs:.2f}x {peer} ({theirs:,.0f})"


def one_sender(folder: str) -> Iterator[Result]:
    traffic = Traffic()
    tables = [traffic.next()[0] for _ in range(TIMED_BATCHES)]
    rates: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as own:
            rates["bare"].append(bare_rate(own, tables))
            for kind in ("arrow", "parquet"):
                with service_process("--by", BY, data=f"{own}/{kind}") as (_, api):
                    for until, found in service_rates(api, Traffic(), kind)._asdict().items():
                        rates[f"{kind.title()}, until {until}"].append(found)
    bare = statistics.median(rates.pop("bare"))
    for case, own in rates.items():
        ours = statistics.median(own)
        measured = f"{beside(ours, bare, 'bare DuckDB')}; {min(own) / bare:.2f}x to {max(own) / bare:.2f}x"
        yield Result(f"Ingest, {case}, median of {ROUNDS}", measured, "0.8x", ours >= 0.8 * bare)
    with plain_endpoint(folder) as api:
        traffic = Traffic()
        bodies = [encode(traffic.next()[0], "ndjson") for _ in range(30)]
        plain = rate(lambda body: post(api, "impressions", "ndjson", body), bodies)
    with service_process("--by", BY, data=f"{folder}/ndjson") as (_, api):
        ours = service_rates(api, Traffic(), "ndjson", 100).acknowledged
    yield Result("Ingest, NDJSON", beside(ours, plain, "FastAPI with pydantic"), "2x", ours >= 2 * plain)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from one_sender(folder)


if __name__ == "__main__":
    show(run())
