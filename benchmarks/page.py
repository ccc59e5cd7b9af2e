"""How soon the overview is on the screen, with 10M simulated rows stored and 1,000 segments."""

import statistics
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.results import Result, show
from benchmarks.service_traffic import BY, Traffic
from tests.chromium import CHROMIUM, chromium
from tests.live_service import service_process

ROWS, BATCH = 10_000_000, 250_000
SITES = pa.array([f"site{number:03}" for number in range(800)])
"""With the simulated traffic's own 200, these make 1,000 segments."""
VISITS = 5

# Notes the first frame, since navigation began, in which each part exists.
_STOPWATCH = """
window.drawn = {};
(function look() {
  for (const part of [".forest tbody", ".scatterlayer .js-line"]) {
    if (document.querySelector(part)) drawn[part] ??= performance.now() / 1000;
  }
  requestAnimationFrame(look);
})();
"""


def _send(api, traffic: Traffic, rows: int) -> None:
    shown, clicks = traffic.next(rows)
    sites = np.random.default_rng(traffic.rows).integers(len(SITES), size=rows)
    api.log("impressions", shown.append_column("site", SITES.take(sites)))
    api.log("clicks", clicks)


def _visit(context, url: str) -> list[float]:
    """Seconds until the sentence, alerts and worst segments are there, and until the chart over time is too."""
    page = context.new_page()
    page.add_init_script(_STOPWATCH)
    page.goto(url)
    while len(drawn := page.evaluate("drawn")) < 2:
        page.locator(".scatterlayer .js-line").first.wait_for(state="attached")
        time.sleep(0.05)
    page.close()
    return list(drawn.values())


def run() -> Iterator[Result]:
    if not CHROMIUM:
        yield Result("Overview", "not run: there is no Chromium on PATH")
        return
    with TemporaryDirectory() as folder, service_process("--by", f"{BY},site", data=folder) as (_, api):
        traffic, times = Traffic(), {"first visit": [], "later visit": []}
        while traffic.rows < ROWS:
            _send(api, traffic, BATCH)
        with chromium() as browser:
            for _ in range(VISITS):
                context = browser.new_context()
                for own in times.values():
                    _send(api, traffic, 1000)  # so that the service has no answer ready
                    api.ok("POST", "/v1/jobs")
                    own.append(_visit(context, api.url))
                context.close()
        segments = api.ok("GET", "/v1/models/live/overview")["matches"]

    yield Result("Stored", f"{traffic.rows:,} rows, {segments:,} segments")
    for visit, own in times.items():
        ratios, chart = map(statistics.median, zip(*own, strict=True))
        yield Result(f"Sentence, alerts and worst segments, {visit}", f"{ratios:.2f} s", "under 1 s", ratios < 1)
        yield Result(f"The chart over time as well, {visit}", f"{chart:.2f} s")


if __name__ == "__main__":
    show(run())
