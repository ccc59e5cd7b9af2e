"""From a log's rows and columns to measured, worded findings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import log_ndtr, ndtr

from clickcal.calibration.read_stats import DEFAULT_OUTCOME
from clickcal.calibration.users import ExcludedUsers
from clickcal.diagnosis import wording
from clickcal.diagnosis.breakdowns import breakdowns, ratio_interval
from clickcal.diagnosis.conditions import Conjunction, cost_of
from clickcal.diagnosis.evidence import Evidence, Totals
from clickcal.diagnosis.policy import POLICY
from clickcal.diagnosis.results import Diagnosis, Finding, SkippedColumn
from clickcal.diagnosis.rows import Column, Mask, Numbers, SearchedRows
from clickcal.diagnosis.search import THRESHOLD, Cause, find_causes

_TAIL = 0.025
_STOPPED = f"The search stopped after {POLICY.max_causes} causes. Fit a map, and search again with --map for more."


class Sums(NamedTuple):
    impressions: float
    expected: float
    clicks: float
    expected_value: float
    value: float


class SearchableLog(Protocol):
    """A log's rows, or a weighted sample of them, as the search needs them."""

    rows: SearchedRows
    columns: list[Column]
    skipped: dict[str, str]
    """The columns that cannot be searched, each with its key in `SKIP_REASONS`."""
    excluded_users: ExcludedUsers | None
    in_log_order: bool
    """Whether the rows are single impressions in the order of the log."""

    def where(self, conjunction: Conjunction) -> str: ...

    def sums(self, conjunctions: Sequence[Conjunction]) -> list[Sums]:
        """Over all rows of the log."""


@dataclass(frozen=True)
class Context:
    """What the rows are, and how small an error matters."""

    tolerance: float
    model: str | None = None
    scores: str = "raw"
    outcome: str = DEFAULT_OUTCOME
    notes: Sequence[str] = ()
    commands: wording.Commands = wording.Commands()  # noqa: RUF009


def diagnose(log: SearchableLog, context: Context) -> Diagnosis:
    """Every cause that is off by more than the tolerance, with what to do about it."""
    found: list[tuple[Conjunction, Finding]] = []
    skipped = dict(log.skipped)
    search = find_causes(log.rows, log.columns) if len(log.rows) else None
    causes = [cause for cause in search.causes if _matters(cause, context.tolerance)] if search else []
    causes = [cause for cause in causes if not any(_is_detail(cause, other) for other in causes)]
    whole, *sums = log.sums([(), *(cause.conditions for cause in causes)])
    if search:
        skipped |= dict.fromkeys(search.leaking, "leak")
        for cause, own in zip(causes, sums, strict=True):
            finding = _finding(log, cause, own, whole, context.outcome)
            found.append((cause.conditions, finding.replace(breakdowns=breakdowns(cause, log.rows, search.evidence))))
    found.sort(key=lambda each: (-(each[1].misplaced_value or 0), -each[1].misplaced_clicks))
    stopped = search is not None and len(search.causes) == POLICY.max_causes
    notes = [*context.notes, *wording.excluded_users(log.excluded_users, context.outcome), *[_STOPPED] * stopped]
    steps = wording.next_steps([conditions for conditions, _ in found], context.commands)
    if search and (change := _change_by_row_order(log, search.evidence, context.tolerance)):
        notes.append(wording.row_order_note(change))
        steps.append(wording.rolling_step(context.commands))
    searched = list(dict.fromkeys(column.name for column in log.columns if column.name not in skipped))
    return Diagnosis(
        findings=[finding for _, finding in found],
        next_steps=steps,
        text=_headline(len(found), len(searched), whole, context),
        searched=searched,
        left_out=[
            SkippedColumn(column=name, reason=why, text=wording.SKIP_REASONS[why].format(outcome=context.outcome))  # type: ignore[arg-type]
            for name, why in skipped.items()
        ],
        impressions=whole.impressions,
        clicks=whole.clicks,
        ratio=whole.expected / whole.clicks if whole.clicks else None,
        tolerance=context.tolerance,
        model=context.model,
        scores=context.scores,
        outcome=context.outcome,
        notes=notes if found else notes + _blind_spot(log.rows, whole, context),
    )


def likeliest_cause(log: SearchableLog, context: Context, alerted: Mask, too_high: bool) -> Finding | None:
    """A cause that explains at least half of an error in the `alerted` rows."""
    rows = log.rows
    if not len(rows):
        return None
    excess = rows.weight * (rows.chance - rows.clicked) * alerted * (1 if too_high else -1)
    # The strongest cause is nearly always the one, and looking for more would double the time.
    for most in (1, POLICY.max_alert_causes):
        causes = find_causes(rows, log.columns, most=most).causes
        if not causes:
            break
        for cause in sorted(causes, key=lambda cause: -excess[cause.rows].sum()):
            explains = excess[cause.rows].sum() > max(excess.sum() / 2, 0)
            if explains and (cause.own.ratio > 1) == too_high and _matters(cause, context.tolerance):
                whole, own = log.sums([(), cause.conditions])
                return _finding(log, cause, own, whole, context.outcome)
    return None


def _change_by_row_order(log: SearchableLog, corrected: Evidence, tolerance: float) -> float | None:
    """In a log without times, the later half's ratio over the earlier half's, if the causes leave them apart.

    It is no finding, since no SQL condition names those rows. ln(ratio) has the variance dispersion / clicks.
    """
    if not log.in_log_order or any(isinstance(each, Numbers) and each.is_event_time for each in log.columns):
        return None
    earlier, later = halves = [corrected.totals(half) for half in np.array_split(np.arange(len(log.rows)), 2)]
    if not all(0 < half.clicks < half.impressions for half in halves):  # as in a log that is sorted by its label
        return None
    change, variance = later.ratio / earlier.ratio, sum(half.dispersion / half.clicks for half in halves)
    significant = math.log(change) ** 2 / variance > POLICY.row_order_z**2
    return change if significant and abs(change - 1) > tolerance else None


def _matters(cause: Cause, tolerance: float) -> bool:
    """The rows' ordinary interval is outside the tolerance, and the other causes do not account for that."""
    (low, high), (cautious_low, cautious_high) = ratio_interval(cause.totals), _interval(cause, cause.totals)
    too_high = min(low, cause.own.ratio) > 1 + tolerance and cautious_low > 1
    return too_high or (max(high, cause.own.ratio) < 1 - tolerance and cautious_high < 1)


def _is_detail(cause: Cause, other: Cause) -> bool:
    """A smooth error is fitted in steps. A weaker step inside another adds nothing to that one's breakdown."""
    columns, other_columns = ({each.column for each in one.conditions} for one in (cause, other))
    alike = columns == other_columns and (cause.own.ratio > 1) == (other.own.ratio > 1)
    return alike and cause.own.gain < other.own.gain and bool(other.rows[cause.rows].all())


def _finding(log: SearchableLog, cause: Cause, sums: Sums, whole: Sums, outcome: str) -> Finding:
    low, high = _interval(cause, Totals(sums.impressions, sums.expected, sums.clicks, cause.totals.dispersion))
    priced = log.rows.bid is not None
    return Finding(
        text=wording.finding_text(cause.conditions, sums.expected, sums.clicks, outcome),
        where=log.where(cause.conditions),
        ratio=sums.expected / sums.clicks if sums.clicks else None,
        low=low,
        high=high if math.isfinite(high) else None,
        clicks=sums.clicks,
        expected=sums.expected,
        misplaced_clicks=abs(sums.expected - sums.clicks),
        impressions=sums.impressions,
        share=sums.impressions / whole.impressions,
        label=wording.conjunction_text(cause.conditions),
        columns=wording.dimension_columns(cause.conditions),
        value_ratio=sums.expected_value / sums.value if priced and sums.value else None,
        misplaced_value=abs(sums.expected_value - sums.value) if priced else None,
    )


def _interval(cause: Cause, totals: Totals) -> tuple[float, float]:
    """A 95% interval for the ratio of rows that were picked for looking wrong.

    The end towards 1 is conditional on the pick (Lee et al. 2016; Andrews, Kitagawa and McCloskey 2024). The z-score
    is taken to be normal with mean z − k, truncated at the threshold t that it had to pass, and k solves
    P(Z > z | Z > t) = 2.5%. So k is 1.96 for a clear finding, and grows near the threshold up to t, which holds for
    all candidates at once. The other end is the ordinary one, which the pick can only make cautious.
    """
    threshold = math.sqrt(2 * (cost_of(cause.conditions) + THRESHOLD))
    margin = max(math.sqrt(2 * cause.own.gain) - threshold, 0)
    grid = np.linspace(0, threshold, 2000)  # A root finder would cost more to import than a small search takes.
    k = np.interp(-math.log(_TAIL), log_ndtr(margin - grid) - log_ndtr(-grid), grid)
    (low, high), (wide_low, wide_high) = (ratio_interval(totals, 1 - 2 * tail) for tail in (_TAIL, ndtr(-k)))
    return (wide_low, high) if totals.ratio > 1 else (low, wide_high)


def _headline(findings: int, columns: int, whole: Sums, context: Context) -> str:
    if not whole.impressions:
        return "There are no impressions to search."
    count = f"{findings} finding{'s' * (findings != 1)}" if findings else "No finding"
    overall = f" and an overall ratio of {whole.expected / whole.clicks:.2f}" if whole.clicks else ""
    return (
        f"{count} in {columns:,} column{'s' * (columns != 1)}, on {whole.impressions:,.0f} impressions"
        f" with {whole.clicks:,.0f} {context.outcome}s{overall}."
    )


def _blind_spot(rows: SearchedRows, whole: Sums, context: Context) -> list[str]:
    """No finding is no proof, so say how large an error could have been missed: z = 6 in a tenth of the rows."""
    if not whole.impressions:
        return []
    independent = float((rows.weight / rows.unit)[rows.clicked].sum())
    error = 6 / math.sqrt(independent / 10) if independent else math.inf
    if error >= 1:
        return [f"With so few {context.outcome}s, only a gross error in most of the rows would have been found."]
    size = max(error, context.tolerance)
    return [f"An error of under about {size:.0%} in a tenth of the rows could have been missed."]
