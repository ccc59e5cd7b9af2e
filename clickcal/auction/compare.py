"""Run the same auctions under several sets of scores, and say what each set wins, earns and changes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from clickcal.auction.engine import AdRequests, AuctionRules, run_auctions
from clickcal.auction.groupings import DrawnGroups, LoggedRequests
from clickcal.auction.results import AuctionComparison
from clickcal.auction.tables import Folds, RequestTotals, spend_curve
from clickcal.calibration.ratios import sums_by
from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import Floats, Ints
from clickcal.errors import ClickcalError

BID_SPREAD = 0.3
"""A simulated bid is exp(Normal(0, this)) a click."""
BINDING_BUDGETS = (
    "Where a budget runs out, calibration can lose: the spend is then fixed, and what counts is buying clicks cheaply."
    " Scores that are too low act as a discount on the bids, which stretches the budget, and calibration removes it."
    " Lower the bids on purpose, with the multiplier, to get it back."
)
_CANDIDATES_DRAWN, _MAX_DRAWS = 5_000_000, 64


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
    rules: AuctionRules = AuctionRules(),  # noqa: B008 - frozen
) -> AuctionComparison:
    """Compare each set of scores with the first, on the same requests, bids and potential clicks.

    A click is worth its bid. Where `truth` gives the true click probabilities they join as the scores "true", and
    stand in for the labels, which removes the labels' noise. Without `request`, neighbouring rows compete in groups
    of `candidates`; without `bid`, bids are drawn. Whatever is drawn is drawn many times and averaged. Intervals come
    from folds of rows that never meet (or of users), so reusing a label in many draws does not narrow them.
    Budgets belong to the segment column `advertiser`.
    """
    named = {name: np.asarray(score, dtype=float) for name, score in scores.items()}
    clicks = np.asarray(clicked if truth is None else truth, dtype=float)
    if truth is not None:
        named["true"] = clicks
    if len(clicks) < 2:
        raise ClickcalError(f"An auction needs at least 2 rows, but got {len(clicks)}.")
    weight = np.ones(len(clicks)) if weight is None else weight
    source = DrawnGroups(candidates, weight) if request is None else LoggedRequests(request, weight)
    if rules.budget is not None:
        if "advertiser" not in segments:
            raise ClickcalError("A budget belongs to an advertiser, but the log has no column 'advertiser'.")
        if request is not None and np.ptp(weight):
            raise ClickcalError("A budget cannot be followed through requests of different weights.")
        rules = replace(rules, budget=rules.budget / float(weight.mean()))
    draws = int(np.clip(_CANDIDATES_DRAWN // len(clicks), 1, _MAX_DRAWS)) if request is None or bid is None else 1

    rng = np.random.default_rng(seed)
    drawn: dict[str, list[RequestTotals]] = {name: [] for name in named}
    requests, binding = 0.0, False
    for _ in range(draws):
        grouping = source.draw(rng)
        rows = grouping.rows
        bids = rng.lognormal(0, BID_SPREAD, len(rows)) if bid is None else bid[rows]
        advertiser = None if rules.budget is None else segments["advertiser"].codes[rows]
        market = AdRequests(grouping.starts, bids, clicks[rows], advertiser)
        share = grouping.weight / draws
        requests += float(share.sum())
        first = None
        for name, score in named.items():
            awards = run_auctions(market, score[rows], rules)
            first = first or awards
            drawn[name].append(RequestTotals.of(grouping, market, score, awards, first, share))
            if advertiser is not None and rules.budget is not None:
                binding |= budget_binds(spend_by(advertiser, awards.winner, awards.charge), rules.budget)

    totals = {name: RequestTotals(*map(np.concatenate, zip(*parts, strict=True))) for name, parts in drawn.items()}
    folds = Folds(source.units if user is None else user, weight)
    return AuctionComparison(
        simulated=True,
        rows=len(clicks),
        requests=round(requests),
        draws=draws,
        scores=folds.overall(totals, named, clicks, requests),
        segments=folds.by_segment(totals, segments),
        spend={name: spend_curve([part.revenue for part in parts]) for name, parts in drawn.items()},
        notes=[BINDING_BUDGETS] * binding,
    )


def spend_by(advertiser: Ints, winner: Ints, charge: Floats) -> Floats:
    """Each advertiser's charges. An unsold request has none."""
    return sums_by(advertiser[winner], charge, int(advertiser.max()) + 1)


def budget_binds(spent: Floats, budget: Floats | float) -> bool:
    """Whether some advertiser has all but used up its budget."""
    return bool(((spent > 0) & (spent >= 0.9 * budget)).any())
