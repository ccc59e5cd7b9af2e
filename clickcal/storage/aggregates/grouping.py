"""Sums per segment of several dimensions, in few passes over the rows.

Rows are grouped by keys that cost little, and a segment's name is spelled once for each group and not for each row.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from clickcal.calibration.segments import BAND, BAND_NAMES, Dimension, Part, columns_of
from clickcal.storage.sql import (
    FREQUENCY,
    UNSPELLED,
    Connection,
    Relation,
    add_up,
    gather,
    literal,
    number_sql,
    quote,
    segment_sql,
    spelled_sql,
)

FIRST_ROWS = 10_000
MAX_GROUPS = 50_000
"""Dimensions share a pass while their combinations are about this few, so that the groups stay in the CPU's cache."""


@dataclass(frozen=True)
class Grouper:
    """Groups the rows of one relation."""

    connection: Connection
    relation: Relation
    types: Mapping[str, str]
    _first_values: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, connection: Connection, relation: Relation) -> "Grouper":
        empty = connection.sql(f"FROM {gather(relation, 'FROM _log LIMIT 0')}")
        return cls(connection, relation, dict(zip(empty.columns, map(str, empty.types), strict=True)))

    def add_up(self, terms: dict[str, str], by: dict[str, str] | None = None, where: str = "true") -> str:
        """`add_up`, over the single rows that a table of counts stands for."""
        return add_up(self.relation, terms, by, where, counts=FREQUENCY in self.types)

    def source(self, column: str) -> str:
        """The column as the log has it, where the reader passes that on."""
        return UNSPELLED + column if UNSPELLED + column in self.types else column

    def number(self, column: str) -> str:
        """A column as a finite number or NULL. One that the reader gave as numbers is checked already."""
        return quote(column) if self.types.get(column) == "DOUBLE" else number_sql(self.source(column))

    def key(self, part: Part) -> str:
        """What to group by. Rows with one key are in one segment, and one segment may have several keys."""
        if part.name == BAND:
            return segment_sql(BAND)
        if part.ranges and self.types.get(part.column) == "DOUBLE":
            number = quote(part.column)
            return f"if(isfinite({number}), {_bisect_sql(number, part.ranges.edges)}, {len(part.ranges.edges) + 1})"
        if part.ranges:
            # No CASE, inside which DuckDB would cast the column again for every edge. `least` passes over a NULL.
            number, missing = f"try_cast({quote(self.source(part.column))} AS DOUBLE)", len(part.ranges.edges) + 1
            below = " + ".join(f"({number} >= {edge:.17e})::INTEGER" for edge in part.ranges.edges)
            return f"least({below} + {missing} * (NOT isfinite({number}))::INTEGER, {missing})"
        return quote(self.source(part.column) if self._is_unspelled(part) else part.column)

    def text(self, part: Part, key: str) -> str:
        """A key's value as a segment spells it, or NULL."""
        if part.ranges:
            return f"[{', '.join(map(literal, part.ranges.names))}][{key} + 1]"
        return spelled_sql(f"{key}::VARCHAR") if self._is_unspelled(part) else f"{key}::VARCHAR"

    def _is_unspelled(self, part: Part) -> bool:
        return self.types.get(UNSPELLED + part.column, "DOUBLE") != "DOUBLE"

    def first_values(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """Each column's distinct values in the first rows: a hint at its kind and size."""
        columns = list(columns)
        if unread := [name for name in columns if name not in self._first_values]:
            self._first_values.update(self._read_first_values(unread))
        return {name: self._first_values[name] for name in columns}

    def _read_first_values(self, columns: Sequence[str]) -> dict[str, list[str]]:
        keys = ", ".join(f"{self.key(Part(name))} AS {quote(name)}" for name in columns)
        first = gather(self.relation, f"SELECT {keys} FROM _log LIMIT {FIRST_ROWS}")
        lists = (
            f"list_transform(list(DISTINCT {quote(name)}), lambda key: {self.text(Part(name), 'key')})"
            for name in columns
        )
        (found,) = self.connection.execute(f"SELECT {', '.join(lists)} FROM {first}").fetchall()
        return {name: list(filter(None, values or ())) for name, values in zip(columns, found, strict=True)}

    def by_segment(self, dimensions: Sequence[Dimension], terms: dict[str, str]) -> Iterator[dict[str, Any]]:
        """Arrays of the sums, with each segment's `label` and its dimension's `place` in `dimensions`."""
        for places in self._passes(dimensions):
            parts = list(dict.fromkeys(part for place in places for part in dimensions[place].parts))
            keys = {part: f"_key_{index}" for index, part in enumerate(parts)}
            cells = self.add_up(terms, {key: self.key(part) for part, key in keys.items()})
            each = (
                f"SELECT {place} AS place, * FROM ({self._labelled(dimensions[place], keys, 'cells', terms)})"
                for place in places
            )
            query = f"WITH cells AS MATERIALIZED ({cells}) {' UNION ALL '.join(each)} ORDER BY place, label"
            yield self.connection.execute(query).fetchnumpy()

    def by_segment_and(self, dimension: Dimension, terms: dict[str, str], by: dict[str, str], where: str) -> str:
        """A query for the sums under each segment's `label` and the further keys in `by`."""
        keys = {part: f"_key_{index}" for index, part in enumerate(dimension.parts)}
        cells = self.add_up(terms, {key: self.key(part) for part, key in keys.items()} | by, where)
        return self._labelled(dimension, keys, f"({cells})", terms, by)

    def _labelled(
        self, dimension: Dimension, keys: Mapping[Part, str], cells: str, terms: Iterable[str], by: Iterable[str] = ()
    ) -> str:
        texts = {f"_{at:03}": self.text(part, keys[part]) for at, part in enumerate(dimension.parts)}
        sums = ", ".join([*by, *(f"sum({name}) AS {name}" for name in terms)])
        own = f"SELECT {', '.join(keys[part] for part in dimension.parts)}, {sums} FROM {cells} GROUP BY ALL"
        spelled = f"SELECT *, {', '.join(f'{text} AS {name}' for name, text in texts.items())} FROM ({own})"
        return f"SELECT {segment_sql('+'.join(texts))} AS label, {sums} FROM ({spelled}) GROUP BY ALL"

    def _passes(self, dimensions: Sequence[Dimension]) -> Iterator[list[int]]:
        """Runs of dimensions that can be grouped together. A wrong guess at their sizes costs only time."""
        by_value = (Dimension((part,)) for each in dimensions for part in each.parts if not part.ranges)
        first = self.first_values(columns_of(by_value)) if len(dimensions) > 1 else {}

        def groups(places: list[int]) -> int:
            parts = {part for place in places for part in dimensions[place].parts}
            return math.prod(
                len(part.ranges.names if part.ranges else first.get(part.name, BAND_NAMES)) for part in parts
            )

        run: list[int] = []
        for place in range(len(dimensions)):
            if run and groups([*run, place]) > MAX_GROUPS:
                yield run
                run = []
            run.append(place)
        if run:
            yield run


def _bisect_sql(number: str, edges: Sequence[float], below: int = 0) -> str:
    """`below` plus how many of the increasing edges a number has reached, by binary search."""
    if not edges:
        return str(below)
    half = len(edges) // 2
    upper, lower = _bisect_sql(number, edges[half + 1 :], below + half + 1), _bisect_sql(number, edges[:half], below)
    return f"if({number} >= {edges[half]:.17e}, {upper}, {lower})"
