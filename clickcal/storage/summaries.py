"""A relation's rows reduced to the sums that reports and verdicts are made from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clickcal.calibration.segments import BAND, BAND_NAMES, OVERALL, Floats, Segment, band_of
from clickcal.calibration.summary import Bins, Paired, Summary, bin_edges
from clickcal.storage.sql import (
    CLICK_SUMS,
    IMPRESSION_SUMS,
    Connection,
    Relation,
    add_up,
    bin_sql,
    column_names,
    literal,
    loss_sql,
    segment_sql,
)
from clickcal.storage.users import clustering_of, design_effects

__all__ = ["design_effects", "paired_losses", "summarise"]

DETAILED_SEGMENTS = 1000
"""In each dimension, this many of the largest segments get their own AUC, ECE and reliability table."""
_DIGITS = 4
_MANY_ROWS = 1_000_000
"""Past this, a segment's bins are a digit coarser. That bounds their number, and so many rows average the ties out."""


def summarise(connection: Connection, relation: Relation, dimensions: Sequence[str], *, detail: bool = True) -> Summary:
    """One pass for the fine bins, which also give the bands and the whole, and one for each dimension.

    Without `detail`, which a verdict does not need, the values of a dimension get no bins of their own.
    """
    present = column_names(connection, relation)
    chance = "(score * exposure)" if "exposure" in present else "score"
    terms = IMPRESSION_SUMS | {name: f"if(clicked::BOOLEAN, {term}, 0)" for name, term in CLICK_SUMS.items()}
    terms = {name: term.replace("score", chance) for name, term in terms.items()}
    binned = {name: terms[name] for name in ("impressions", "predicted", "clicks")}
    if "exposure" in present:
        terms |= {"expected": terms["predicted"], "predicted": IMPRESSION_SUMS["predicted"]}

    def fetch(query: str) -> dict[str, Any]:
        return connection.sql(f"{query} ORDER BY 1, 2").fetchnumpy()

    fine = fetch(add_up(relation, terms | {"all_rows": "1"}, {"bin": bin_sql(digits=_DIGITS)}))
    bins = Bins.of(fine["bin"], fine["impressions"], fine.get("expected", fine["predicted"]), fine["clicks"], _DIGITS)
    if not len(fine["bin"]):
        return Summary((), {name: np.zeros(0) for name in terms}, bins)

    bands, band = np.unique(band_of(bin_edges(_DIGITS)[fine["bin"]]), return_inverse=True)
    segments = [OVERALL, *(Segment(BAND, BAND_NAMES[index]) for index in bands)]
    sums: list[dict[str, Floats]] = [{name: np.r_[fine[name].sum(), np.bincount(band, fine[name])] for name in terms}]
    segment_bins = {segment: bins.take(band == place) for place, segment in enumerate(segments[1:])}
    digits = _DIGITS - (fine["all_rows"].sum() > _MANY_ROWS)
    for dimension in dimensions:
        value = segment_sql(dimension)
        sums.append(found := fetch(add_up(relation, terms, {"label": value})))
        segments += [Segment(dimension, label) for label in found["label"]]
        if detail:
            largest = np.sort(found["label"][np.argsort(-found["impressions"], kind="stable")[:DETAILED_SEGMENTS]])
            among = f"{value} IN (SELECT unnest([{', '.join(map(literal, largest))}]))"
            by = {"label": value, "bin": bin_sql(digits=int(digits))}
            cells = add_up(relation, binned, by, among if len(largest) < len(found["label"]) else "true")
            segment_bins |= _bins_by_segment(connection, cells, dimension, int(digits))

    return Summary(
        segments,
        {name: np.concatenate([part[name] for part in sums]) for name in terms},
        bins,
        segment_bins,
        design_effects(connection, relation, dimensions) if "user" in present else {},
        paired_losses(connection, relation) if "baseline" in present else None,
    )


def _bins_by_segment(connection: Connection, cells: str, dimension: str, digits: int) -> dict[Segment, Bins]:
    found = connection.sql(
        f"SELECT label, list(bin), list(impressions), list(predicted), list(clicks) FROM ({cells}) GROUP BY label"
    ).fetchnumpy()
    return {
        Segment(dimension, label): Bins.of(index, impressions, predicted, clicks, digits)
        for label, index, impressions, predicted, clicks in zip(*found.values(), strict=True)
    }


def paired_losses(connection: Connection, relation: Relation) -> Paired | None:
    """The log loss of `score` and of `baseline` on the rows that have both, or `None` where no row has.

    The variance of the difference is the larger of two estimates: from the differences seen, and from those that
    the scores expect. The first alone would be far too small on rows with hardly any clicks.
    """
    present = column_names(connection, relation)
    ours, theirs = (f"({name} * exposure)" if "exposure" in present else name for name in ("score", "baseline"))

    def loss(chance: str) -> str:
        return loss_sql(f"if(clicked::BOOLEAN, {chance}, 1 - {chance})")

    difference = f"({loss(ours)} - {loss(theirs)})"
    swing = f"{loss_sql(ours)} - {loss_sql(f'1 - {ours}')} - {loss_sql(theirs)} + {loss_sql(f'1 - {theirs}')}"
    terms = {
        "impressions": "weight",
        "loss": f"weight * {loss(ours)}",
        "baseline_loss": f"weight * {loss(theirs)}",
        "seen": f"pow(weight * {difference}, 2)",
        "foreseen": f"least(weight, 1) * weight * {ours} * (1 - {ours}) * pow({swing}, 2)",
    }
    query = add_up(relation, terms, where="baseline IS NOT NULL")
    ((impressions, own, baseline, seen, foreseen),) = connection.sql(query).fetchall()
    if not impressions:
        return None
    variance = max(seen, foreseen)
    if "user" in present:
        residual = f"if(baseline IS NULL, 0, weight * ({difference} - {(own - baseline) / impressions:.17e}))"
        variance *= clustering_of(connection, relation, residual)
    return Paired(impressions, own, baseline, variance)
