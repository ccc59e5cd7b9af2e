"""The event tables, and bringing a file of an older format up to date."""

import pyarrow as pa

from clickcal.calibration.read_stats import DEFAULT_OUTCOME
from clickcal.storage.events.ingest import append_batches
from clickcal.storage.sql import Connection

FORMAT = 3
"""The layout of the event tables. Raise it with any change that an older clickcal could not read."""

_FORMAT_1 = """
CREATE TABLE impressions (
    _batch BIGINT, model VARCHAR, id VARCHAR, ts TIMESTAMP, score DOUBLE, served DOUBLE,
    clicked BOOLEAN, weight DOUBLE, "user" VARCHAR, baseline DOUBLE
);
CREATE TABLE clicks (_batch BIGINT, id VARCHAR, ts TIMESTAMP);
CREATE TABLE rejected (received DOUBLE, kind VARCHAR, reason VARCHAR, content VARCHAR);
CREATE TABLE meta AS SELECT 1 AS format, 0::BIGINT AS batch;
"""
# `impressions._arrived` is the model's event time once the batch was in, or what its sender said. Where it is
# NULL, or before `ts`, the row arrived at its `ts`. A click belongs to no one model, so its `_arrived` is normally
# NULL, which stands for each model's event time at its batch. `_retry` is set when the rollups reach the row.
_TO_FORMAT_2 = f"""
ALTER TABLE impressions ADD COLUMN _arrived TIMESTAMP;
ALTER TABLE impressions ADD COLUMN _retry BOOLEAN DEFAULT false;
ALTER TABLE impressions ADD COLUMN IF NOT EXISTS outcome VARCHAR;
ALTER TABLE impressions ADD COLUMN IF NOT EXISTS version VARCHAR;
ALTER TABLE impressions ADD COLUMN IF NOT EXISTS bid VARCHAR;
CREATE OR REPLACE TABLE clicks AS SELECT *, '{DEFAULT_OUTCOME}' AS outcome, ts AS _arrived FROM clicks;
CREATE TABLE staged (_batch BIGINT, start BIGINT, piece BLOB);
DROP TABLE IF EXISTS matches;
DROP TABLE IF EXISTS sums;
DROP TABLE IF EXISTS folded;
UPDATE meta SET format = 2;
"""


def _to_format_3(cursor: Connection) -> None:
    """Format 2 staged batches in a table, as pieces of an Arrow stream. Format 3 has a folder for them."""
    staged = cursor.execute("SELECT _batch, list(piece ORDER BY start) FROM staged GROUP BY 1 ORDER BY 1").fetchall()
    if staged:
        append_batches(cursor, {batch: pa.ipc.open_stream(b"".join(pieces)).read_all() for batch, pieces in staged})
    cursor.execute("DROP TABLE staged; UPDATE meta SET format = 3")


def upgrade(cursor: Connection) -> int:
    """Create the tables, or upgrade them, and return their format. In one transaction, a kill leaves the old ones."""
    if not cursor.execute("FROM duckdb_tables() WHERE table_name = 'meta'").fetchall():
        cursor.execute(_FORMAT_1)
    [(found,)] = cursor.execute("SELECT format FROM meta").fetchall()
    if found < 2:
        cursor.execute(_TO_FORMAT_2)
    if found < 3:
        _to_format_3(cursor)
    return max(found, FORMAT)
