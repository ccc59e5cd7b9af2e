"""What `train`, the workbench and the demo return."""

from typing import Any

from clickcal.charts import Chart
from clickcal.gate.results import Count, ReliabilityRow, SegmentReport, Verdict
from clickcal.results import Result


class PairedDifference(Result):
    """A model's log loss minus the chosen one's on the same rows, with its 95% interval."""

    difference: float
    low: float
    high: float
    crosses_zero: bool


class ModelAudit(Result):
    auc: float | None
    log_loss: float | None
    brier: float | None
    ece: float | None
    ratio: float | None
    reliability: list[ReliabilityRow] | None
    against_chosen: PairedDifference | None


class HardSegment(SegmentReport):
    """One model's figures on the rows with many missing numbers or an unseen category, or on the others."""

    model: str
    reliability: None = None


class WorstRow(Result):
    row: int
    """Its place in the input, from 1."""
    clicked: int
    score: float
    log_loss: float
    many_missing_numbers: str
    any_unseen_category: str
    features: dict[str, float | str | None]


class Audit(Result):
    models: dict[str, ModelAudit]
    segments: list[HardSegment]
    worst_rows: list[WorstRow]


class PartSize(Result):
    rows: int
    clicks: int


class TrainingSettings(Result):
    source: str
    shares: list[float]
    rounds: list[int]
    resamples: int


class Training(Audit):
    """The reference models' audit. `record`, `report` and `audit_rows` say where the run was saved, if it was."""

    source: str
    simulated: bool
    settings: TrainingSettings
    seed: int
    checksum: str
    split: dict[str, PartSize]
    select_log_loss: dict[str, float]
    chosen: str
    dimensions: list[str]
    charts: list[Chart]
    record: int | None = None
    report: str | None = None
    audit_rows: str | None = None


class HeldOutRow(Result):
    """A row that the workbench's model never saw, and the commonest values of each category."""

    source: str
    simulated: bool
    model: str
    index: int
    rows: int
    clicked: bool
    click_rate: float
    features: dict[str, float | str | None]
    suggestions: dict[str, list[str]]


class FaultyScores(Result):
    """A row's scores from a release that is off by `factor` in `segment`, before and after a map fitted to it."""

    segment: str
    factor: float
    affected: bool
    raw: float
    calibrated: float


class RowScores(Result):
    raw: float
    platt: float
    isotonic: float
    calibrated: float
    segments: dict[str, str]
    identity: bool
    """Whether the map found no error, and so changes no score."""
    faulty: FaultyScores


class SegmentRatios(Result):
    dimension: str
    value: str
    clicks: Count
    raw: float | None
    calibrated: float | None


class BotOutcome(Result):
    """The bot's segment, and the furthest that its served scores were from the truth in any five minutes."""

    dimension: str
    value: str
    worst_error: float


class DemoResult(Result):
    """A backtest's figures for the whole demo, and what came of each of its faults."""

    source: str
    impressions: Count
    clicks: Count
    refits: int
    log_loss: dict[str, float | None]
    alerts: list[dict[str, Any]]
    skew: dict[str, Any]
    repair_minutes: int | None
    """How long after the skew its segment was last served more than 5% from the truth, where that is known."""
    bot: BotOutcome | None
    ratios: list[SegmentRatios]
    gate: dict[str, Verdict]
    gate_reasons: dict[str, list[str]]
    auction: dict[str, Any]
