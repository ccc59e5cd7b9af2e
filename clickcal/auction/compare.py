"""Run the same auctions under several sets of scores, and say what each set wins, earns and changes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clickcal.auction.engine import UNSOLD, Candidates, Rules, Sales, run_auctions
from clickcal.auction.estimates import Figures, estimate
from clickcal.auction.lineups import FOLDS, DrawnGroups, Lineup, LoggedRequests
from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import Floats, Ints
from clickcal.errors import ClickcalError

BID_SPREAD = 0.3
"""A simulated bid is exp(Normal(0, this)) a click."""
MAX_VALUES = 30
"""Segments listed per dimension; the smaller ones share one line."""
CURVE_POINTS = 50
_CANDIDATES_DRAWN, _MAX_DRAWS = 5_000_000, 64


class _Tally(NamedTuple):
    """What each request added, and the row that it counts for."""

    row: Ints
    wins: Floats
    clicks: Floats
    predicted: Floats
    value: Floats
    revenue: Floats
    changed: Floats


def compare_scores(
    scores: Mapping[str, ArrayLike],
    clicked: ArrayLike,
    segments: Mapping[str, Coded],
    *,
    truth: ArrayLike | None = None,
    seed: int = 0,
    request: Ints | None = None,
    bid: Floats | None = None,
    weight: Floats | None = None,
    user: Ints | None = None,
    candidates: int = 10,
    rules: Rules = Rules(),  # noqa: B008 - frozen
) -> dict[str, Any]:
    """Compare each set of scores with the first, on the same requests, bids and potential clicks.

    A click is worth its bid. Where `truth` gives the true click probabilities they join as the scores "true", and
    stand in for the labels, which removes the labels' noise. Without `request`, neighbouring rows compete in groups
    of `candidates`; without `bid`, bids are drawn. Whatever is drawn is drawn many times and averaged. Intervals come
    from folds of rows that never meet (or of users), so reusing a label in many draws does not narrow them.
    Budgets belong to the segment column `advertiser`.
    """
    named = {name: np.asarray(score, dtype=float) for name, score in scores.items()}
    outcome = np.asarray(clicked if truth is None else truth, dtype=float)
    if truth is not None:
        named["true"] = outcome
    if len(outcome) < 2:
        raise ClickcalError(f"An auction needs at least 2 rows, but got {len(outcome)}.")
    weight = np.ones(len(outcome)) if weight is None else weight
    source = DrawnGroups(candidates, weight) if request is None else LoggedRequests(request, weight)
    if rules.budget is not None:
        if "advertiser" not in segments:
            raise ClickcalError("A budget belongs to an advertiser, but the log has no column 'advertiser'.")
        if request is not None and np.ptp(weight):
            raise ClickcalError("A budget cannot be followed through requests of different weights.")
        rules = replace(rules, budget=rules.budget / float(weight.mean()))
    draws = int(np.clip(_CANDIDATES_DRAWN // len(outcome), 1, _MAX_DRAWS)) if request is None or bid is None else 1

    rng = np.random.default_rng(seed)
    drawn: dict[str, list[_Tally]] = {name: [] for name in named}
    requests = 0.0
    for _ in range(draws):
        lineup = source.draw(rng)
        rows = lineup.rows
        bids = rng.lognormal(0, BID_SPREAD, len(rows)) if bid is None else bid[rows]
        advertiser = None if rules.budget is None else segments["advertiser"].codes[rows]
        market = Candidates(lineup.starts, bids, outcome[rows], advertiser)
        share = lineup.weight / draws
        requests += float(share.sum())
        first = None
        for name, score in named.items():
            sales = run_auctions(market, score[rows], rules)
            first = first or sales
            drawn[name].append(_tally(lineup, market, score, sales, first, share))

    tallies = {name: _Tally(*map(np.concatenate, zip(*parts, strict=True))) for name, parts in drawn.items()}
    fold = (source.units if user is None else user) % FOLDS
    size = np.bincount(fold, weight, FOLDS) / weight.sum()
    everything = Coded(np.zeros(len(outcome), dtype=np.intp), ("all",))
    overall = _table(tallies, fold, size, everything)[0]["scores"]
    for name, figures in overall.items():
        figures["changed_share"] = figures["changed"] / requests
        figures["ratio"] = float(weight @ named[name] / (weight @ outcome)) if outcome.any() else None
    return {
        "simulated": True,
        "rows": len(outcome),
        "requests": round(requests),
        "draws": draws,
        "scores": overall,
        "segments": [
            {"dimension": dimension} | line
            for dimension, column in segments.items()
            for line in _table(tallies, fold, size, _largest(column, weight))
        ],
        "spend": {name: spend_curve([part.revenue for part in parts]) for name, parts in drawn.items()},
    }


def spend_curve(runs: list[Floats]) -> dict[str, list[float]]:
    """Cumulative charges (`y`), summed over the runs, against the share of their requests that has gone by (`x`)."""
    x = np.linspace(0, 1, CURVE_POINTS + 1)
    y = np.sum([np.append(0, charges.cumsum())[(x * len(charges)).astype(int)] for charges in runs], axis=0)
    return {"x": x.round(4).tolist(), "y": y.tolist()}


def _tally(lineup: Lineup, market: Candidates, score: Floats, sales: Sales, first: Sales, share: Floats) -> _Tally:
    """An unsold request adds nothing, unless the first scores sold it: that change counts for the row that lost."""
    sold = sales.winner != UNSOLD
    row = lineup.rows[np.where(sold, sales.winner, first.winner)]
    wins = share * sold
    clicks = wins * market.outcome[sales.winner]
    value = clicks * market.bid[sales.winner]
    changed = share * (sales.winner != first.winner)
    return _Tally(row, wins, clicks, wins * score[row], value, share * sales.charge, changed)


def _largest(column: Coded, weight: Floats) -> Coded:
    """The column with its values in order of size, and those past `MAX_VALUES` merged."""
    sizes = np.bincount(column.codes, weight, len(column.values))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    rank = np.full(len(sizes), MAX_VALUES)
    rank[order[:MAX_VALUES]] = np.arange(min(len(order), MAX_VALUES))
    rest = (f"({len(order) - MAX_VALUES:,} others)",) if len(order) > MAX_VALUES else ()
    return Coded(rank[column.codes], (*(column.values[code] for code in order[:MAX_VALUES]), *rest))


def _table(tallies: dict[str, _Tally], fold: Ints, size: Floats, column: Coded) -> list[dict[str, Any]]:
    """One line per value of the column, with each set of scores' figures."""
    used = size > 0
    sums: dict[str, Floats] = {}
    for name, tally in tallies.items():
        cell = column.codes[tally.row] * FOLDS + fold[tally.row]
        by_cell = [np.bincount(cell, measure, len(column.values) * FOLDS) for measure in tally[1:]]
        sums[name] = np.array(by_cell, dtype=float).reshape(len(by_cell), -1, FOLDS)[:, :, used]
    first = next(iter(sums.values()))
    return [
        {
            "value": value,
            "scores": {name: _figures(own[:, code], first[:, code], size[used]) for name, own in sums.items()},
        }
        for code, value in enumerate(column.values)
    ]


def _figures(own: Floats, first: Floats, size: Floats) -> Figures:
    """From sums per measure and fold. A `_change` is a paired difference, as a fraction of the first scores' total.

    `size` is each fold's share of the rows: a total divided by it is still the total, and uneven folds add no error.
    """
    wins, clicks, predicted, value, revenue, changed = own
    _, _, _, first_value, first_revenue, _ = first
    return (
        estimate("wins", wins, size)
        | estimate("clicks", clicks, size)
        | estimate("value", value, size)
        | estimate("revenue", revenue, size)
        | estimate("changed", changed, size)
        | estimate("cpc", revenue, clicks)
        | estimate("winner_ratio", predicted, clicks)
        | estimate("value_change", value - first_value, first_value)
        | estimate("revenue_change", revenue - first_revenue, first_revenue)
    )
