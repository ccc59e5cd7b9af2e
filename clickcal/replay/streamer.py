"""Stream a source into a running service over HTTP, as a caller would: ask for the map, serve, log, and log clicks."""

import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import pandas as pd

from clickcal.client import Client
from clickcal.errors import ClickcalError
from clickcal.replay.simulated import clicks_of
from clickcal.replay.sources import HOURS, SKEW_HOUR, Skew, Source
from clickcal.times import HOUR, parse_time

_TICK = 5.0
"""Seconds of wall time between batches, in a paced replay and in real time."""


class Step(NamedTuple):
    hours: float
    """Of the replay, sent so far."""
    time: float
    rows: pd.DataFrame
    """The impressions just sent, with the `served` score."""


def stream(client: Client, source: Source, *, speed: float | None = None, skew: Skew | None = None) -> Iterator[Step]:
    """Run at `speed` times real time, or as fast as the service's jobs allow, and never ahead of the clock.

    It goes on after the last row that the service has of this source's model. Real rows end; simulated ones do not.
    """
    start, sent = _position(client, source)
    began, began_at, clicks = time.time(), max(sent, start), pd.DataFrame()
    # The hour before is drawn again for the sake of its late clicks.
    for hour in count(max(0, int((sent - start) // HOUR) - 1)):
        if hour > HOURS and not source.endless:
            return
        rows = source.hour(hour).assign(ts=lambda rows: (rows["ts"] + start).round(3))
        rows = skew.apply(rows) if skew and hour >= SKEW_HOUR else rows
        clicks, end = pd.concat([clicks, clicks_of(rows)]), start + (hour + 1) * HOUR
        rows = rows[rows["ts"] > sent + 1e-4]
        while sent < end:
            until = min(end, max(sent, start) + (speed * _TICK if speed else HOUR), max(time.time(), sent + _TICK))
            time.sleep(max(0, until - time.time(), began + (until - began_at) / speed - time.time() if speed else 0))
            due, arrived = rows["ts"] < until, clicks["ts"] < until
            served = _send(client, source, rows[due], clicks[arrived])
            rows, clicks, sent = rows[~due], clicks[~arrived], until
            yield Step((sent - start) / HOUR, sent, served)


def _position(client: Client, source: Source) -> tuple[float, float]:
    """When the replay starts, and the time up to which it was sent. A new one leaves an hour for its last clicks."""
    for model in client.models():
        if model["model"] == source.model and model["first"]:
            return parse_time(model["first"]) // HOUR * HOUR, parse_time(model["present"])
    start = (time.time() // HOUR - HOURS - 1) * HOUR
    return start, start - 1


def _send(client: Client, source: Source, rows: pd.DataFrame, clicks: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(served=client.refresh(source.model).apply(rows["score"].to_numpy(), rows))
    client.log_impressions(rows[["id", "ts", "score", "served", *source.dimensions]].assign(model=source.model))
    client.log_clicks(clicks)
    if (receipt := client.flush()).rejected:
        raise ClickcalError(f"The service rejected {receipt.rejected:,} of the replay's rows: {receipt.errors[0]}")
    client.run_jobs()
    return rows
