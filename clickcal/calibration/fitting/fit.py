"""Fitting a map: which effects are tried, and backfitting them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from clickcal.calibration.fitting.assembly import terms_of
from clickcal.calibration.fitting.effects import Curve, Effect, Grid, Offset, Slope
from clickcal.calibration.fitting.rows import Rows, holds_counts
from clickcal.calibration.maps import Calibrator, logit
from clickcal.calibration.sample import Sample
from clickcal.calibration.segments import columns_of
from clickcal.errors import ClickcalError

METHODS = ("auto", "platt", "isotonic")
FIRST_DOUBT = 6.0
LATER_DOUBT = 2.0
MAX_CROSSES = 40
STRETCHES = 12
SETTLED = 0.1


def fit_map(
    sample: Sample, dimensions: Iterable[str], *, method: str = "auto", negative_rate: float = 1.0
) -> Calibrator:
    sample = sample.take(sample.weight > 0)
    if not len(sample):
        return Calibrator.identity()
    named = [tuple(sorted(columns_of([name]))) for name in dimensions]
    offset = math.log(negative_rate)
    rows = Rows(sample, logit(sample.score) + offset, counts=holds_counts(sample))
    effects = list(candidates(rows, named, method))
    backfit(effects, lambda effect: FIRST_DOUBT, 1)
    if any(e.evidence > FIRST_DOUBT for e in effects):
        backfit(effects, lambda effect: LATER_DOUBT, 3)
    pivot = round(rows.spread[0], 4)
    return Calibrator(terms_of(rows, effects, named, pivot=pivot, offset=offset), pivot)


def candidates(rows: Rows, named: Sequence[tuple[str, ...]], method: str) -> Iterator[Effect]:
    columns = sorted({column for name in named for column in name})
    mains = list(dict.fromkeys([(), *((column,) for column in columns), *named]))
    grid = Grid(rows, STRETCHES)
    for name in mains:
        groups = rows.groups(name)
        yield Offset(rows, groups)
        yield Slope(rows, groups)
        if method != "platt":
            yield Curve(rows, groups, grid, grid.bends())
            yield Curve(rows, groups, grid, grid.steps())
    crosses = [name for size in (2, 3) for name in combinations(columns, size) if name not in mains]
    crosses.sort(key=lambda name: math.prod(rows.groups((column,)).count for column in name))
    for name in crosses[:MAX_CROSSES]:
        yield Offset(rows, rows.groups(name))
        if len(name) == 2:
            yield Slope(rows, rows.groups(name))


def backfit(effects: list[Effect], doubt: Callable[[Effect], float], rounds: int) -> None:
    for _ in range(rounds):
        for effect in effects:
            effect.weigh()
        order = sorted((e for e in effects if e.active or e.evidence > doubt(e) - 4), key=lambda e: -e.evidence)
        for _ in range(6):
            if sum(effect.update(doubt(effect)) for effect in order) < SETTLED:
                break
            order = [effect for effect in order if effect.active]
