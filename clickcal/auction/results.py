"""What a run of auctions says. `_low` and `_high` are the ends of a 95% interval."""

from collections.abc import Mapping

from clickcal.results import Result


class SpendCurve(Result):
    """The charges so far (`y`) against the share of the requests that has gone by (`x`)."""

    x: list[float]
    y: list[float]


class Winnings(Result):
    """What one set of scores wins. A `_change` is the paired difference from the first set, as a fraction of it."""

    wins: float | None
    wins_low: float | None
    wins_high: float | None
    clicks: float | None
    clicks_low: float | None
    clicks_high: float | None
    value: float | None
    """Σ bid × clicks: what the clicks were worth to the advertisers."""
    value_low: float | None
    value_high: float | None
    revenue: float | None
    """What they paid."""
    revenue_low: float | None
    revenue_high: float | None
    changed: float | None
    """Auctions with another winner than under the first set of scores."""
    changed_low: float | None
    changed_high: float | None
    cpc: float | None
    cpc_low: float | None
    cpc_high: float | None
    winner_ratio: float | None
    """Predicted over real clicks, on the winners."""
    winner_ratio_low: float | None
    winner_ratio_high: float | None
    value_change: float | None
    value_change_low: float | None
    value_change_high: float | None
    revenue_change: float | None
    revenue_change_low: float | None
    revenue_change_high: float | None


class TotalWinnings(Winnings):
    changed_share: float
    ratio: float | None
    """Predicted over real clicks, on all rows."""


class SegmentWinnings(Result):
    dimension: str
    value: str
    scores: dict[str, Winnings]


class AuctionComparison(Result):
    """The same auctions under several sets of scores."""

    simulated: bool
    rows: int
    requests: int
    draws: int
    scores: Mapping[str, TotalWinnings]
    segments: list[SegmentWinnings]
    spend: dict[str, SpendCurve]
    notes: list[str]


class ReplayedWinnings(TotalWinnings):
    """What one set of bids wins in a logged market."""

    spend: float | None
    """Σ market price / 1000 over the wins. It equals `revenue`."""
    spend_low: float | None
    spend_high: float | None
    surplus: float | None
    """Value less spend."""
    surplus_low: float | None
    surplus_high: float | None
    surplus_gain: float | None
    """The paired difference from the raw bids' surplus, in money."""
    surplus_gain_low: float | None
    surplus_gain_high: float | None


class WonRows(Result):
    wins: float
    clicks: float
    value: float
    spend: float


class Replay(AuctionComparison):
    """Raw and calibrated bids against a log's market prices. `scores` has a budget only if one was given."""

    scores: Mapping[str, ReplayedWinnings]
    without_budget: Mapping[str, ReplayedWinnings]
    with_budget: Mapping[str, ReplayedWinnings]
    budget: float
    """Of all advertisers together."""
    won_by: dict[str, WonRows]
    """Without a budget, the rows won by `both` sets of bids, by `raw_only` and by `calibrated_only`."""
    raised_share: float
    """The share of the rows whose bid the map raises."""


class PolicyFigures(Result):
    """A bidding policy's means over the drawn markets."""

    spend: float | None
    spend_low: float | None
    spend_high: float | None
    value: float | None
    value_low: float | None
    value_high: float | None
    surplus: float | None
    surplus_low: float | None
    surplus_high: float | None
    clicks: float | None
    clicks_low: float | None
    clicks_high: float | None
    wins: float | None
    wins_low: float | None
    wins_high: float | None
    cpc: float | None
    cpc_low: float | None
    cpc_high: float | None


class AdvertiserFigures(PolicyFigures):
    policy: str
    click_value: float


class Pacing(Result):
    requests: int
    policies: dict[str, PolicyFigures]
    advertisers: list[AdvertiserFigures]
    spend: dict[str, SpendCurve]


class Rounds(Result):
    """One entry per round."""

    new_share: list[float]
    ratio: list[float]


class Scenario(Result):
    """Expected values, from the true click probabilities. A `_change` is from the scenario without exploration."""

    value: float
    revenue: float
    clicks: float
    ratio: float
    """Of the scores served, on the ads shown."""
    new_share: float
    """The new advertiser's share of the wins."""
    explored: int
    exploration_cost: float
    """What the requests that were given away would have earned."""
    rounds: Rounds
    value_change: float
    revenue_change: float


class ColdStart(Result):
    requests: int
    scenarios: dict[str, Scenario]
    spend: dict[str, SpendCurve]
