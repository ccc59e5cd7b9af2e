"""Conditions, findings and next steps in words."""

import math
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from clickcal.calibration.ranges import number_text
from clickcal.calibration.segments import BAND
from clickcal.calibration.spelling import MISSING
from clickcal.calibration.users import ExcludedUsers
from clickcal.diagnosis.conditions import Between, Condition, Conjunction, Missing, OneOf
from clickcal.diagnosis.rows import Numbers

_LONGEST_VALUE = 60
_LISTED_VALUES = 5
SKIP_REASONS = {
    "id": "ids name single impressions or users",
    "leak": "a column written after the {outcome} gives the outcome away",
    "type": "lists and dictionaries have no single value",
}


def listing(items: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def value_text(value: str) -> str:
    return "missing" if value == MISSING else value[:_LONGEST_VALUE] + "…" * (len(value) > _LONGEST_VALUE)


def edge_text(column: Numbers, edge: float) -> str:
    if column.unit == "time":
        return f"{datetime.fromtimestamp(edge, UTC):%Y-%m-%d %H:%M:%S}".removesuffix(":00")
    return f"{min(max(edge, 0), 24):02.0f}:00" if column.unit == "hour" else number_text(edge)


def condition_text(condition: Condition) -> str:
    name, negation = condition.column.name, "not " * condition.negated
    if isinstance(condition, Missing):
        return f"{name} is {negation}missing"
    if isinstance(condition, OneOf):
        values = [value_text(value) for value in condition.values]
        if len(values) > _LISTED_VALUES:
            return f"{name} is {negation}one of {len(values)} values ({', '.join(values[:3])}, …)"
        return f"{name} is {negation}{listing(values, 'or')}"
    return _range_text(condition)


def _range_text(condition: Between) -> str:
    column = condition.column
    if column.unit == "hour":
        start, end = (edge_text(column, edge) for edge in (condition.low, condition.high))
        start, end = (end, start) if condition.negated else (start, end)
        return f"the time of day is {start} to {end} UTC"
    timed = column.unit == "time"
    words = ("from", "before") if timed else ("at least", "under")
    if condition.negated:
        words = ("before", "from") if timed else ("under", "at least")
    edges = zip(words, (condition.low, condition.high), strict=True)
    parts = [f"{word} {edge_text(column, edge)}" for word, edge in edges if math.isfinite(edge)]
    ending = " UTC" * timed + " on" * (timed and condition.high == math.inf)
    return f"{column.name} is {(' or ' if condition.negated else ' and ').join(parts)}{ending}"


def conjunction_text(conjunction: Conjunction) -> str:
    return listing([condition_text(condition) for condition in conjunction]) or "all rows"


def error_text(ratio: float | None) -> str:
    """Completes "Scores are …"."""
    if ratio is None:
        return "far too high"
    if ratio >= 2:
        return f"{ratio:,.1f} times too high"
    return f"{ratio - 1:.0%} too high" if ratio > 1 else f"{1 - ratio:.0%} too low"


def finding_text(conjunction: Conjunction, expected: float, clicks: float, outcome: str) -> str:
    scope = f"where {conjunction_text(conjunction)}" if conjunction else "overall"
    error = error_text(expected / clicks if clicks else None)
    return f"Scores are {error} {scope}: {expected:,.0f} {outcome}s were predicted and {clicks:,.0f} came."


def excluded_users(excluded: ExcludedUsers | None, outcome: str) -> list[str]:
    if excluded is None:
        return []
    return [
        f"{excluded.users:,} user{'s' * (excluded.users != 1)} far from all others, such as bots, had"
        f" {excluded.clicks:,.0f} {outcome}s where {excluded.expected:,.0f} were predicted. Their rows count in no"
        " figure here, as in the gate."
    ]


class Commands(NamedTuple):
    """What the suggested commands need in order to reach the same rows."""

    arguments: Sequence[str] = ("LOG",)
    """The log and how to read it; or, for a service, its address and the model."""
    dimensions: Sequence[str] = ()
    """Those in use already."""
    live: bool = False


def dimension_columns(conjunction: Conjunction) -> list[str]:
    """The columns that a map or a gate would need in `by`. Times cannot be dimensions."""
    columns = (
        each.column for each in conjunction if not isinstance(each.column, Numbers) or each.column.unit == "number"
    )
    return list(dict.fromkeys(BAND if column.name == "score" else column.name for column in columns))


def next_steps(causes: Sequence[Conjunction], commands: Commands) -> list[str]:
    """What to do about these causes, as commands where a command can do it."""
    if not causes:
        return []
    crosses = ("+".join(sorted(set(dimension_columns(cause)) - {BAND})) for cause in causes)
    new = [name for name in dict.fromkeys(crosses) if name and name not in commands.dimensions]
    ranges = [each for cause in causes for each in cause if isinstance(each, Between)]
    changes = [each for each in ranges if each.column.is_event_time and each.column.unit == "time"]
    daily = any(each.column.unit == "hour" for each in ranges)

    def command(name: str, *flags: str) -> str:
        return shlex.join(["clickcal", name, *commands.arguments, *flags])

    by = ("--by", ",".join([*commands.dimensions, *new]) or BAND)
    steps = []
    if changes:
        edge = changes[0].low if math.isfinite(changes[0].low) else changes[0].high
        steps.append(f"Look for a release or a change in the data at about {edge_text(changes[0].column, edge)} UTC.")
    if commands.live:
        for name in new:
            adding = shlex.join(["clickcal", "add-dimension", name, *commands.arguments])
            steps.append(f"Let the map correct {name}, which callers must then send with each score: {adding}")
        return [*steps, f"After the next refit, check what is served: {command('gate', '--calibrated')}"]
    if changes or daily:
        steps.append(rolling_step(commands, new))
    if new or not (changes or daily):
        steps.append(
            f"See whether a map repairs it, on rows that it has not seen: {command('gate', *by, '--calibrate')}"
        )
        steps.append(f"Fit that map: {command('fit', *by, '--out', 'map.json')}")
    return steps


def rolling_step(commands: Commands, added: Sequence[str] = ()) -> str:
    by = ",".join([*commands.dimensions, *added]) or BAND
    gate = shlex.join(["clickcal", "gate", *commands.arguments, "--by", by, "--rolling"])
    return f"The error moves in time, so see whether refits keep up: {gate}"


def row_order_note(change: float) -> str:
    return (
        f"The ratio in the later half of the rows is {change:.2f} times that in the earlier half, and no column"
        " explains it. If the rows are in order of time, the error drifts; a `ts` column would show since when."
    )
