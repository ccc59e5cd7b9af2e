"""Upgrades: from a backup, with columns whose names have gained a meaning, with staged rows, and under a kill."""

import multiprocessing
import os
import signal
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from alembic import op

from clickcal.live import operations
from clickcal.live.reports import live_report
from clickcal.live.runtime import Runtime
from clickcal.settings import load_settings
from clickcal.storage.events import ingest, schema
from clickcal.storage.events.backup import restore
from clickcal.times import DAY
from tests.live_service import START, impressions

FIRST = Path(__file__).parent / "1" / "data.zip"


@pytest.fixture
def settings():
    with zipfile.ZipFile(FIRST) as stored:
        stored.extractall("data")
    return load_settings(data="data", by="format")


def assert_whole(settings):
    with Runtime(settings) as runtime:
        overall = live_report(runtime, "v1", 30 * DAY).overall
        assert (overall.impressions, overall.clicks, runtime.registry.outcome("v1")) == (4000, 763, "click")
        assert runtime.maps.current("v1").version == 1 and runtime.registry.alerts("v1")


def test_a_backup_of_format_1_is_restored_and_its_rows_arrived_at_their_own_times(tmp_path):
    settings = load_settings(data="restored", by="format")
    assert restore(FIRST, settings) == 4000
    assert_whole(settings)
    with Runtime(settings) as runtime:
        for table in ("impressions", "clicks"):
            rows = pq.read_table(runtime.events.export(table, tmp_path))
            assert rows["arrived"].equals(rows["ts"])
        assert operations.rollback(runtime, "v1").version == 0


def test_columns_and_a_promotion_of_format_1_carry_on(settings, tmp_path):
    own = {"outcome": "won", "bid": "high", "version": "9.2", "arrived": "by post"}
    with duckdb.connect("data/events.duckdb") as connection:
        for name, value in own.items():
            connection.execute(f"ALTER TABLE impressions ADD COLUMN {name} VARCHAR DEFAULT '{value}'")
    with closing(sqlite3.connect("data/registry.sqlite")) as connection, connection:
        connection.execute("INSERT INTO models (name, live, retired, held, version) VALUES ('v0', 0, 0, 0, 0)")
        connection.execute("""INSERT INTO states VALUES ('promotion', '{"previous": "v0"}')""")
    assert_whole(settings)
    with Runtime(settings) as runtime:
        [row] = pq.read_table(runtime.events.export("impressions", tmp_path))[:1].to_pylist()
        assert [row[name] for name in ("outcome", "bid", "version", "arrived_as_sent")] == list(own.values())
        later = impressions(10, start=START + DAY, seed=1, model="v1", **own | {"outcome": "lost"})
        assert runtime.add_impressions(later).accepted == 10
        assert operations.undo_promotion(runtime, "v1").live == "v0"


def test_the_batches_that_a_killed_service_of_format_2_had_staged_are_kept():
    with zipfile.ZipFile(Path(__file__).parent / "2" / "data.zip") as stored:
        stored.extractall("data")
    sent = impressions(6000, seed=2, model="v2", served=0.2)
    rows, stream = ingest.as_impressions(sent, replayed=True), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write(rows)
    content = stream.getvalue().to_pybytes()
    with duckdb.connect("data/events.duckdb") as connection:
        pieces = [(start, content[start : start + 4000]) for start in range(0, len(content), 4000)]
        connection.executemany("INSERT INTO staged VALUES (9, ?, ?)", pieces[::-1])
    for _ in range(2):
        with Runtime(load_settings(data="data", by="format")) as runtime:
            overall = live_report(runtime, "v2", 30 * DAY).overall
            assert (overall.impressions, overall.clicks) == (6000, sum(sent["clicked"].to_pylist()))
            assert (runtime.events.rows("v1"), runtime.events.batch) == (4000, 9)


def open_until_killed(settings, file):
    """Die with all of one file's upgrade done but its commit."""

    def fatal(function):
        return lambda *arguments: (function(*arguments), os.kill(os.getpid(), signal.SIGKILL))

    if file == "registry":
        op.create_table = fatal(op.create_table)
    else:
        sys.modules["clickcal.storage.events.database"].upgrade = fatal(schema.upgrade)
    Runtime(settings)


@pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL")
def test_a_kill_during_the_upgrade_loses_nothing(settings):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    for file in ("registry", "events"):
        process = processes.Process(target=open_until_killed, args=(settings, file))
        process.start()
        process.join(60)
        assert process.exitcode == -signal.SIGKILL
    with duckdb.connect("data/events.duckdb") as connection:
        assert connection.sql("SELECT format FROM meta").fetchall() == [(1,)]
    assert_whole(settings)
