"""Alerts, firing and past."""

from typing import Any, Literal, TypedDict, Unpack

from sqlalchemy import select, update

from clickcal.results import Result
from clickcal.storage.registry.models import ModelTables
from clickcal.storage.registry.schema import alerts
from clickcal.storage.registry.session import given
from clickcal.times import iso

Moved = Literal["scores", "clicks"]


class AlertFacts(TypedDict, total=False):
    """What can change while an alert is firing. See `Alert`."""

    summary: str
    ratio: float | None
    onset: float | None
    period_start: float | None
    period_end: float | None
    moved: Moved | None
    cause: str | None
    cause_where: str | None
    misplaced_clicks: float | None
    misplaced_value: float | None


class AlertFields(Result):
    """An alert without its times, which the registry keeps as numbers and the service sends as text."""

    id: int
    model: str | None
    name: str
    scores: str | None
    dimension: str | None
    value: str | None
    summary: str
    ratio: float | None
    """The size from `period_start` to `period_end`: predicted / realised clicks, or new / old scores in ScoreShift."""
    moved: Moved | None
    """Whether it was the scores or the clicks that changed."""
    cause: str | None
    cause_where: str | None
    """The cause's rows, as an SQL condition."""
    misplaced_clicks: float | None
    misplaced_value: float | None


class Alert(AlertFields):
    """Times are in the model's event time, or on the wall clock for an alert on the service's health."""

    started: float
    ended: float | None
    onset: float | None
    """When the fault is estimated to have begun, which is before the alert `started`."""
    period_start: float | None
    period_end: float | None
    updated: float | None

    def with_iso_times(self) -> dict[str, Any]:
        return {name: value if name in AlertFields._names else iso(value) for name, value in self.items()}


class AlertTables(ModelTables):
    def raise_alert(
        self,
        model: str | None,
        name: str,
        *,
        scores: str | None = None,
        dimension: str | None = None,
        value: str | None = None,
        started: float,
        **facts: Unpack[AlertFacts],
    ) -> int:
        """The alert's id. One that is firing already keeps its start, and takes the facts as of `started`.

        An alert on the service has no model.
        """
        subject = {"model": model, "name": name, "scores": scores, "dimension": dimension, "value": value}
        with self.transaction():
            for (firing,) in self._rows(select(alerts.c.id).filter_by(**subject, ended=None)):
                self.update_alert(firing, started, **facts)
                return firing
            ended = started if model and self.retired(model) else None  # retired while its job ran
            return self._add(alerts, **subject, started=started, ended=ended, updated=started, **facts)

    def update_alert(self, id: int, now: float, **facts: Unpack[AlertFacts]) -> None:
        """Change some facts of a firing alert. Nothing is written if they are as before."""
        with self.transaction():
            for known in self._rows(select(alerts).filter_by(id=id, ended=None)):
                if any(getattr(known, name) != fact for name, fact in facts.items()):
                    self._run(update(alerts).filter_by(id=id).values(**facts, updated=now))

    def end_alert(self, id: int, ended: float) -> None:
        self._run(update(alerts).filter_by(id=id, ended=None).values(ended=ended))

    def alerts(self, model: str | None = None, firing: bool | None = None) -> list[Alert]:
        """In the order they were raised."""
        query = select(*alerts.c[tuple(Alert._names)]).filter_by(**given(model=model)).order_by(alerts.c.id)
        if firing is not None:
            query = query.where(alerts.c.ended.is_(None) if firing else alerts.c.ended.is_not(None))
        return [Alert(**row._asdict()) for row in self._rows(query)]
