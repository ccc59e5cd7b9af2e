"""The service with many rows stored: `python -m benchmarks.service_scale [ROWS]`, by default 30M."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Result, show
from benchmarks.service_ingest import beside, rate, service_rates
from benchmarks.service_traffic import BY, Traffic, encode, memory_of, post
from tests.live_service import service_process


def full_store(folder: str, stored: int) -> Iterator[Result]:
    data, traffic = Path(folder, "full"), Traffic()
    with service_process("--by", BY, data=data) as (process, api):
        started, rates, memories = time.perf_counter(), [], []
        while traffic.rows < stored:
            rates.append(service_rates(api, traffic, "arrow").reported)
            memories.append(memory_of(process.pid))
        quarter = max(len(rates) // 4, 1)
        first, last = statistics.harmonic_mean(rates[:quarter]), statistics.harmonic_mean(rates[-quarter:])
        measured = beside(last, first, "the first quarter")
        yield Result(
            f"Ingest until reported, last quarter of {stored / 1e6:g}M rows", measured, "0.7x", last >= 0.7 * first
        )
        early, late = statistics.mean(memories[:quarter]) / 1e9, statistics.mean(memories[-quarter:]) / 1e9
        yield Result("Mean memory in the first and the last quarter", f"{early:.2f} and {late:.2f} GB")
        body = encode(traffic.next()[0], "arrow")
        again = rate(lambda _: api.post("/v1/impressions", content=body).raise_for_status(), [None] * 20)
        yield Result("A batch sent again", f"{again:,.0f} rows/s")

        api.ok("POST", "/v1/jobs", timeout=None)
        yield Result(
            "All rows sent, summed and refitted", f"{traffic.rows:,} in {time.perf_counter() - started:,.0f} s"
        )
        times = []
        for _ in range(7):  # each after new rows, so that no cached answer is timed
            post(api, "impressions", "arrow", encode(traffic.next(100)[0], "arrow"))
            api.ok("POST", "/v1/jobs")
            times.append(api.get("/v1/models/live/report?window=24h").raise_for_status().elapsed.total_seconds())
        report = statistics.median(times)
        yield Result("A 24-hour report", f"{report * 1000:.0f} ms", "under 200 ms", report < 0.2)
        gate = api.post("/v1/models/live/gate").raise_for_status().elapsed.total_seconds()
        yield Result("The gate on 24 hours", f"{gate:.1f} s")
        memory = memory_of(process.pid, "VmHWM")
        yield Result("Peak memory", f"{memory / 1e9:.2f} GB", "under 2 GB", memory < 2e9)
        size = sum(file.stat().st_size for file in data.rglob("*")) / traffic.rows
        yield Result("Disk, with clicks, rollups and maps", f"{size:.1f} bytes a row", "under 40", size < 40)
    started = time.perf_counter()
    with service_process("--by", BY, data=data):
        yield Result("Start after a kill", f"{time.perf_counter() - started:.1f} s")


def run(stored: int = 30_000_000) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from full_store(folder, stored)


if __name__ == "__main__":
    show(run(*(int(float(rows)) for rows in sys.argv[1:])))
