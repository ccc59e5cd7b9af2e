"""The service's state for the person on call: what is wrong first, then every model."""

from typing import Any

from clickcal.cli.output import print_table, say


def print_status(state: dict[str, Any], url: str) -> None:
    models, alerts = state["models"], state["alerts"]
    if not models:
        say(f"{url} is up and has no traffic yet. Send some: clickcal send LOG --url {url}")
    elif not alerts:
        say("No alert is firing.", "green")
    for alert in sorted(alerts, key=lambda alert: alert["severity"] != "critical"):
        style = "bold red" if alert["severity"] == "critical" else "yellow"
        subject = f" on {alert['model']}" if alert["model"] else ""
        say(f"{alert['severity'].upper()} {alert['name']}{subject} since {_minute(alert['started'])}", style)
        say(f"  {alert['summary']}\n  What to do: {url}{alert['runbook']}")
    for job, error in state["job_errors"].items():
        say(f"The {job} job is failing: {error}", "yellow")
    for column in state["unsent_columns"]:
        say(f"No impression has had the column {column}, so all are in its segment (missing). Check --by.", "yellow")
    for model in models:
        for note in _notes(model):
            say(f"{model['model']} {note}", "yellow")
    if models:
        say()
        headers = ["model", "role", "dimensions", "impressions", "newest (UTC)", "jobs done through", "map"]
        print_table(headers, map(_row, models), text_columns=3)


def _notes(model: dict[str, Any]) -> list[str]:
    notes = [f"leaves out {span['start']} to {span['end']}." for span in model["exclusions"]]
    if model["held"]:
        notes.append(f"is held on map version {model['version']} by a rollback; `clickcal release` ends that.")
    if model["refit_error"]:
        notes.append(f"failed its last refit, and serves its last good map: {model['refit_error']}")
    if model["warming_up"]:
        notes.append("is warming up: its clicks are too few, or span too little time, to show how late they come.")
    return [] if model["retired"] else notes


def _row(model: dict[str, Any]) -> list[Any]:
    role = "retired" if model["retired"] else "live" if model["live"] else "shadow"
    times = _minute(model["present"]), _minute(model["jobs_done_through"])
    dimensions = ", ".join(model["dimensions"]) or None
    return [model["model"], role, dimensions, f"{model['impressions']:,}", *times, model["version"] or None]


def _minute(time: str | None) -> str | None:
    return time and time[:16].replace("T", " ")
