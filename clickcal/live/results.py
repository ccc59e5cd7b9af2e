"""What the service says about its models, and what it answers to an operator. Times are ISO 8601 in UTC."""

from typing import Literal

from clickcal.results import Result
from clickcal.storage.registry.alerts import AlertFields

Scores = Literal["raw", "calibrated"]
Severity = Literal["critical", "warning"]


class TimeRange(Result):
    start: str | None
    end: str | None


class HoldStatus(Result):
    """A segment whose clicks the map does not follow for now."""

    dimension: str
    value: str
    kind: str
    """`held` for a step in its clicks, and `gap` where they have nearly stopped."""
    start: str | None
    accept_at: str | None
    """When the map follows the step by itself, if it lasts. A gap is never followed."""


class ModelStatus(Result):
    """A model's traffic, map and jobs. All times but `last_batch` are in its event time."""

    model: str
    name: str
    outcome: str
    """What its scores predict."""
    live: bool
    """Whether it is the promoted model of its outcome."""
    previous_live: str | None
    """The model that undoing its promotion would bring back."""
    retired: bool
    held: bool
    """Whether a rollback keeps the jobs from publishing maps."""
    held_since: str | None
    version: int
    map_at: str | None
    """When the version that is served was published."""
    impressions: int
    first: str | None
    present: str | None
    last_batch: str | None
    dimensions: list[str]
    columns: list[str]
    """The stored columns that `by` accepts."""
    exclusions: list[TimeRange]
    holds: list[HoldStatus]
    jobs_done_through: str | None
    clicks_through: str | None
    judged_through: str | None
    last_refit: str | None
    refit_error: str | None
    warming_up: bool
    refits: int


class ServiceStatus(Result):
    """Each model's state, and the settings that they are judged by."""

    live: str | None
    live_models: dict[str, str]
    """By outcome."""
    previous_live: str | None
    models: list[ModelStatus]
    dimensions: list[str]
    unsent_columns: list[str]
    tolerance: float
    tolerances: dict[str, float]
    window: str
    refit_every: str
    job_errors: dict[str, str]


class AlertStatus(AlertFields):
    """An alert. While it fires, its summary and figures are kept current."""

    started: str
    ended: str | None
    onset: str | None
    """When the fault is estimated to have begun."""
    period_start: str | None
    period_end: str | None
    updated: str | None
    firing: bool
    severity: Severity
    runbook: str


class ActionResult(Result):
    """What came of an operator's action, and the model's state after it."""

    model: str
    action: str
    outcome: str
    """Such as `promoted`, `held` or `unchanged`."""
    live: str | None
    version: int
    held: bool
    decision: int | None = None
    """The id of its record."""
    previous: str | int | None = None
    """The model that was live, or the map version that was served."""
    verdict: str | None = None
    gate: int | None = None
    start: str | None = None
    end: str | None = None
    dimension: str | None = None
    note: str | None = None
    """What the operator must know or do next."""


class RefitResult(Result):
    """Whether a refit published a map, and why."""

    model: str
    published: bool
    version: int
    reason: str
    through: str | None = None
