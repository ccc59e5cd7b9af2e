"""A relation's rows reduced to the sums that reports and verdicts are made from."""

from collections.abc import Mapping, Sequence

import numpy as np

from clickcal.calibration.segments import BAND, BAND_NAMES, OVERALL, Dimension, Floats, Segment, band_of
from clickcal.calibration.summary import Bins, LogWeights, Summary, bin_edges
from clickcal.storage.aggregates.design_effects import design_effects, paired_design_effect
from clickcal.storage.aggregates.grouping import Grouper
from clickcal.storage.aggregates.terms import summary_terms
from clickcal.storage.sql import FREQUENCY, Connection, Relation, bin_sql, literal, segment_sql

DETAILED_SEGMENTS = 1000
"""In each dimension, this many of the largest segments get their own AUC, ECE and reliability table."""
_DIGITS = 4
_MANY_ROWS = 1_000_000
"""Past this, a segment's bins are a digit coarser. That bounds their number, and so many rows average the ties out."""


def summarise(
    connection: Connection, relation: Relation, dimensions: Sequence[str | Dimension], *, detail: bool = True
) -> Summary:
    """`summarise_with`, for rows that have no `Grouper` yet."""
    return summarise_with(Grouper.of(connection, relation), dimensions, detail=detail)


def summarise_with(grouper: Grouper, dimensions: Sequence[str | Dimension], *, detail: bool) -> Summary:
    """One pass for the fine bins, which also give the bands and the whole, and as few as can be for the dimensions.

    Dimensions are taken as they are: a numeric column is cut only where its edges are given. Without `detail`, which
    a verdict does not need, the values of a dimension get no bins of their own.
    """
    connection, split_by = grouper.connection, [Dimension.parse(each) for each in dimensions]
    weighted = connection.execute(grouper.add_up({"weighted": "1"}, where="weight != 1")).fetchall() != [(0,)]
    terms = summary_terms(grouper.types, weighted=weighted, bid=grouper.number("bid"))
    expected = "expected" if "expected" in terms else "predicted"

    by_bin = grouper.add_up(terms | {"all_rows": "1"}, {"bin": bin_sql(digits=_DIGITS)})
    fine = connection.execute(f"{by_bin} ORDER BY bin").fetchnumpy()
    if not len(fine["bin"]):
        return Summary.empty()
    bins = Bins.of(fine["bin"], fine["impressions"], fine[expected], fine["clicks"], _DIGITS)
    bands, band = np.unique(band_of(bin_edges(_DIGITS)[fine["bin"]]), return_inverse=True)
    segments = [OVERALL, *(Segment(BAND, BAND_NAMES[index]) for index in bands)]
    parts: list[Mapping[str, Floats]] = [
        {name: np.r_[fine[name].sum(), np.bincount(band, fine[name])] for name in terms}
    ]
    segment_bins = {segment: bins.take(band == place) for place, segment in enumerate(segments[1:])}

    names = np.array([dimension.name for dimension in split_by], object)
    binned = {"impressions": terms["impressions"], "predicted": terms[expected], "clicks": terms["clicks"]}
    digits = _DIGITS if fine["all_rows"].sum() <= _MANY_ROWS else _DIGITS - 1
    for found in grouper.by_segment(split_by, terms):
        parts.append(found)
        segments += map(Segment, names[found["place"]], found["label"])
        for place in np.unique(found["place"]) if detail else ():
            own = found["place"] == place
            largest_first = found["label"][own][np.argsort(-found["impressions"][own], kind="stable")]
            segment_bins |= _bins_by_segment(grouper, split_by[place], largest_first, binned, digits)

    sums = {name: np.concatenate([part[name] for part in parts]) for name in terms}
    users = "user" in grouper.types
    return Summary(
        segments,
        sums,
        bins,
        segment_bins,
        design_effects(connection, grouper.relation, split_by) if users else {},
        paired_design_effect=_paired_design_effect(grouper, sums) if users and "baseline" in grouper.types else 1.0,
        log_weights=_log_weights(grouper) if weighted else None,
        split_by={dimension.name: dimension for dimension in split_by},
        from_counts=FREQUENCY in grouper.types,
    )


def _bins_by_segment(
    grouper: Grouper, dimension: Dimension, largest_first: Sequence[str], terms: dict[str, str], digits: int
) -> dict[Segment, Bins]:
    among = "true"
    if len(largest_first) > DETAILED_SEGMENTS:
        largest = ", ".join(map(literal, largest_first[:DETAILED_SEGMENTS]))
        among = f"{segment_sql(dimension)} IN (SELECT unnest([{largest}]))"
    cells = grouper.by_segment_and(dimension, terms, {"_bin": bin_sql(digits=digits)}, among)
    found = grouper.connection.execute(
        f"SELECT label, list(_bin), list(impressions), list(predicted), list(clicks) FROM ({cells}) GROUP BY label"
    ).fetchnumpy()
    return {
        Segment(dimension.name, label): Bins.of(index, impressions, predicted, clicks, digits)
        for label, index, impressions, predicted, clicks in zip(*found.values(), strict=True)
    }


def _log_weights(grouper: Grouper) -> tuple[LogWeights, LogWeights] | None:
    terms = {"size": "1", "logs": "ln(weight)", "squares": "ln(weight) * ln(weight)"}
    query = grouper.add_up(terms, {"label": "clicked::BOOLEAN"}, "clicked IS NOT NULL")
    moments = [
        LogWeights(logs / size, max(squares / size - (logs / size) ** 2, 0) ** 0.5)
        for _, size, logs, squares in sorted(grouper.connection.execute(query).fetchall())
    ]
    return (moments[0], moments[1]) if len(moments) == 2 else None


def _paired_design_effect(grouper: Grouper, sums: Mapping[str, Floats]) -> float:
    impressions, ours, theirs = (sums[name][0] for name in ("paired_impressions", "paired_loss", "baseline_loss"))
    if not impressions:
        return 1.0
    return paired_design_effect(grouper.connection, grouper.relation, (ours - theirs) / impressions)
