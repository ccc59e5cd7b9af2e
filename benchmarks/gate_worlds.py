"""Simulated logs whose true click rates are known, for the gate's benchmarks and tests."""

from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from clickcal.calibration.segments import BAND, BAND_NAMES, Segment, band_of
from clickcal.calibration.summary import Bins, Summary
from clickcal.storage.sql import CLICK_SUMS, IMPRESSION_SUMS, bin_sql, connect

SHARES = {
    "device": np.array([0.6, 0.3, 0.1]),
    "format": np.array([0.4, 0.25, 0.2, 0.15]),
    "country": 1 / np.arange(1, 21) / (1 / np.arange(1, 21)).sum(),
}
NAMES = {"device": ["mobile", "desktop", "tablet"], "format": ["image", "video", "native", "text"]}
BY = list(SHARES)


def names_of(shares):
    return {name: NAMES.get(name) or [f"{name[0]}{i}" for i in range(len(shares[name]))] for name in shares}


def equal(count):
    return np.full(count, 1 / count)


class World:
    """Impressions with about `clicks` expected clicks. True rates are log-normal around `rate` in every segment."""

    def __init__(self, rng, clicks, *, rate=0.03, shares=SHARES):
        self.rng, self.size = rng, round(clicks / rate)
        self.truth = np.minimum(rate * np.exp(0.7 * rng.standard_normal(self.size) - 0.7**2 / 2), 0.7)
        self.codes = {name: rng.choice(len(each), self.size, p=each).astype(np.int32) for name, each in shares.items()}
        self.names = names_of(shares)

    def is_in(self, dimension, value):
        return self.codes[dimension] == self.names[dimension].index(value)

    def log(self, score=None, *, chance=None, **more):
        """The rows with these scores, and with clicks newly drawn from `chance`. Both are the truth by default."""
        clicked = self.rng.random(self.size) < (self.truth if chance is None else chance)
        segments = {name: pa.DictionaryArray.from_arrays(self.codes[name], self.names[name]) for name in self.codes}
        score = np.minimum(self.truth if score is None else score, 1)
        return pa.table({"score": score, "clicked": clicked.astype(np.int8)} | segments | more)

    def log_with_users(self, *, rows_each=200):
        """Users differ in activity, and in a taste for clicking that the scores do not know but get right on average.

        Each keeps one value of every dimension but the format.
        """
        count = self.size // rows_each
        activity = self.rng.lognormal(0, 1, count)
        user = self.rng.choice(count, self.size, p=activity / activity.sum())
        for name in self.codes.keys() - {"format"}:
            self.codes[name] = self.codes[name][:count][user]
        taste = self.rng.uniform(-1, 1, count)[user]
        return self.log(chance=self.truth + taste * self.truth * (1 - self.truth), user=user)


class Cells:
    """The same traffic as counts per segment and score, so that a trial takes milliseconds at any number of clicks.

    Change `score`, `truth` or `kept` (the share of non-clicks in the log) before the first draw.
    """

    def __init__(self, clicks, *, rate=0.02, shares=SHARES, levels=40):
        grid = np.indices([levels, *map(len, shares.values())]).reshape(len(shares) + 1, -1)
        self.codes = dict(zip(shares, grid[1:], strict=True))
        self.names = names_of(shares)
        normal = np.linspace(-3, 3, levels)[grid[0]]
        self.share = np.exp(-(normal**2) / 2) * np.prod([shares[name][self.codes[name]] for name in shares], axis=0)
        self.share /= self.share.sum()
        self.truth = rate * np.exp(0.7 * normal - 0.7**2 / 2)
        self.score, self.kept, self.size = self.truth.copy(), 1.0, round(clicks / (self.share @ self.truth))

    is_in = World.is_in

    def draw(self, rng):
        """Each cell's clicks, and its non-clicks that are in the log."""
        impressions = rng.multinomial(self.size, self.share)
        clicks = rng.binomial(impressions, self.truth)
        return clicks, rng.binomial(impressions - clicks, self.kept)

    @cached_property
    def _terms(self):
        """What one click and one non-click of each cell add to each sum, by the product's own SQL."""
        with connect() as connection:
            connection.register("cells", pa.table({"score": self.score}))

            def terms(sums, weight):
                values = ", ".join(f"{term} AS {name}" for name, term in sums.items())
                return connection.sql(f"SELECT {values} FROM cells, (SELECT {weight:e} AS weight)").fetchnumpy()

            click, miss = terms(IMPRESSION_SUMS | CLICK_SUMS, 1), terms(IMPRESSION_SUMS, 1 / self.kept)
            return click, miss, terms({"bin": bin_sql()}, 1)["bin"]

    def summary(self, clicks, misses):
        """What `summarise` gives for these counts as rows."""
        click, miss, bins = self._terms
        cells = {name: clicks * click[name] + misses * miss.get(name, 0) for name in click}
        groups = {"overall": (np.zeros(len(bins), int), ["all"]), BAND: (band_of(self.score), BAND_NAMES)}
        groups |= {name: (self.codes[name], self.names[name]) for name in self.codes}
        segments = [Segment(dimension, value) for dimension, (_, values) in groups.items() for value in values]
        sums = {
            name: np.concatenate([np.bincount(codes, cell, len(values)) for codes, values in groups.values()])
            for name, cell in cells.items()
        }
        filled = sums["impressions"] > 0
        return Summary(
            list(compress(segments, filled)),
            {name: each[filled] for name, each in sums.items()},
            Bins.of(bins, cells["impressions"], cells["predicted"], cells["clicks"]),
        )
