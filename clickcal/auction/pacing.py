"""The pacing market: three advertisers on small budgets, and traffic that gets better as the day goes on."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clickcal.auction.compare import spend_curve
from clickcal.auction.engine import UNSOLD, Candidates, Rules, run_auctions
from clickcal.auction.estimates import estimate
from clickcal.auction.options import PacingOptions
from clickcal.calibration.segments import Floats

CLICK_VALUES = np.array([1.5, 2.0, 2.5])
FLAT_BID = 0.12


class Policy(NamedTuple):
    """Bids estimate × click value × multiplier an impression, or `FLAT_BID` whatever the request."""

    flat: bool = False
    pacing: bool = False
    multiplier: float = 1.0


POLICIES = {
    "flat": Policy(flat=True),
    "value": Policy(),
    "value_paced": Policy(pacing=True),
    "value_paced_halfbid": Policy(pacing=True, multiplier=0.5),
}


class _Day(NamedTuple):
    candidates: Candidates
    estimate: Floats
    clicked: Floats


def run_pacing(options: PacingOptions, seed: int) -> tuple[dict[str, Any], list[Floats]]:
    """Each policy's mean over the same drawn days, with intervals from their spread. Also returns the days' data."""
    rng = np.random.default_rng(seed)
    days = [_draw_day(rng, options.requests) for _ in range(options.runs)]
    policies = dict(POLICIES)
    if options.model_fields_set & {"pacing", "multiplier"}:
        policies["custom"] = Policy(pacing=options.pacing, multiplier=options.multiplier)

    result: dict[str, Any] = {"requests": options.requests, "policies": {}, "advertisers": [], "spend": {}}
    for name, policy in policies.items():
        rules = Rules(options.reserve, policy.multiplier, options.budget, policy.pacing, per_click=False)
        sums, charges = zip(*(_play(day, policy, rules) for day in days), strict=True)
        by_advertiser = np.array(sums)
        result["policies"][name] = _figures(by_advertiser.sum(axis=2))
        result["advertisers"] += [
            {"policy": name, "click_value": float(worth)} | _figures(by_advertiser[:, :, index])
            for index, worth in enumerate(CLICK_VALUES)
        ]
        result["spend"][name] = spend_curve([charge / options.runs for charge in charges])
    return result, [array for day in days for array in (day.candidates.outcome, day.estimate)]


def _draw_day(rng: np.random.Generator, requests: int) -> _Day:
    shape = (requests, len(CLICK_VALUES))
    time = np.arange(requests)[:, None] / requests
    truth = (rng.beta(2, 15, shape) * (0.45 + 1.4 * time)).clip(0.001, 0.7).ravel()
    estimated = (truth * rng.lognormal(0, 0.35, truth.size)).clip(0.001, 0.95)
    advertiser = np.tile(np.arange(len(CLICK_VALUES)), requests)
    starts = np.arange(requests) * len(CLICK_VALUES)
    candidates = Candidates(starts, CLICK_VALUES[advertiser], truth, advertiser, rng.uniform(0.025, 0.12, requests))
    return _Day(candidates, estimated, (rng.random(truth.size) < truth).astype(float))


def _play(day: _Day, policy: Policy, rules: Rules) -> tuple[Floats, Floats]:
    """Each advertiser's wins, spend, expected click value and drawn clicks; and each request's charge."""
    market, score = day.candidates, day.estimate
    if policy.flat:
        market, score = replace(market, bid=np.full(len(score), FLAT_BID)), np.ones(len(score))
    sales = run_auctions(market, score, rules)
    sold = sales.winner != UNSOLD
    rows = sales.winner[sold]
    measures = (None, sales.charge[sold], day.candidates.bid[rows] * market.outcome[rows], day.clicked[rows])
    sums = [np.bincount(rows % len(CLICK_VALUES), measure, len(CLICK_VALUES)) for measure in measures]
    return np.array(sums, dtype=float), sales.charge


def _figures(by_day: Floats) -> dict[str, float | None]:
    wins, spend, value, clicks = by_day.T
    return (
        estimate("spend", spend)
        | estimate("value", value)
        | estimate("surplus", value - spend)
        | estimate("clicks", clicks)
        | estimate("wins", wins)
        | estimate("cpc", spend, clicks)
    )
