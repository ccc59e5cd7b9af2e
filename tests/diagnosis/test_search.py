"""The engine, on arrays."""

import numpy as np
import pytest
from scipy import stats

from clickcal.diagnosis.corrections import Corrections
from clickcal.diagnosis.evidence import Evidence, log_likelihood_ratio
from clickcal.diagnosis.rows import Categories, Numbers, SearchedRows
from clickcal.diagnosis.search import find_causes
from clickcal.diagnosis.wording import conjunction_text

ROWS = 30_000


class World:
    """Calibrated rows with a CTR near 25%. `echo` agrees with `os` on nine rows in ten."""

    def __init__(self, seed=0, rows=ROWS):
        self.rng = rng = np.random.default_rng(seed)
        self.truth = rng.beta(8, 24, rows)
        self.os, self.country, self.age = rng.integers(0, 3, rows), rng.integers(0, 12, rows), rng.uniform(0, 100, rows)
        echo = np.where(rng.random(rows) < 0.9, self.os, rng.integers(0, 3, rows))
        self.columns = [
            Categories("echo", echo, ("a", "b", "c")),
            Categories("os", self.os, ("ios", "android", "tv")),
            Categories("country", self.country, tuple("ABCDEFGHIJKL")),
            Numbers("age", self.age),
        ]
        self.clicked = rng.random(rows) < self.truth

    def rows(self, factor=1.0, weight=None, user=None):
        weight = np.ones(len(self.truth)) if weight is None else weight
        return SearchedRows(np.minimum(self.truth * factor, 0.99), self.clicked, weight, weight, user)

    def causes(self, factor=1.0, **extra):
        search = find_causes(self.rows(factor, **extra), self.columns)
        return [conjunction_text(sorted(each.conditions, key=lambda one: one.column.name)) for each in search.causes]


def test_the_gain_is_half_the_g_statistic():
    expected = stats.power_divergence([130, 870], [100, 900], lambda_="log-likelihood").statistic / 2
    assert log_likelihood_ratio(1000, 100, 130) == pytest.approx(expected)


def test_a_cause_is_named_and_its_echo_is_not():
    world = World()
    assert world.causes() == []
    assert world.causes(np.where(world.os == 2, 1.5, 1)) == ["os is tv"]
    assert world.causes(np.where(world.os != 2, 0.7, 1)) == ["os is android or ios"]
    assert world.causes(np.where(world.country != 2, 0.6, 1)) == ["country is not C"]
    assert world.causes(1.3) == ["all rows"]


def test_lists_crosses_and_ranges_with_round_edges():
    world = World(1)
    assert world.causes(np.where(world.country % 4 == 1, 0.6, 1)) == ["country is B, F or J"]
    crossed = (world.os == 0) & (world.age >= 20) & (world.age < 60)
    assert world.causes(np.where(crossed, 0.3, 1)) == ["age is at least 20 and under 60 and os is ios"]


@pytest.mark.parametrize("overall", [0.7, 1.3])
def test_a_cause_is_told_from_an_overall_error(overall):
    world = World(2)
    assert sorted(world.causes(overall * np.where(world.country == 3, overall, 1))) == ["all rows", "country is D"]


def test_two_overlapping_causes_are_both_named():
    world = World(3)
    factor = np.where(world.os == 1, 1.4, 1) * np.where(world.age < 30, 0.5, 1)
    assert sorted(world.causes(factor)) == ["age is under 30", "os is android"]


def test_scores_of_zero_and_rows_without_clicks_are_causes():
    world = World(4)
    world.clicked &= world.country != 0
    assert sorted(world.causes(np.where(world.country == 5, 0, 1))) == ["country is A", "country is F"]


def test_one_heavy_user_or_row_is_no_cause_and_hides_none():
    world = World(5)
    user, weight = np.arange(ROWS) // 5, np.ones(ROWS)
    bot = np.flatnonzero(world.country == 7)[:1500]
    user[bot], world.clicked[bot] = 0, True
    assert world.causes() != []
    assert world.causes(user=user) == []
    assert world.causes(np.where(world.country == 2, 1.6, 1), user=user) == ["country is C"]
    world = World(5)
    weight[np.flatnonzero(world.clicked)[:3]] = 2000
    assert world.causes(weight=weight) == []


def test_heavy_tailed_weights_are_not_taken_for_sampled_non_clicks():
    for seed in range(8):
        world = World(seed, rows=8000)
        world.truth /= 6
        world.clicked = world.rng.random(8000) < world.truth
        assert world.causes(weight=1 + world.rng.pareto(1.1, 8000)) == []


def test_overconfidence_is_named_at_both_ends():
    world = World(7, rows=60_000)
    factor = (world.truth / 0.25) ** 0.6
    search = find_causes(world.rows(factor), [Numbers("score", world.truth * factor)])
    ratios = [cause.totals.ratio for cause in search.causes]
    assert min(ratios) < 0.85 and max(ratios) > 1.15


def test_the_dispersion_is_the_variance_of_sampled_and_clustered_clicks():
    rng = np.random.default_rng(0)
    chance, user = rng.beta(4, 36, 6000), np.arange(6000) // 20
    errors, variances = [], []
    for _ in range(400):
        clicked = rng.random(6000) < chance * rng.gamma(4, 1 / 4, 300)[user]
        kept = clicked | (rng.random(6000) < 0.25)
        weight = np.where(clicked, 1.0, 4.0)[kept]
        rows = SearchedRows(chance[kept], clicked[kept], weight, weight, user[kept])
        totals = Evidence(rows, rows.chance).totals(np.ones(len(rows), bool))
        errors.append(totals.clicks - totals.expected)
        variances.append(totals.dispersion * (chance * (1 - chance)).sum())
    assert np.mean(variances) == pytest.approx(np.var(errors), rel=0.2)


def test_corrections_make_each_cause_add_up():
    world = World(6)
    masks = [world.os == 0, world.age < 50]
    rows = world.rows(np.where(masks[0], 0.5, 1) * np.where(masks[1], 1.5, 1))
    corrected = Corrections(rows, masks).chances()
    for mask in masks:
        assert corrected[mask].sum() == pytest.approx(rows.clicked[mask].sum(), rel=0.005)
