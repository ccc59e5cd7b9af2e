"""Rows that SQL can reach, on one machine or on a cluster, as an `ImpressionSource`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from clickcal.calibration.ranges import range_limits
from clickcal.calibration.sample import Sample
from clickcal.calibration.segments import BAND, OVERALL, Dimension, Part, Segment, columns_of, with_ranges
from clickcal.calibration.source import ImpressionSource
from clickcal.calibration.summary import Summary
from clickcal.gate.options import GateOptions
from clickcal.storage.aggregates.grouping import Grouper
from clickcal.storage.aggregates.numeric_columns import bid_ranges, numeric_columns
from clickcal.storage.aggregates.samples import sample_rows
from clickcal.storage.aggregates.summaries import summarise_with
from clickcal.storage.aggregates.terms import only
from clickcal.storage.aggregates.users import find_outlier_users, other_users_sql
from clickcal.storage.sql import Connection, Relation, literal, number_sql, segment_sql


@dataclass(frozen=True)
class RelationSource(ImpressionSource):
    """Rows with `score`, `clicked` and `weight`. `exposure`, `user`, `baseline` and `bid` are used where present."""

    connection: Connection
    relation: Relation

    @cached_property
    def _grouper(self) -> Grouper:
        return Grouper.of(self.connection, self.relation)

    def summary(self, dimensions: Sequence[str], *, detail: bool = False, named: Sequence[Segment] = ()) -> Summary:
        """Numeric columns are cut into ranges, also at the edges of `named` ones. With bids, their ranges are added."""
        uncut = (Dimension((part,)) for each in dimensions for part in Dimension.parse(each).parts if not part.ranges)
        numeric = numeric_columns(self._grouper, columns_of(uncut))
        bids = bid_ranges(self._grouper) if "bid" in self._grouper.types else None
        if bids and "bid" in numeric:
            numeric["bid"] = numeric["bid"]._replace(ranges=bids)
        split_by = with_ranges(dimensions, numeric, named)
        added = [Dimension((Part("bid", bids),))] if bids and "bid" not in (each.name for each in split_by) else []
        summary = summarise_with(self._grouper, [*split_by, *added], detail=detail)
        return replace(summary, unrequested=frozenset(each.name for each in added))

    def sample(self, columns: Sequence[str]) -> Sample:
        return sample_rows(self.connection, self.relation, columns)

    def summary_to_judge(
        self, dimensions: Sequence[str], options: GateOptions, today: date, *, detail: bool = False
    ) -> Summary:
        """What the gate judges: without outlier users, and with each waived segment's rows summed apart.

        A known error would otherwise also fail the whole, the bands and every segment that shares its rows.
        """
        users, excluded = find_outlier_users(self._grouper)
        kept = self._where(other_users_sql(users)) if users else self
        waived = [Segment.parse(waiver.segment) for waiver in options.waive if waiver.until >= today]
        present = self._grouper.types.keys()
        members = {each: _members_sql(each) for each in waived if present >= {*columns_of([each.dimension])}}
        rest = kept._where(f"NOT ({' OR '.join(members.values())})") if members else kept

        asked = {BAND, *(Dimension.parse(each).name for each in dimensions)}
        required = dict.fromkeys(each.dimension for each in options.required if each != OVERALL)
        dimensions = [*dimensions, *(name for name in required if name not in asked)]
        summary = rest.summary(dimensions, detail=detail, named=options.required)
        split_by = list(summary.split_by.values())
        return replace(
            summary,
            waived={segment: kept._where(condition)._sums() for segment, condition in members.items()},
            waivers_as_of=today,
            excluded_users=excluded,
            excluded_rows=self._where(f"NOT ({other_users_sql(users)})")._sums(split_by) if users else None,
        )

    def _where(self, condition: str) -> "RelationSource":
        return replace(self, relation=only(self.relation, condition))

    def _sums(self, dimensions: Sequence[Dimension] = ()) -> Summary:
        return summarise_with(self._grouper, dimensions, detail=False)


def _members_sql(segment: Segment) -> str:
    """The rows of a segment as a user names it: by value or, in a column of numbers, by any range."""
    conditions = []
    for name, value in segment.values.items():
        column = Part(name).column
        condition = f"{segment_sql(column)} = {literal(value)}"
        if column != BAND and (limits := range_limits(value)):
            sides = zip((">=", "<"), limits, strict=True)
            inside = " AND ".join(
                f"{number_sql(column)} {side} {edge:.17e}" for side, edge in sides if math.isfinite(edge)
            )
            condition += f" OR coalesce({inside}, false)"
        conditions.append(f"({condition})")
    return f"({' AND '.join(conditions)})"
