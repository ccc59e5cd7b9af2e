"""The search for causes: sets of rows whose clicks contradict their scores by more than any search could by chance.

A candidate is a conjunction of conditions. Its gain is a log likelihood ratio, and its cost is minus the log of its
prior probability, about the log of the number of candidates like it. The priors of each depth sum to at most 1, so
asking for gain − cost > ln(1 / α) is a weighted Bonferroni test over everything that could have been found.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from clickcal.diagnosis.cells import Histograms, RangeCells, ValueCells
from clickcal.diagnosis.conditions import Between, Condition, Conjunction, cost_of, rows_meeting
from clickcal.diagnosis.corrections import MIN_CHANCE, Corrections
from clickcal.diagnosis.evidence import Evidence, Totals
from clickcal.diagnosis.policy import POLICY
from clickcal.diagnosis.refining import EdgeGrid, refine_range, refine_values
from clickcal.diagnosis.rows import Column, Mask, Numbers, SearchedRows
from clickcal.diagnosis.screening import leaking_columns

THRESHOLD = -math.log(POLICY.false_finding_rate)


@dataclass(frozen=True)
class Cause:
    conditions: Conjunction
    rows: Mask
    totals: Totals
    """Under the scores as they are, with the dispersion that is left once every cause is corrected."""
    own: Totals
    """The same once the other causes are corrected."""


class Search(NamedTuple):
    causes: list[Cause]
    leaking: list[str]
    """The columns that were not searched because they give the outcome away."""
    evidence: Evidence
    """The rows with every cause corrected."""


class Candidate(NamedTuple):
    conditions: Conjunction
    totals: Totals

    @property
    def net(self) -> float:
        return self.totals.gain - cost_of(self.conditions)

    def can_replace(self, other: "Candidate") -> bool:
        """A change must not cost the candidate its significance."""
        return self.net >= min(other.net, THRESHOLD)

    def beats(self, other: "Candidate") -> bool:
        """Overlapping candidates share one dispersion, or the noise in its two estimates would decide."""
        dispersion = max(self.totals.dispersion, other.totals.dispersion)
        gain = (self.totals.log_likelihood_ratio - other.totals.log_likelihood_ratio) / dispersion
        return gain > cost_of(self.conditions) - cost_of(other.conditions) + 1e-6 and self.can_replace(other)


def find_causes(rows: SearchedRows, columns: Sequence[Column], *, most: int = POLICY.max_causes) -> Search:
    """Find the strongest cause, correct it, and search again; then settle each cause with the others corrected."""
    rows = replace(rows, chance=np.clip(rows.chance, MIN_CHANCE, 1 - MIN_CHANCE))
    searcher = _Searcher(rows, columns)
    found: list[Conjunction] = []
    corrections = None
    while len(found) < most:
        searcher.use(rows.chance if corrections is None else corrections.chances())
        best = searcher.explore()
        if best.net < THRESHOLD or best.conditions in found:
            break
        corrections = _fit(rows, [*found, best.conditions])
        if found and best.conditions and () not in found and _shows_overall(rows, best.totals):
            # "Everything else is off too" is better said of the whole log, with the earlier causes fitted again.
            overall = _fit(rows, [*found, ()])
            loss = (corrections.log_likelihood - overall.log_likelihood) / best.totals.dispersion
            if loss < cost_of(best.conditions) - cost_of(()):
                best, corrections = best._replace(conditions=()), overall
        found.append(best.conditions)
    if len(found) > 1:
        found = _settle(searcher, found)
        corrections = _fit(rows, found) if found else None
    if corrections is None:
        return Search([], searcher.leaking, Evidence(rows, rows.chance))
    corrected = Evidence(rows, corrections.chances())
    causes = []
    for place, conditions in enumerate(found):
        mask = rows_meeting(conditions, len(rows))
        totals = corrected.totals(mask)._replace(expected=float((rows.weight * rows.chance)[mask].sum()))
        own = float((rows.weight * corrections.chances(without=place))[mask].sum())
        causes.append(Cause(conditions, mask, totals, totals._replace(expected=own)))
    return Search(causes, searcher.leaking, corrected)


def _shows_overall(rows: SearchedRows, part: Totals) -> bool:
    """Whether the whole log has at least half of this error. Errors that cancel must each be named."""
    expected, clicks = (float(rows.weight @ terms) for terms in (rows.chance, rows.clicked))
    whole, own = (expected - clicks) * part.clicks, (part.expected - part.clicks) * clicks
    return whole * own > 0 and 2 * abs(whole) >= abs(own)


def _fit(rows: SearchedRows, found: Sequence[Conjunction]) -> Corrections:
    return Corrections(rows, [rows_meeting(conditions, len(rows)) for conditions in found])


def _settle(searcher: "_Searcher", found: list[Conjunction]) -> list[Conjunction]:
    """An early cause may have been bent by a later one, or be a blend of later ones and no longer needed."""
    rows = searcher.rows
    corrections = _fit(rows, found)
    for place in reversed(range(len(found))):
        searcher.use(corrections.chances(without=place))
        candidate = searcher.weigh(found[place])
        if corrections.contribution(place) / candidate.totals.dispersion - cost_of(found[place]) < THRESHOLD:
            del found[place]
        elif found[place] and (improved := searcher.improve(candidate).conditions) not in found:
            found[place] = improved
        else:
            continue
        if not found:
            break
        corrections = _fit(rows, found)
    return _as_errors(rows, found)


def _as_errors(rows: SearchedRows, found: list[Conjunction]) -> list[Conjunction]:
    """Beside an overall error, a condition and its opposite fit alike. Name the side whose scores are further off."""
    if () not in found:
        return found
    evidence = Evidence(rows, rows.chance)

    def error(condition: Condition) -> float:
        totals = evidence.totals(condition.holds())
        return abs(math.log((totals.expected + totals.dispersion) / (totals.clicks + totals.dispersion)))

    return [(max(each[0], each[0].opposite(), key=error),) if len(each) == 1 else each for each in found]


class _Searcher:
    """Explores on a sample, and decides on all rows."""

    def __init__(self, rows: SearchedRows, columns: Sequence[Column]) -> None:
        self.rows = rows
        self._explored, self._thinned = rows.thinned(POLICY.explored_clicks, POLICY.explored_misses)
        self._histograms = Histograms(columns, self._explored, self._thinned.weight / self._thinned.unit)
        clock = next((each.name for each in columns if isinstance(each, Numbers) and each.is_event_time), None)
        self.leaking = leaking_columns(self._histograms, self._thinned, exempt=clock)
        self._columns = [column for column in columns if column.name not in self.leaking]
        self._grid = cache(EdgeGrid)
        self._holds = cache(lambda condition, explored=self._explored: condition.holds(explored))

    def use(self, chance: np.ndarray) -> None:
        """From now on, test against these chances."""
        self._evidence = Evidence(self.rows, chance)
        self._rough = rough = Evidence(self._thinned, chance[self._explored])
        self._terms = np.column_stack([rough.expected, rough.clicks, rough.cautious_variance()])
        self._scans: dict[frozenset[Condition], list[tuple[float, Condition]]] = {}

    def weigh(self, conditions: Conjunction) -> Candidate:
        return Candidate(conditions, self._evidence.totals(rows_meeting(conditions, len(self.rows))))

    def _explored_rows(self, conditions: Conjunction) -> Mask:
        return reduce(np.logical_and, map(self._holds, conditions), np.ones(len(self._explored), bool))

    def _scan(self, parent: Conjunction) -> list[tuple[float, Condition]]:
        if (key := frozenset(parent)) not in self._scans:
            free = [column for column in self._columns if all(column is not each.column for each in parent)]
            at = np.flatnonzero(self._explored_rows(parent))
            self._scans[key] = self._histograms.best_conditions(at, self._terms, free)
        return self._scans[key]

    def _extensions(self, parents: Sequence[Conjunction], count: int) -> list[Candidate]:
        """The best ways to add one condition to one of the parents, weighed on the explored rows."""
        nominees: dict[frozenset[Condition], tuple[float, Conjunction]] = {}
        for parent in parents:
            for net, condition in self._scan(parent):
                nominees[frozenset((*parent, condition))] = net - cost_of(parent), (*parent, condition)
        best = sorted(nominees.values(), key=lambda nominee: -nominee[0])[: POLICY.nominees_per_place * count]
        weighed = [Candidate(each, self._rough.totals(self._explored_rows(each))) for _, each in best]
        return sorted(weighed, key=lambda candidate: -candidate.net)[:count]

    def explore(self) -> Candidate:
        """A beam search. The best of each depth is weighed on all rows, and the best of those is improved."""
        beam: list[Conjunction] = [()]
        leaders = [self.weigh(())]
        for _ in range(POLICY.max_conditions):
            beam = [candidate.conditions for candidate in self._extensions(beam, POLICY.beam_width)]
            leaders += map(self.weigh, beam[:1])
        best = max(leaders, key=lambda candidate: candidate.net)
        return self.improve(best) if best.conditions and best.net > 0 else best

    def improve(self, candidate: Candidate) -> Candidate:
        """Refine each condition; then drop, exchange or add one for as long as that is an improvement."""
        for _ in range(2 * POLICY.max_conditions):
            for place in range(len(candidate.conditions)):
                candidate = self._refined(candidate, place)
            conditions = candidate.conditions
            parents = [conditions[:place] + conditions[place + 1 :] for place in range(len(conditions))]
            changes = [self.weigh(parent) for parent in parents]
            for parent in [*parents, conditions] if len(conditions) < POLICY.max_conditions else parents:
                changes += [self.weigh(each.conditions) for each in self._extensions([parent], 2)]
            used = {condition.column for condition in conditions}
            better = [
                change
                for change in changes
                if {condition.column for condition in change.conditions} != used and change.beats(candidate)
            ]
            if not better:
                break
            candidate = max(better, key=lambda change: change.net)
        return candidate

    def _refined(self, candidate: Candidate, place: int) -> Candidate:
        before, (condition, *after) = candidate.conditions[:place], candidate.conditions[place:]
        at = np.flatnonzero(rows_meeting((*before, *after), len(self.rows)))
        cells = self._histograms.columns[condition.column]
        if isinstance(cells, ValueCells):
            condition = refine_values(cells, self._evidence, at, candidate.totals)
        elif isinstance(cells, RangeCells) and isinstance(condition, Between):
            grid = self._grid(condition.column)
            condition = refine_range(condition, cells, grid, self._evidence, at, candidate.totals)
        if condition == candidate.conditions[place]:
            return candidate
        refined = self.weigh((*before, condition, *after))
        return refined if refined.can_replace(candidate) else candidate
