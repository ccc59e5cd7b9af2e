"""Ingest over HTTP beside bare DuckDB and a plain FastAPI endpoint, with an empty store and with 30M rows in it."""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import uvicorn
from fastapi import FastAPI, Request
from pydantic import BaseModel

from benchmarks.results import Result, show
from benchmarks.service_traffic import BATCH, BY, Traffic, encode, peak_memory, post
from tests.live_service import Api, service_process

STORED = 30_000_000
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


def bare_rate(folder: str) -> float:
    traffic = Traffic()
    tables = [traffic.next()[0] for _ in range(TIMED_BATCHES)]
    with duckdb.connect(f"{folder}/bare.duckdb") as database:
        database.from_arrow(tables[0].slice(0, 0)).create("log")
        return rate(lambda table: database.from_arrow(table).insert_into("log"), tables)


def service_rate(api: Api, traffic: Traffic, kind: str, batches: int = TIMED_BATCHES) -> float:
    """Impressions a second. Their clicks are sent too, in one batch for every ten, and count only in the time."""
    bodies, clicks = [], []
    for number in range(1, batches + 1):
        shown, clicked = traffic.next()
        clicks.append(clicked)
        bodies.append([("impressions", kind, encode(shown, kind))])
        if number % 10 == 0 or number == batches:
            bodies[-1].append(("clicks", "arrow", encode(pa.concat_tables(clicks), "arrow")))
            clicks = []
    return rate(lambda calls: [post(api, *call) for call in calls], bodies)


def beside(ours: float, theirs: float, peer: str) -> str:
    return f"{ours:,.0f} rows/s, {ours / theirs:.2f}x {peer} ({theirs:,.0f})"


def empty_store(folder: str) -> Iterator[Result]:
    rates: dict[str, list[float]] = {"bare": [], "arrow": [], "parquet": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as own:
            rates["bare"].append(bare_rate(own))
            for kind in ("arrow", "parquet"):
                with service_process("--by", BY, data=f"{own}/{kind}") as (_, api):
                    rates[kind].append(service_rate(api, Traffic(), kind))
    bare = statistics.median(rates.pop("bare"))
    for kind, found in rates.items():
        ours = statistics.median(found)
        measured = f"{beside(ours, bare, 'bare DuckDB')}; {min(found) / bare:.2f}x to {max(found) / bare:.2f}x"
        yield Result(f"Ingest, {kind.title()}, median of {ROUNDS}", measured, "0.5x", ours >= bare / 2)
    with service_process("--by", BY, data=f"{folder}/small") as (_, api):
        traffic = Traffic()
        bodies = [encode(traffic.next(100)[0], "arrow") for _ in range(300)]
        small = rate(lambda body: post(api, "impressions", "arrow", body), bodies) / BATCH
    yield Result("Ingest, batches of 100 rows", f"{small:,.0f} batches/s")
    with plain_endpoint(folder) as api:
        traffic = Traffic()
        bodies = [encode(traffic.next()[0], "ndjson") for _ in range(30)]
        plain = rate(lambda body: post(api, "impressions", "ndjson", body), bodies)
    with service_process("--by", BY, data=f"{folder}/ndjson") as (_, api):
        ours = service_rate(api, Traffic(), "ndjson", 100)
    yield Result("Ingest, NDJSON", beside(ours, plain, "FastAPI with pydantic"), "2x", ours >= 2 * plain)


def full_store(folder: str) -> Iterator[Result]:
    data, traffic = Path(folder, "full"), Traffic()
    with service_process("--by", BY, data=data) as (process, api):
        empty = service_rate(api, traffic, "arrow")
        while traffic.rows < STORED:
            service_rate(api, traffic, "arrow", 50)
        full = service_rate(api, traffic, "arrow")
        yield Result("Ingest with 30M rows stored", beside(full, empty, "when empty"), "0.7x", full >= 0.7 * empty)
        body = encode(traffic.next()[0], "arrow")
        again = rate(lambda _: api.post("/v1/impressions", content=body).raise_for_status(), [None] * 20)
        yield Result("A batch sent again", f"{again:,.0f} rows/s")

        api.ok("POST", "/v1/jobs")
        times = []
        for _ in range(7):  # each after new rows, so that no cached answer is timed
            post(api, "impressions", "arrow", encode(traffic.next(100)[0], "arrow"))
            api.ok("POST", "/v1/jobs")
            times.append(api.get("/v1/models/live/report?window=24h").raise_for_status().elapsed.total_seconds())
        report = statistics.median(times)
        yield Result("A 24-hour report", f"{report * 1000:.0f} ms", "under 200 ms", report < 0.2)
        memory = peak_memory(process.pid)
        yield Result("Peak memory", f"{memory / 1e9:.2f} GB", "under 2 GB", memory < 2e9)
        size = sum(file.stat().st_size for file in data.rglob("*")) / traffic.rows
        yield Result("Disk, with clicks, rollups and maps", f"{size:.1f} bytes a row", "under 40", size < 40)
    started = time.perf_counter()
    with service_process("--by", BY, data=data):
        yield Result("Start after a kill", f"{time.perf_counter() - started:.1f} s")


def run() -> Iterator[Result]:
    for part in (empty_store, full_store):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(folder)


if __name__ == "__main__":
    show(run())
