"""The state of a running service, its models and its alerts."""

from clickcal.calibration.segments import dimension_name
from clickcal.errors import NotFoundError
from clickcal.live.progress import ClickRecord
from clickcal.live.results import AlertStatus, HoldStatus, ModelStatus, ServiceStatus, Severity, TimeRange
from clickcal.live.runtime import Runtime
from clickcal.storage.registry.alerts import Alert
from clickcal.storage.registry.models import LIVE
from clickcal.times import format_duration, iso

_CRITICAL_WHEN_LIVE = {"ClickFeedStalled", "SuspectClicks", "RefitFailing", "RefitStalled", "JobFailing"}


def real_name(runtime: Runtime, name: str) -> str:
    """The model that `live`, or `live:OUTCOME`, stands for; any other name as it is. It reads only memory."""
    alias, _, outcome = name.partition(":")
    if alias != LIVE or name in runtime.registry.models():
        return name
    return (runtime.registry.live_model(outcome) if outcome else runtime.registry.live) or name


def find_model(runtime: Runtime, name: str) -> str:
    if (model := real_name(runtime, name)) in (known := runtime.registry.models()):
        return model
    if not known:
        raise NotFoundError(f"There is no model {name!r}: the service has received no impressions yet.")
    alias, _, outcome = name.partition(":")
    if alias == LIVE:
        outcomes = ", ".join(runtime.registry.live_models())
        raise NotFoundError(f"No model predicts the outcome {outcome!r}; there are {outcomes}.")
    raise NotFoundError(f"There is no model {name!r}; there are {', '.join(list(known)[:20])}.")


def service_status(runtime: Runtime) -> ServiceStatus:
    settings, registry = runtime.settings, runtime.registry
    models = [model_status(runtime, model) for model in registry.models()]
    return ServiceStatus(
        live=registry.live,
        live_models=registry.live_models(),
        previous_live=next((each.previous_live for each in models if each.model == registry.live), None),
        models=models,
        dimensions=list(dict.fromkeys(name for each in models for name in each.dimensions)),
        unsent_columns=runtime.events.unsent_columns(),
        tolerance=settings.tolerance,
        tolerances=settings.tolerances,
        window=format_duration(settings.window),
        refit_every=format_duration(settings.refit_every),
        job_errors=dict(runtime.counters.job_errors),
    )


def model_status(runtime: Runtime, model: str) -> ModelStatus:
    registry = runtime.registry
    known, span, progress = registry.models()[model], runtime.events.spans().get(model), runtime.progress(model)
    return ModelStatus(
        model=model,
        name=model,
        outcome=registry.outcome(model),
        live=known.live,
        previous_live=known.previous_live,
        retired=known.retired,
        held=known.held,
        held_since=iso(known.held_since),
        version=known.version,
        map_at=iso(registry.map_time(model, known.version)),
        impressions=runtime.events.rows(model),
        first=iso(span.first) if span else None,
        present=iso(runtime.event_time(model)),
        last_batch=iso(runtime.counters.last_batch.get(model)),
        dimensions=[dimension_name(spec) for spec in runtime.dimensions(model)],
        columns=list(runtime.events.columns_of(model)),
        exclusions=[TimeRange(start=iso(start), end=iso(end)) for start, end in registry.exclusions(model)],
        holds=_holds(runtime, model),
        jobs_done_through=iso(progress.jobs_done_through),
        clicks_through=iso(progress.clicks_through),
        judged_through=iso(progress.judged_through),
        last_refit=iso(progress.last_refit),
        refit_error=progress.refit_error,
        warming_up=progress.warming_up,
        refits=progress.refits,
    )


def _holds(runtime: Runtime, model: str) -> list[HoldStatus]:
    return [
        HoldStatus(
            **segment._asdict(),
            kind=kind,
            start=iso(start),
            accept_at=None if kind == "gap" else iso(start + runtime.settings.accept_after),
        )
        for segment, start, end, kind in ClickRecord.load(runtime.registry, model).held
        if end is None
    ]


def describe_alert(runtime: Runtime, alert: Alert) -> AlertStatus:
    return AlertStatus(
        **alert.with_iso_times(),
        firing=alert.ended is None,
        severity=_severity(runtime, alert),
        runbook=f"/runbooks/{alert.name}",
    )


def _severity(runtime: Runtime, alert: Alert) -> Severity:
    """Critical is what makes a live model's served scores wrong, or keeps them from being checked and repaired."""
    served_drift = alert.name == "CalibrationDrift" and alert.scores == "calibrated"
    critical = runtime.registry.is_live(alert.model) and (served_drift or alert.name in _CRITICAL_WHEN_LIVE)
    return "critical" if critical else "warning"
