"""A market's result, with what it takes to repeat it and to show it."""

from typing import TYPE_CHECKING, Any

from clickcal.auction import report
from clickcal.auction.labels import compared, label
from clickcal.auction.results import AuctionComparison, ColdStart, Pacing, Replay
from clickcal.charts import Chart, fragment
from clickcal.results import Result

if TYPE_CHECKING:
    import pandas as pd


class AuctionRun(Result):
    market: str
    simulated: bool
    settings: dict[str, Any]
    seed: int
    checksum: str
    """SHA-256 of the numbers that the run worked on."""
    labels: dict[str, str]
    """A plain name for each set of scores, policy or scenario."""
    charts: list[Chart]
    record: int | None = None
    report: str | None = None
    """If the run was saved: its record's id, and the path of its HTML report."""

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each set of scores, policy or scenario."""
        import pandas as pd

        rows = compared(self).items()
        return pd.json_normalize([{"name": name, "label": self.labels[name], **own} for name, own in rows])

    def _repr_html_(self) -> str:
        return fragment(report.title(self), [*report.sections(self), {"charts": self.charts}])


class ComparisonRun(AuctionRun, AuctionComparison):
    """The skewed market, or a log whose rows compete with each other."""


class ReplayRun(AuctionRun, Replay):
    """A log with `market_price`."""


class PacingRun(AuctionRun, Pacing):
    """The pacing market."""


class ColdStartRun(AuctionRun, ColdStart):
    """The cold-start market."""


_RUNS: dict[type[Result], type[AuctionRun]] = {
    AuctionComparison: ComparisonRun,
    Replay: ReplayRun,
    Pacing: PacingRun,
    ColdStart: ColdStartRun,
}


def as_run(result: Result, *, market: str, settings: dict[str, Any], seed: int, checksum: str) -> AuctionRun:
    labels = {name: label(name) for name in compared(result)}
    fields: dict[str, Any] = {"market": market, "simulated": True, "settings": {"market": market} | settings, **result}
    return _RUNS[type(result)](**fields, seed=seed, checksum=checksum, labels=labels, charts=report.charts(result))
