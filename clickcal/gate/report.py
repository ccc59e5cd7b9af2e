"""The report: ratios, intervals and the metric set, overall and per segment."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from clickcal.calibration import metrics
from clickcal.calibration.ratios import Ratios
from clickcal.calibration.segments import BAND, BAND_NAMES, OVERALL, Floats, Segment
from clickcal.calibration.summary import Bins, Summary

Entry = dict[str, Any]
_COUNTS = ("impressions", "clicks", "clicks_needed")
_NO_ROWS = {"impressions": 0, "clicks": 0, "predicted": 0.0, "expected": 0.0, "reliability": []} | dict.fromkeys(
    ["ratio", "low", "high", "design_effect", "log_loss", "brier", "rig", "auc", "ece"]
)


class Report(Mapping[str, Any]):
    """The report's JSON document. Its fields can be read as `report["overall"]` or as `report.overall`."""

    def __init__(self, document: Entry) -> None:
        self._document = document

    def __getitem__(self, name: str) -> Any:
        return self._document[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    @property
    def overall(self) -> Entry:
        return self["overall"]

    @property
    def segments(self) -> list[Entry]:
        return self["segments"]

    def about(self, **fields: Any) -> Self:
        """The same result with more top-level fields, such as which model and scores it is about."""
        return type(self)(self._document | fields)

    def to_dict(self) -> Entry:
        return dict(self._document)

    def to_markdown(self) -> str:
        from clickcal.gate.formats import markdown

        return markdown(self)

    def to_html(self) -> str:
        from clickcal.gate.formats import html

        return html(self)

    def __repr__(self) -> str:
        from clickcal.gate.wording import opening

        return "\n".join(opening(self))


def report(summary: Summary) -> Report:
    return Report(document_of(summary, entries_of(summary, Ratios.of(summary))))


def document_of(summary: Summary, entries: list[Entry]) -> Entry:
    """Entries in reading order: each dimension's segments together and largest first, then the bands, rising."""
    overall = next((entry for entry in entries if entry["dimension"] == OVERALL.dimension), None)
    overall = overall or OVERALL._asdict() | _NO_ROWS
    places = {name: place for place, name in enumerate(dict.fromkeys(entry["dimension"] for entry in entries))}

    def order(entry: Entry) -> tuple[Any, ...]:
        if entry["dimension"] == BAND:
            return len(places), BAND_NAMES.index(entry["value"]), ""
        return places[entry["dimension"]], -entry["impressions"], entry["value"]

    document = {"overall": overall, "segments": sorted((each for each in entries if each is not overall), key=order)}
    if paired := summary.paired:
        difference = (paired.loss - paired.baseline_loss) / paired.impressions
        margin = 1.96 * math.sqrt(paired.variance) / paired.impressions
        document["baseline"] = {
            "impressions": number(paired.impressions, count=True),
            "log_loss": paired.loss / paired.impressions,
            "baseline_log_loss": paired.baseline_loss / paired.impressions,
            "difference": difference,
            "low": difference - margin,
            "high": difference + margin,
        }
    return document


def entries_of(summary: Summary, ratios: Ratios, **more: Floats) -> list[Entry]:
    """One entry per segment, in the summary's order. `low` and `high` bound the ratio's 95% interval."""
    if not summary.segments:
        return []
    low, high = ratios.interval()
    entries = rows_of(
        impressions=ratios.impressions,
        clicks=ratios.clicks,
        predicted=summary.sums["predicted"],
        expected=ratios.expected,
        ratio=ratios.ratio,
        low=low,
        high=high,
        design_effect=ratios.design,
        **metrics.losses(summary.sums),
        **more,
    )
    bins: Mapping[Segment, Bins] = {**summary.segment_bins, OVERALL: summary.bins}
    units = zip(*np.broadcast_arrays(ratios.click_unit, ratios.miss_units), strict=True)
    entries = [
        {"dimension": segment.dimension, "value": segment.value} | entry | _detail(bins.get(segment), *unit)
        for segment, entry, unit in zip(summary.segments, entries, units, strict=True)
    ]
    # Each band has its own design effect, since one user's rows are spread over the bands.
    bands = sorted((BAND_NAMES.index(each.value), row) for row, each in enumerate(summary.segments) if each[0] == BAND)
    if bands:
        indices, rows = np.array(bands).T
        entries[summary.segments.index(OVERALL)]["reliability"] = _reliability(indices, ratios.take(rows))
    return entries


def _detail(bins: Bins | None, click_unit: float, miss_units: float) -> Entry:
    if bins is None:
        return {"auc": None, "ece": None, "reliability": None}
    table = _reliability(*metrics.by_band(bins, click_unit, miss_units))
    return {"auc": number(metrics.auc(bins)), "ece": number(metrics.ece(bins)), "reliability": table}


def _reliability(bands: np.ndarray, ratios: Ratios) -> list[Entry]:
    """Per band, the mean score and the click rate with its 95% interval."""
    low, high = ratios.rate_interval()
    rows = rows_of(
        impressions=ratios.impressions,
        clicks=ratios.clicks,
        predicted=ratios.expected / ratios.impressions,
        realised=ratios.clicks / ratios.impressions,
        low=low,
        high=high,
    )
    return [{"band": BAND_NAMES[band]} | row for band, row in zip(bands, rows, strict=True)]


def rows_of(**columns: Floats) -> list[Entry]:
    lists = [[number(value, count=name in _COUNTS) for value in column.tolist()] for name, column in columns.items()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def number(value: float, *, count: bool = False) -> float | None:
    """A number for JSON: `None` for one that does not exist, and an integer for a whole count."""
    if not math.isfinite(value):
        return None
    return int(value) if count and value % 1 == 0 and value < 2**53 else float(value)
