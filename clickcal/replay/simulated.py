"""Simulated ad traffic whose true click probabilities are known. The CTR is near 3%."""

import numpy as np
import pandas as pd
from scipy.special import expit

from clickcal.calibration.segments import Floats
from clickcal.times import MINUTE

DIMENSIONS = ("device", "format", "country", "advertiser")
_COUNTRIES = "US GB DE FR JP BR IN CA AU ES IT MX NL SE KR PL TR NO ZA AR".split()  # noqa: SIM905
_ADVERTISERS = 173
"""With the other dimensions, 200 segments."""


def _tail(count: int) -> Floats:
    """Volumes that fall with rank and add up to 1."""
    volumes = 1 / np.arange(12.0, count + 12)
    return volumes / volumes.sum()


# Each dimension's values, their relative volumes, and their effects on the log odds of a click.
_WORLD = {
    "device": (["mobile", "desktop", "tablet"], np.array([0.6, 0.3, 0.1]), np.array([0.1, -0.2, 0])),
    "format": (
        ["video", "image", "carousel", "native"],
        np.array([0.22, 0.46, 0.18, 0.14]),
        np.array([0.2, -0.08, 0.05, -0.1]),
    ),
    "country": (
        _COUNTRIES,
        np.r_[0.35, 0.2, 0.45 * _tail(len(_COUNTRIES) - 2)],
        0.2 * np.sin(2.4 * np.arange(len(_COUNTRIES))),
    ),
    "advertiser": (
        [f"adv{number:03}" for number in range(1, _ADVERTISERS + 1)],
        _tail(_ADVERTISERS),
        0.35 * np.sin(2.4 * np.arange(_ADVERTISERS)),
    ),
}


def simulate(rows: int, *, start: float, seconds: float, seed: int, part: int = 0) -> pd.DataFrame:
    """Impressions in time order, scored by a perfect model: `score` equals `truth`.

    `ts` is in epoch seconds, and `delay` is how long the click takes if there is one: two minutes on average, and six
    on video. Different `part`s of one `seed` are independent and share no id.
    """
    rng = np.random.default_rng([seed, part])
    frame = pd.DataFrame({"id": f"s{seed}-{part}-" + pd.RangeIndex(rows).astype(str)})
    frame["ts"] = start + np.floor(np.sort(rng.uniform(0, seconds, rows)) * 1000) / 1000
    log_odds = rng.normal(-3.75, 0.7, rows)
    for dimension, (values, volumes, effects) in _WORLD.items():
        codes = rng.choice(len(values), rows, p=volumes / volumes.sum())
        frame[dimension] = pd.Categorical.from_codes(codes, values)
        log_odds += effects[codes]
    frame["score"] = frame["truth"] = expit(log_odds)
    frame["clicked"] = rng.random(rows) < frame["truth"]
    frame["delay"] = rng.exponential(np.where(frame["format"] == "video", 6 * MINUTE, 2 * MINUTE))
    return frame


def clicks_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The click log that these impressions give rise to."""
    clicked = rows[rows["clicked"]]
    return pd.DataFrame({"id": clicked["id"], "ts": (clicked["ts"] + clicked["delay"]).round(3)})
