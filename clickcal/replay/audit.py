"""What the audit rows say about each reference model."""

import numpy as np
import pyarrow as pa

from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import Floats, Ints
from clickcal.gate.report import report
from clickcal.gate.results import Report
from clickcal.replay.audited_models import MISSING_NUMBERS, UNSEEN_CATEGORY, feature_groups
from clickcal.replay.reference import scored_table
from clickcal.replay.results import Audit, HardSegment, ModelAudit, PairedDifference, WorstRow
from clickcal.replay.rows import CriteoRows
from clickcal.storage.aggregates.relations import RelationSource
from clickcal.storage.logs.reader import open_log

RESAMPLES = 1000
WORST_ROWS = 5
"""Of the clicks, and as many again of the non-clicks."""
_FIGURES = ("auc", "log_loss", "brier", "ece", "ratio", "reliability")
_FLAGS = (MISSING_NUMBERS, UNSEEN_CATEGORY)


def audit(rows: CriteoRows, scores: dict[str, Floats], segments: dict[str, Coded], chosen: str, seed: int) -> Audit:
    """Each model's metrics and its log loss against the `chosen` one's, the two hard segments and the worst rows."""
    flags = {name: segments[name] for name in _FLAGS}
    reports = {name: _report(scored_table(own, rows.clicked, flags)) for name, own in scores.items()}
    losses = {name: -np.log(np.where(rows.clicked, own, 1 - own)) for name, own in scores.items()}
    differences = paired_differences(
        {name: loss - losses[chosen] for name, loss in losses.items() if name != chosen}, feature_groups(rows), seed
    )
    return Audit(
        models={
            name: ModelAudit(**{field: own.overall[field] for field in _FIGURES}, against_chosen=differences.get(name))
            for name, own in reports.items()
        },
        segments=[
            HardSegment(model=name, **entry.replace(reliability=None))
            for name in (chosen, "calibrated")
            for entry in reports[name].segments
            if entry.dimension in _FLAGS
        ],
        worst_rows=_worst_rows(rows, scores[chosen], losses[chosen], flags),
    )


def _report(scored: pa.Table) -> Report:
    with open_log(scored, by=_FLAGS) as log:
        return report(RelationSource(log.connection, log.relation).summary(_FLAGS, detail=True))


def paired_differences(differences: dict[str, Floats], groups: Ints, seed: int) -> dict[str, PairedDifference]:
    """The mean of each per-row difference, with its 95% percentile bootstrap interval.

    Whole groups are resampled: rows with equal features share their scores, and so their errors.
    """
    rng, sizes = np.random.default_rng(seed), np.bincount(groups)
    sums = np.array([sizes, *(np.bincount(groups, own) for own in differences.values())])
    draws = (np.bincount(rng.integers(len(sizes), size=len(sizes)), minlength=len(sizes)) for _ in range(RESAMPLES))
    totals = np.array([sums @ counts for counts in draws])
    lows, highs = np.quantile(totals[:, 1:] / totals[:, :1], [0.025, 0.975], axis=0).tolist()
    return {
        name: PairedDifference(difference=float(own.mean()), low=low, high=high, crosses_zero=low <= 0 <= high)
        for (name, own), low, high in zip(differences.items(), lows, highs, strict=True)
    }


def _worst_rows(rows: CriteoRows, scores: Floats, losses: Floats, flags: dict[str, Coded]) -> list[WorstRow]:
    """The clicks and the non-clicks with the largest log loss. Where clicks are rare, they would fill one list."""
    order = np.argsort(-losses, kind="stable")
    return [
        WorstRow(
            row=int(rows.categories.index[position]) + 1,
            clicked=label,
            score=float(scores[position]),
            log_loss=float(losses[position]),
            **{name: flag.values[flag.codes[position]] for name, flag in flags.items()},
            features=rows.features(position),
        )
        for label in (1, 0)
        for position in order[rows.clicked[order] == label][:WORST_ROWS]
    ]
