"""A log or a live window as the search for causes takes it: a bounded sample of whole rows, with every column."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from clickcal.calibration.segments import Floats, Ints
from clickcal.diagnosis.conditions import Conjunction, rows_meeting
from clickcal.diagnosis.findings import Sums
from clickcal.diagnosis.rows import Column, Mask, Numbers, SearchedRows
from clickcal.diagnosis.screening import is_placeholder
from clickcal.storage.aggregates.searchable_columns import (
    ConditionWriter,
    Encoded,
    encode,
    fetching_sql,
    fractions,
    is_time,
    searchable,
)
from clickcal.storage.aggregates.source_columns import SourceColumn, source_columns
from clickcal.storage.aggregates.terms import chance_sql
from clickcal.storage.aggregates.users import without_outlier_users
from clickcal.storage.logs.counts import COUNT_COLUMNS
from clickcal.storage.logs.log import RawColumn
from clickcal.storage.logs.parsers import as_time, is_nested
from clickcal.storage.sql import FREQUENCY, Connection, add_up, column_names, literal, number_sql, quote
from clickcal.times import DAY, HOUR

if TYPE_CHECKING:
    import pyarrow as pa

SAMPLE_ROWS = 500_000
SAMPLE_CELLS = 18_000_000
"""Rows × columns: a wide log gets fewer rows."""
_DAILY_SPAN = 1.5 * DAY
"""In a shorter log, an hour of the day cannot be told from a stretch of time."""
_LAST_TIME = 250 * 365 * DAY
"""Placeholders such as 9999-12-31 are moved to here, where an edge can still be written as a date."""
_NOT_SEARCHED = ("clicked", "weight", "baseline", "served", "arrived", "model")
_UTC_TIMES = (
    "{}::TIMESTAMP",
    "({}::TIMESTAMPTZ AT TIME ZONE 'UTC')",
    "epoch_ms(floor({}::DOUBLE * 1000)::BIGINT)",
    "epoch_ms({}::BIGINT)",
    "make_timestamp({}::BIGINT)",
    "make_timestamp({}::BIGINT // 1000)",
)
"""Plain ways to read a time, to be tried before the reader's own, which is long."""


class SampledLog:
    """The `SearchableLog` of a relation with canonical columns, among or beside which are the `raw` ones.

    Where these are one model's rows of a source with several, `only_model` names it, and so does every condition.
    `mark` is a further SQL condition, whose rows are given as `marked`.
    """

    def __init__(
        self,
        connection: Connection,
        relation: str,
        raw: Sequence[RawColumn],
        *,
        only_model: str | None = None,
        limit: int = SAMPLE_ROWS,
        mark: str = "true",
    ) -> None:
        others, self.excluded_users = without_outlier_users(connection, relation)
        self._connection, self._relation = connection, (relation := str(others))
        self._present = present = column_names(connection, relation)
        self._chance, self.in_log_order = chance_sql(present), FREQUENCY not in present
        self._counted = "weight > 0" + " AND exposure > 0" * ("exposure" in present)
        own = source_columns(connection, relation, raw)
        self._scope = [_model_sql(each, only_model) for each in own if each.name == "model" and only_model is not None]

        own = [each for each in own if each.name not in (*_NOT_SEARCHED, *COUNT_COLUMNS * (FREQUENCY in present))]
        self.skipped = {each.name: "id" for each in own if each.name in ("id", "user")}
        self.skipped |= {each.name: "type" for each in own if each.kind == "JSON" or is_nested(each.kind)}
        own = [each for each in own if each.name not in self.skipped]
        selected = ["epoch(ts)" if each.name == "ts" else fetching_sql(each) for each in own]
        table = self._sample(selected, min(limit, SAMPLE_CELLS // (len(own) or 1)), mark)
        self.rows = _impressions(table)
        self.marked: Mask = table["marked"].to_numpy()
        self.columns: list[Column] = []
        self._writers: dict[Column, ConditionWriter] = {}
        self._unread_times: list[ConditionWriter] = []
        """Finding how to write a time takes a pass over the rows, so it waits until a condition needs it."""
        filled = [(each, table[f"_{place}"]) for place, each in enumerate(own)]
        filled = [(each, values) for each, values in filled if values.null_count < len(values)]
        ((threads,),) = connection.execute("SELECT current_setting('threads')").fetchall()
        with ThreadPoolExecutor(threads) as pool:
            for (each, values), encoded in zip(filled, pool.map(_encode, filled), strict=True):
                self._add_column(each, values, encoded)

    def _sample(self, selected: Sequence[str], limit: int, mark: str) -> "pa.Table":
        """All rows if there are at most `limit`, else about that many, of which up to half are clicks."""
        present = self._present
        count = FREQUENCY if FREQUENCY in present else "1"
        terms = {"all_rows": "1", "clicked_rows": "clicked::INTEGER", "total": count}
        terms["clicks"] = f"{count} * clicked::INTEGER"
        query = add_up(self._relation, terms, where=self._counted)
        ((rows, clicked_rows, total, clicks),) = self._connection.execute(query).fetchall()
        self._whole, source = rows <= limit, f"(SELECT *, 1 AS _share FROM {self._relation} WHERE {self._counted})"
        if not self._whole:
            for_clicks = min(clicked_rows, max(limit / 2, limit - (rows - clicked_rows)))
            click = "1" if for_clicks == clicked_rows else f"{count} * {for_clicks / clicks:e}"
            miss = f"{count} * {(limit - for_clicks) / max(total - clicks, 1):e}"
            source = (
                f"(FROM (SELECT *, least(if(clicked::BOOLEAN, {click}, {miss}), 1) AS _share,"
                f" hash(hash(row_number() OVER ())) / {2**64:e} AS _draw FROM {self._relation} WHERE {self._counted})"
                " WHERE _draw < _share)"
            )
        values = {
            "chance": self._chance,
            "clicked": "clicked::BOOLEAN",
            "weight": f"weight * {count} / _share",
            "unit": f"weight * (1 + {count} * (1 / _share - 1))",
            "marked": f"coalesce({mark}, false)",
        }
        values |= {"user": '"user"'} if "user" in present else {}
        values |= {"bid": number_sql("bid")} if "bid" in present else {}
        values |= {f"_{place}": value for place, value in enumerate(selected)}
        listed = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        return self._connection.sql(f"SELECT {listed} FROM {source}").to_arrow_table()

    def _add_column(self, own: SourceColumn, values: "pa.ChunkedArray", encoded: Encoded | None) -> None:
        writer = ConditionWriter(own)
        columns: list[Column] | None
        if own.name == "ts" or is_time(own.kind):
            columns = _time_columns(own.name, values.to_numpy())
            self._unread_times.append(writer)
        elif encoded is None:
            columns = [fractions(own.name, values, writer)]
        elif (columns := searchable(self._connection, own.name, encoded, writer)) is None:
            self.skipped[own.name] = "id"
            return
        self.columns += columns
        self._writers |= dict.fromkeys(columns, writer)

    def _utc_template(self, key: str, kind: str) -> str:
        """The plainest SQL that gives the reader's times, in a session of any time zone."""
        if is_time(kind):
            return "({} AT TIME ZONE 'UTC')" if "ZONE" in kind or "TZ" in kind else "{}"
        zoned = rf"regexp_matches({key}::VARCHAR, '\d:\d\d.*([zZ]|UTC|[+-]\d\d(:?\d\d)?)\s*$')"
        for template in _UTC_TIMES:
            same = (
                f"coalesce(abs(epoch(try({template.format(key)})) - epoch(ts)) < 0.002, ts IS NULL AND {key} IS NULL)"
            )
            same += f" AND NOT coalesce({zoned}, false)" * (template == _UTC_TIMES[0])
            if not self._connection.execute(f"SELECT 1 FROM {self._relation} WHERE NOT ({same}) LIMIT 1").fetchall():
                return template
        return as_time("{}::VARCHAR", "VARCHAR")

    def _sql(self, conjunction: Conjunction, *, own: bool) -> list[str]:
        writers = [self._writers[condition.column] for condition in conjunction]
        for writer in writers:
            if writer in self._unread_times:
                self._unread_times.remove(writer)
                writer.number = self._utc_template(writer.column.key, writer.column.kind)
        return [writer.sql(condition, own=own) for writer, condition in zip(writers, conjunction, strict=True)]

    def where(self, conjunction: Conjunction) -> str:
        return " AND ".join([*self._scope, *self._sql(conjunction, own=True)]) or "true"

    def sums(self, conjunctions: Sequence[Conjunction]) -> list[Sums]:
        if self._whole:
            return [_sums(self.rows, rows_meeting(each, len(self.rows))) for each in conjunctions]
        bid = f"coalesce({number_sql('bid')}, 0)" if "bid" in self._present else "0"
        per_row = ("1", self._chance, "clicked::INTEGER", f"{bid} * {self._chance}", f"{bid} * clicked::INTEGER")
        terms = {
            f"sum_{place}_{index}": f"if({' AND '.join(self._sql(each, own=False)) or 'true'}, weight * {term}, 0)"
            for place, each in enumerate(conjunctions)
            for index, term in enumerate(per_row)
        }
        query = add_up(self._relation, terms, where=self._counted, counts=FREQUENCY in self._present)
        totals = np.reshape(self._connection.execute(query).fetchall(), (len(conjunctions), -1))
        return [Sums(*each) for each in totals.tolist()]


def _encode(column: tuple[SourceColumn, "pa.ChunkedArray"]) -> Encoded | None:
    own, values = column
    return None if own.name == "ts" or is_time(own.kind) else encode(values)


def _model_sql(column: SourceColumn, model: str) -> str:
    name = column.source
    return f"coalesce({name}, 'default') = 'default'" if model == "default" else f"{name} = {literal(model)}"


def _time_columns(name: str, seconds: Floats) -> list[Column]:
    seconds = np.clip(seconds, -_LAST_TIME, _LAST_TIME)
    columns: list[Column] = [Numbers(name, seconds, "time", name == "ts")]
    if name == "ts" and np.nanmax(seconds) - np.nanmin(seconds) >= _DAILY_SPAN:
        hours = np.floor(seconds / HOUR)
        columns.append(Numbers(name, hours - 24 * np.floor(hours / 24), "hour", True))
    return columns


def _impressions(table: "pa.Table") -> SearchedRows:
    def floats(name: str) -> Floats:
        return np.asarray(table[name].to_numpy(), float)

    def filled(name: str) -> bool:
        return name in table.column_names and table[name].null_count < len(table)

    user = _user_codes(table["user"].combine_chunks()) if filled("user") else None
    bid = np.nan_to_num(floats("bid")) if filled("bid") else None
    return SearchedRows(floats("chance"), table["clicked"].to_numpy(), floats("weight"), floats("unit"), user, bid)


def _user_codes(users: "pa.Array") -> Ints:
    """A row without a user, or with a placeholder for one, is a user of its own."""
    encoded = users.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy().astype(np.intp)
    sizes = np.bincount(codes[codes >= 0])
    largest = int(sizes.argmax())
    unknown = (codes < 0) | (codes == largest) * is_placeholder(str(encoded.dictionary[largest]), sizes)
    codes[unknown] = len(sizes) + np.arange(unknown.sum())
    return codes


def _sums(rows: SearchedRows, mask: Mask) -> Sums:
    at = np.flatnonzero(mask)
    weight, bid = rows.weight[at], 0 if rows.bid is None else rows.bid[at]
    expected, clicks = weight * rows.chance[at], weight * rows.clicked[at]
    return Sums(*(float(terms.sum()) for terms in (weight, expected, clicks, bid * expected, bid * clicks)))
