"""What a diagnosis says. A ratio is predicted over real clicks, and is `None` without clicks."""

from typing import Any, Literal

from clickcal.calibration.read_stats import ReadStats
from clickcal.results import Result


class Slice(Result):
    """Some rows, with their ratio and its 95% interval."""

    label: str
    ratio: float | None
    low: float
    high: float | None
    clicks: float
    in_finding: bool
    """Whether most of the rows belong to the finding."""


class Breakdown(Result):
    """The ratio along one of a finding's columns, in the rows that meet its other conditions."""

    column: str
    slices: list[Slice]


class Finding(Result):
    """Rows whose scores are off, and not merely through their overlap with another finding."""

    text: str
    """One plain sentence."""
    where: str
    """A SQL condition on the log's own columns, in DuckDB's dialect."""
    ratio: float | None
    low: float
    high: float | None
    """The ends of a 95% interval that allows for the search, for weights and for correlated users."""
    clicks: float
    """The real clicks of the rows."""
    expected: float
    """Their predicted clicks, less those that have not had time to arrive."""
    misplaced_clicks: float
    """|expected − clicks|"""
    impressions: float
    share: float
    """Of all impressions."""
    label: str
    """The condition in words."""
    columns: list[str]
    """The columns in the condition, under the names that `by` takes."""
    value_ratio: float | None = None
    misplaced_value: float | None = None
    """With `bid`: Σ bid × score over Σ bid × clicked, and the size of their difference."""
    breakdowns: list[Breakdown] | None = None


class SkippedColumn(Result):
    """A column that was not searched."""

    column: str
    reason: Literal["id", "leak", "type"]
    text: str


class Diagnosis(Result):
    """Where the scores are off, worst finding first: by misplaced value with `bid`, else by misplaced clicks."""

    _rows = "findings"

    findings: list[Finding]
    next_steps: list[str]
    text: str
    """The result in one sentence."""
    searched: list[str]
    left_out: list[SkippedColumn]
    impressions: float
    clicks: float
    ratio: float | None
    """Of all rows."""
    tolerance: float
    """A smaller error is no finding."""
    model: str | None
    scores: str
    """`raw` or `calibrated`."""
    outcome: str
    notes: list[str]
    read: ReadStats | None = None
    """For a log: what was read, as in a report."""

    def to_frame(self) -> Any:
        """A pandas table with one row for each finding."""
        import pandas as pd

        names = [name for name in (self.findings[0] if self.findings else Finding._names) if name != "breakdowns"]
        return pd.DataFrame(self.findings, columns=names)

    def _repr_html_(self) -> str:
        from clickcal.charts import fragment
        from clickcal.diagnosis.report import sections, title

        return fragment(title(self), sections(self))
