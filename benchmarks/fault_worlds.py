"""Faults in the traffic of a perfect model: 10,000 impressions an hour over 10 publishers, at a CTR of 3.5%.

A fault changes a table in which each row has its truth, whether it was `clicked`, and `click_lag`: how long after its
own time the click reaches the service, or NaN if it never does. Rows that a fault adds are not `real`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tracking_worlds import START, VALUES, shifted, traffic, with_clicks
from clickcal.times import HOUR

SEGMENTS = {"format": VALUES["format"], "publisher": ([f"p{n}" for n in range(10)], 1 / np.arange(3, 13))}
BY = tuple(SEGMENTS)
PARTS = (None, *((name, value) for name, (values, _) in SEGMENTS.items() for value in values))
"""All traffic, and each segment."""
TARGET = "p3"
"""The publisher that bots click on. It has a tenth of the traffic."""
GRACE = 0.25
"""Hours after a step in the scores in which no bound is asked."""


def calm(hours, seed, per_hour=10_000):
    rows = with_clicks(traffic(hours, per_hour, seed, SEGMENTS, ctr=0.035), seed)
    users = np.random.default_rng([seed, 3]).integers(0, int(20 * per_hour), len(rows))
    return rows.assign(user=users, click_lag=0.0, real=True, exempt=False, label=np.nan)


def click_hour(rows):
    return rows["hour"] + rows["delay"] / HOUR


def during(hours, start, length):
    return (hours >= start) & (hours < start + length)


def bot(clicks, publisher=TARGET, length=1):
    def apply(rows, start, rng):
        own = rows[rows["real"] & ((rows["publisher"] == publisher) | (publisher is None))]
        hour = start + rng.uniform(0, length, clicks)
        added = own.sample(clicks, replace=True, random_state=rng).assign(
            id=rows["id"].max() + 1 + np.arange(clicks), hour=hour, ts=(START + hour * HOUR).round(3)
        )
        scored = rows[rows["real"]].sort_values("hour")
        error = (scored["score"] / scored["truth"]).to_numpy()[
            scored["hour"].searchsorted(hour).clip(max=len(scored) - 1)
        ]
        added = added.assign(score=(added["truth"] * error).clip(upper=0.99), user=-1, clicked=True, delay=1.0)
        return pd.concat([rows, added.assign(click_lag=0.0, real=False)], ignore_index=True)

    return apply


def late(share, lag: Callable, length=np.inf):
    """`lag` gives the hours of lateness from the clicks' hours, the fault's start and a random number for each."""

    def apply(rows, start, rng):
        hit = during(click_hour(rows), start, length) & (rng.random(len(rows)) < share)
        hours = lag(click_hour(rows), start, rng.random(len(rows)))
        return rows.assign(click_lag=rows["click_lag"] + np.where(hit, hours * HOUR, 0))

    return apply


def lost(share, length):
    return late(share, lambda hour, start, luck: np.nan, length)


def held(share, length):
    return late(share, lambda hour, start, luck: start + length - hour, length)


def lagging(share, hours):
    return late(share, lambda hour, start, luck: hours)


def loads(share, shards=1, every=1):
    """The shards straddle the end of a five-minute slot, so that the jobs run between them."""
    return late(
        share,
        lambda hour, start, luck: every - hour % every + (luck * shards // 1 * 20 - 10 * (shards > 1) + 300) / HOUR,
    )


def retried(share, length):
    def apply(rows, start, rng):
        again = rows[during(rows["hour"], start, length) & (rng.random(len(rows)) < share)]
        later = rng.uniform(1, 60, len(again))
        again = again.assign(ts=(again["ts"] + later).round(3), hour=again["hour"] + later / HOUR)
        return pd.concat([rows, again.assign(clicked=False, real=False)], ignore_index=True)

    return apply


def released(factor, length, *, until_start=False, only=None):
    """The odds are multiplied for `length` hours, or from the beginning `until_start`."""

    def apply(rows, start, rng):
        on = rows["hour"] < start if until_start else during(rows["hour"], start, length)
        on &= only is None or rows["format"] == only
        exempt = during(rows["hour"], start, GRACE) | during(rows["hour"], start + length, GRACE)
        exempt |= until_start & (rows["hour"] < 2)
        score = np.where(on, shifted(rows["score"], np.log(factor)), rows["score"])
        return rows.assign(score=score, exempt=rows["exempt"] | exempt)

    return apply


def only_in(dimension, values, fault):
    """The fault of the clicks, on these segments alone."""

    def apply(rows, start, rng):
        lag = fault(rows, start, rng)["click_lag"]
        return rows.assign(click_lag=lag.where(rows[dimension].isin(values), rows["click_lag"]))

    return apply


def together(*faults):
    def apply(rows, start, rng):
        for fault in faults:
            rows = fault(rows, start, rng)
        return rows

    return apply


def default_zero(share):
    def apply(rows, start, rng):
        return rows.assign(label=np.where((rows["hour"] >= start) & (rng.random(len(rows)) < share), 0, rows["label"]))

    return apply


class Incident(NamedTuple):
    fault: Callable
    alerts: tuple[str, ...] = ()
    """The names of those that it must raise. Lateness must raise none."""
    with_user: bool = False
    affected: tuple[str, str] | None = None


_ON_TARGET = ("publisher", TARGET)
_SUSPECT, _SHIFT = ("SuspectClicks",), ("ScoreShift",)
INCIDENTS = {
    "One user clicks 1,000 times in an hour on one publisher": Incident(bot(1000), _SUSPECT, False, _ON_TARGET),
    "The same, with `user`": Incident(bot(1000), _SUSPECT, True, _ON_TARGET),
    "50 such clicks": Incident(bot(50), _SUSPECT, False, _ON_TARGET),
    "3,000 such clicks, spread over all publishers": Incident(bot(3000, None), _SUSPECT),
    "60% of clicks held for six hours, then delivered": Incident(held(0.6, 6), _SUSPECT),
    "One of four click partitions runs two hours behind": Incident(lagging(0.25, 2)),
    "Half the clicks come live, and half in hourly loads": Incident(loads(0.5)),
    "An hourly load comes as four shards, seconds apart": Incident(loads(1, shards=4)),
    "35% of clicks lost for six hours": Incident(lost(0.35, 6), _SUSPECT),
    "Impressions retried with a fresh `ts`": Incident(retried(1, 6)),
    "A release scores a tenth for two hours, and is rolled back": Incident(released(0.1, 2), _SHIFT),
    "An undeclared 10× bias is fixed upstream": Incident(released(10, np.inf, until_start=True), _SHIFT),
    "30% of rows carry a default `clicked=0`, and their clicks still come": Incident(default_zero(0.3)),
}


def random_fault(rng):
    """One of the incidents' kin, of a random size and length."""
    share, hours = rng.uniform(0.25, 0.9), rng.uniform(1, 6)
    kinds = {
        "bot": lambda: bot(int(10 ** rng.uniform(1.7, 3.3)), rng.choice([TARGET, "p0", None]), rng.uniform(0.3, 2)),
        "lost": lambda: lost(share, hours),
        "outage": lambda: lost(1, hours),
        "held": lambda: held(share, hours),
        "lagging": lambda: lagging(share / 2, rng.uniform(0.5, 2)),
        "loads": lambda: loads(rng.choice([0.5, 1]), rng.choice([1, 4])),
        "retried": lambda: retried(share, hours),
        "release": lambda: released(10 ** (rng.choice([-1, 1]) * rng.uniform(0.3, 1)), hours),
        "default zero": lambda: default_zero(share),
    }
    name = rng.choice(list(kinds))
    return name, kinds[name]()


def random_segment_fault(rng):
    """Half of the time, a fault of one format or of up to five publishers, which changes them by more than ×1.5."""
    if rng.random() < 0.5:
        return random_fault(rng)
    share, hours, format_ = rng.uniform(0.5, 1), rng.uniform(1, 6), rng.choice(SEGMENTS["format"][0])
    publishers = rng.choice(SEGMENTS["publisher"][0], rng.integers(1, 6), replace=False).tolist()
    dimension, values = ("format", [format_]) if rng.random() < 0.4 else ("publisher", publishers)
    where = " and ".join(values)
    kinds = {
        f"lost on {where}": lambda: only_in(dimension, values, lost(share, hours)),
        f"held on {where}": lambda: only_in(dimension, values, held(share, hours)),
        f"lagging on {where}": lambda: only_in(dimension, values, lagging(1, rng.uniform(0.5, 2))),
        f"loads on {where}": lambda: only_in(dimension, values, loads(1)),
        f"bots on {' and '.join(publishers)}": lambda: together(
            *(bot(int(hours * 10 ** rng.uniform(1.8, 2.6)), each, hours) for each in publishers)
        ),
        f"release on {format_}": lambda: released(
            10 ** (rng.choice([-1, 1]) * rng.uniform(0.3, 1)), hours, only=format_
        ),
    }
    name = rng.choice(list(kinds))
    return name, kinds[name]()


def schedule(seed, hours=20, per_hour=10_000, draw=random_fault):
    """One to three faults, which begin between the eighth hour and the fourteenth. Returns their names and the rows."""
    rng, rows, names = np.random.default_rng([seed, 4]), calm(hours, seed, per_hour), []
    for _ in range(rng.integers(1, 4)):
        (name, fault), start = draw(rng), rng.uniform(0.4, 0.7) * hours
        rows, names = fault(rows, start, rng), [*names, f"{name} at {start:.1f}"]
    return names, rows.sort_values("ts", ignore_index=True)


def arriving_clicks(rows):
    sent = rows[rows["clicked"] & rows["click_lag"].notna()]
    ts = (sent["ts"] + sent["delay"]).round(3)
    return pd.DataFrame({"id": sent["id"], "ts": ts, "arrived": (ts + sent["click_lag"]).round(3)})


def hourly_ratios(rows, served, affected=None):
    """Served over true clicks on the real rows, in each hour."""
    judged = rows["real"] & ~rows["exempt"] & (affected is None or rows[affected[0]] == affected[1])
    sums = rows.assign(served=served)[judged].groupby(rows["hour"] // 1)[["served", "truth"]].sum()
    return sums["served"] / sums["truth"]


def worst(ratios):
    return ratios.iloc[np.abs(np.log(ratios)).argmax()]


def hourly_correction(rows):
    """The peer: each hour, scale every publisher's scores by its clicks over its scores in the hour before."""
    hour, arrived = rows["hour"] // 1, (click_hour(rows) + rows["click_lag"] / HOUR) // 1
    seen = rows["clicked"] & (arrived == hour) & (rows["label"] != 0)
    sums = rows.assign(seen=seen).groupby([hour + 1, "publisher"], observed=True)[["seen", "score"]].sum()
    factor = ((sums["seen"] + 1) / (sums["score"] + 1)).reindex(pd.MultiIndex.from_arrays([hour, rows["publisher"]]))
    return (rows["score"] * factor.fillna(1).to_numpy()).to_numpy()
