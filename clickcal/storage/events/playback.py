"""A past log as arrays for a backtest: each model's rows joined to their clicks, with the times at which both came."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickcal.calibration.impressions import Bools, Hashes, Impressions
from clickcal.calibration.read_stats import DEFAULT_OUTCOME
from clickcal.calibration.segments import Floats, Ints
from clickcal.errors import ClickcalError
from clickcal.settings import Settings
from clickcal.storage.aggregates.click_join import join_key_sql, match_clicks, retries
from clickcal.storage.events.impression_rows import as_impressions, impression_sql
from clickcal.storage.events.ingest import DEFAULT_MODEL
from clickcal.storage.events.matches import repeated_hashes, same_in_retries, zero_is_default
from clickcal.storage.logs.reader import Log
from clickcal.storage.sql import Connection, literal, quote


class Recording(NamedTuple):
    """One model's rows, in order of `ts`."""

    model: str
    outcome: str
    rows: Impressions
    """With every click, whenever it came."""
    arrived: Floats
    click_arrived: Floats
    """When the row and its click were both there."""
    counted: Bools
    """False for a copy or a retry of an impression, and for a row of weight 0."""
    place: Ints
    """In the log."""


class Playback:
    """Keeps its tables in the database of the impressions' log."""

    def __init__(self, impressions: Log, clicks: Log | None, columns: Sequence[str], settings: Settings) -> None:
        self._connection, self._columns, self._settings = impressions.connection, columns, settings

        def given(log: Log, name: str, default: str) -> str:
            return f"coalesce({quote(name)}, {default})" if name in log.columns else default

        def common(log: Log) -> str:
            outcome = literal(DEFAULT_OUTCOME)
            return (
                f"hash({join_key_sql()}) AS id, ts, greatest(ts, {given(log, 'arrived', 'ts')}) AS _arrived,"
                f" {outcome if 'outcome' in columns else given(log, 'outcome', outcome)} AS _outcome"
            )

        names = [name for name in dict.fromkeys(["user", "version", *columns]) if name != "model"]
        texts = [f"{given(impressions, name, 'NULL::VARCHAR')} AS {quote(name)}" for name in names]
        self._connection.execute(
            f"CREATE TEMPORARY TABLE shown AS SELECT row_number() OVER () - 1 AS _place, {common(impressions)}, score,"
            f" weight, {given(impressions, 'clicked', 'NULL')}::BOOLEAN AS clicked,"
            f" {given(impressions, 'model', literal(DEFAULT_MODEL))} AS model,"
            f" {', '.join(texts)} FROM {impressions.relation}"
        )
        self._clicks = None
        if clicks is not None:
            self._clicks = clicks.connection.sql(f"SELECT {common(clicks)} FROM {clicks.relation}").to_arrow_table()
            self._connection.register("sent_clicks", self._clicks)
        self._connection.execute("CREATE TEMPORARY TABLE matched (id UBIGINT, _outcome VARCHAR)")
        self.size: int = self._connection.sql("SELECT count(*) FROM shown").fetchall()[0][0]

    def recordings(self) -> Iterator[Recording]:
        query = "SELECT model, min(_outcome), max(_outcome) FROM shown GROUP BY model ORDER BY min(_arrived), model"
        for model, outcome, other in self._connection.sql(query).fetchall():
            if outcome != other:
                raise ClickcalError(
                    f"The model {model} has rows of {outcome} and of {other}, but may predict only one."
                )
            yield self._recording(model, outcome)

    def orphan_clicks(self) -> int:
        """Once all recordings have been read."""
        clicks = "(SELECT DISTINCT id, ts, _outcome FROM sent_clicks)"
        query = f"SELECT count(*) FROM {clicks} ANTI JOIN matched USING (id, _outcome)"
        return self._connection.sql(query).fetchall()[0][0]

    def _recording(self, model: str, outcome: str) -> Recording:
        connection, own = self._connection, f"(FROM shown WHERE model = {literal(model)})"
        values = impression_sql(self._columns, "clicked IS NULL", served="score")
        table = connection.sql(f"SELECT _place, id, epoch(_arrived) AS arrived, {values} FROM {own}").to_arrow_table()
        repeated = _repeated(connection, own, table["id"].to_numpy(), self._columns)
        connection.register("repeated", pa.table({"_place": repeated}))
        place, click = table["_place"].to_numpy(), np.full(len(table), np.inf)
        labelled = table["_labelled_click"].to_numpy()
        click_arrived = np.where(labelled, -np.inf, np.inf)
        if self._clicks is not None:
            counted = f"(SELECT model, id, ts, _place, _arrived FROM {own} ANTI JOIN repeated USING (_place))"
            clicks = f"(SELECT id, ts, _arrived AS _came FROM sent_clicks WHERE _outcome = {literal(outcome)})"
            pairs = match_clicks(counted, clicks, self._settings.attribution_window(outcome), "_came, _click")
            found = connection.sql(
                "SELECT id, _place, epoch(_click) AS click, epoch(greatest(_came, _arrived)) AS arrived"
                f" FROM {pairs} JOIN {counted} USING (model, id, ts)"
            ).to_arrow_table()
            connection.register("found", found)
            connection.execute(f"INSERT INTO matched SELECT id, {literal(outcome)} FROM found")
            at = place.searchsorted(found["_place"].to_numpy())
            click[at], click_arrived[at] = found["click"].to_numpy(), found["arrived"].to_numpy()
        click[labelled] = click_arrived[labelled] = -np.inf
        rows = as_impressions(table, self._columns, click)
        if zero_is_default(int((np.isfinite(click) & ~rows.awaited).sum()), int(labelled.sum())):
            rows = Impressions(**vars(rows) | {"awaited": ~labelled})
        order = slice(None) if (rows.ts[1:] >= rows.ts[:-1]).all() else np.argsort(rows.ts, kind="stable")
        counted_rows = ~np.isin(place, repeated) & (rows.weight > 0)
        arrived = table["arrived"].to_numpy()[order]
        return Recording(
            model, outcome, rows.take(order), arrived, click_arrived[order], counted_rows[order], place[order]
        )


def _repeated(connection: Connection, rows: str, ids: Hashes, columns: Sequence[str]) -> Ints:
    """The places of the rows that the event store would have refused as copies, or marked as retries."""
    connection.register("shared_ids", pa.table({"id": repeated_hashes(ids)}))
    connection.execute(
        "CREATE OR REPLACE TEMPORARY TABLE shared AS"
        " SELECT *, row_number() OVER (PARTITION BY id, ts ORDER BY _arrived, _place) > 1 AS _copy"
        f" FROM (FROM {rows} SEMI JOIN shared_ids USING (id))"
    )
    again = retries("(FROM shared WHERE NOT _copy)", "_arrived, ts", same_in_retries(columns))
    query = f"SELECT _place FROM shared WHERE _copy UNION ALL SELECT _place FROM {again}"
    return np.asarray(connection.sql(query).fetchnumpy()["_place"])
