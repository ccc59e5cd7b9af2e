"""Rolling refits on simulated traffic: how soon a shift is repaired, and how still a steady model is left."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from benchmarks.maps_worlds import BY, CENTRE, Codes, traffic, value_names
from benchmarks.results import Result, show
from clickcal.calibration.fitting import refit
from clickcal.calibration.maps import Calibrator
from clickcal.calibration.sample import Coded, Sample
from clickcal.times import DAY, HOUR, MINUTE

MEAN_DELAY = 10 * MINUTE
NON_CLICKS_PER_CLICK = 5
SHIFT_HOUR = 30
QUIET, BUSY = 100_000, 854_000
"""Impressions a day. The second gives the format that shifts 7,000 clicks a day."""
SEEDS = range(100, 109)

Change = Callable[[np.ndarray, np.ndarray, Codes], np.ndarray]
"""The scores that a model gives, from the true rates, the hour and the segments."""


class Hour(NamedTuple):
    ratios: np.ndarray
    """Served / true clicks in the hour after a refit, for each format and then each device."""
    seconds: float
    published: bool


def replay(change: Change, seed: int, *, daily: int, hours: range, half_life: float | None = None) -> Iterator[Hour]:
    """Refit every hour on a sample of the last day, whose newest clicks have not all arrived."""
    rng = np.random.default_rng(seed)
    count = daily * hours.stop // 24
    x, codes = traffic(rng, count)
    ts, truth = np.linspace(0, hours.stop * HOUR, count, endpoint=False), expit(CENTRE + x)
    arrival = np.where(rng.random(count) < truth, ts + rng.exponential(MEAN_DELAY, count), np.inf)
    segments = {name: Coded(codes[name], value_names(name)) for name in BY}
    log = Sample(change(truth, ts / HOUR, codes), truth, np.ones(count), segments, ts)
    share, luck, current = NON_CLICKS_PER_CLICK * truth.mean(), rng.random(count), None
    for now in np.array(hours) * HOUR:
        rows = np.arange(*np.searchsorted(ts, [now - DAY, now]))
        rows = rows[(arrival[rows] <= now) | (luck[rows] < share)]
        drawn, clicked = log.take(rows), arrival[rows] <= now
        exposure = -np.expm1((ts[rows] - now) / MEAN_DELAY)
        window = Sample(drawn.score, clicked * 1.0, np.where(clicked, 1, 1 / share), drawn.segments, ts[rows], exposure)
        start = time.process_time()
        result = refit(window, BY, current=current, half_life=half_life)
        seconds = time.process_time() - start
        current = result.calibrator if result.publish else current
        following = np.arange(*np.searchsorted(ts, [now, now + HOUR]))
        ratios = _ratios(current, log.take(following), truth[following])
        yield Hour(ratios, seconds, result.publish)


def _ratios(calibrator: Calibrator, rows: Sample, truth: np.ndarray) -> np.ndarray:
    served = calibrator.apply(rows.score, rows.segments)
    columns = [rows.segments[name].codes for name in ("format", "device")]
    return np.concatenate([np.bincount(codes, served) / np.bincount(codes, truth) for codes in columns])


def steady(truth: np.ndarray, hour: np.ndarray, codes: Codes) -> np.ndarray:
    return truth


def one_format(truth: np.ndarray, hour: np.ndarray, codes: Codes) -> np.ndarray:
    return np.minimum(truth * np.where((hour >= SHIFT_HOUR) & (codes["format"] == 1), 1.24, 1), 1)


def two_formats(truth: np.ndarray, hour: np.ndarray, codes: Codes) -> np.ndarray:
    return one_format(truth, hour, codes) * np.where((hour >= SHIFT_HOUR) & (codes["format"] == 0), 0.85, 1)


def tenfold(truth: np.ndarray, hour: np.ndarray, codes: Codes) -> np.ndarray:
    return expit(logit(truth) + np.log(10) * (hour >= SHIFT_HOUR))


def hours_to_repair(ratios: np.ndarray) -> int:
    """Hours from the shift until the ratio is inside ±5% for good, given one ratio an hour from the shift on."""
    return int(np.flatnonzero(np.abs(ratios - 1) > 0.05).max(initial=-1)) + 1


def _after_shift(change: Change, seed: int, daily: int, hours: int, half_life: float | None = None) -> np.ndarray:
    span = range(SHIFT_HOUR, SHIFT_HOUR + hours)
    return np.array([hour.ratios for hour in replay(change, seed, daily=daily, hours=span, half_life=half_life)])


def _spread(hours: list[int]) -> str:
    return f"median {np.median(hours):g} h ({min(hours)} to {max(hours)})"


def run() -> Iterator[Result]:
    for case, change in {
        "A 24% shift on 7,000 clicks a day": one_format,
        "The same, beside a 0.85": two_formats,
    }.items():
        trials = [_after_shift(change, seed, BUSY, 24) for seed in SEEDS]
        ours = [hours_to_repair(ratios[:, 1]) for ratios in trials]
        flat = [hours_to_repair(_after_shift(change, seed, BUSY, 26, math.inf)[:, 1]) for seed in SEEDS[:3]]
        met = np.median(ours) <= 6 and np.median(flat) >= 3 * np.median(ours)
        measured = f"back inside ±5% in {_spread(ours)}; flat window {_spread(flat)}"
        yield Result(case, measured, "within 6 h, and 3x as soon", bool(met))
        errors = np.abs(np.concatenate(trials)[:, 2:4] - 1)
        yield Result(
            "The two formats that did not move", f"off by {errors.mean():.2%} on average, {errors.max():.1%} at most"
        )

    ours = [hours_to_repair(_after_shift(tenfold, seed, QUIET, 36).mean(axis=1)) for seed in SEEDS]
    yield Result("All odds jump tenfold, on 3,000 clicks a day", f"back inside ±5% in {_spread(ours)}")

    hours = [hour for seed in SEEDS[:4] for hour in replay(steady, seed, daily=QUIET, hours=range(24, 24 * 15))]
    moved = sum(np.abs(hour.ratios - 1).max() > 0.02 for hour in hours)
    yield Result(
        "A calibrated model, 4 x 14 days", f"a format or device off by over 2% after {moved} of {len(hours):,} refits"
    )
    yield Result(
        "One of those refits, on 18,000 rows", f"{1e3 * np.mean([hour.seconds for hour in hours]):.0f} ms of CPU"
    )


if __name__ == "__main__":
    show(run())
