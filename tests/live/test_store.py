import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import orjson
import pyarrow as pa
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from clickcal.calibration.maps import Calibrator
from clickcal.errors import ClickcalError, ConflictError, LimitError, UnavailableError
from clickcal.live.ingest import ingest_many
from clickcal.live.reports import live_report
from clickcal.live.runtime import Runtime
from clickcal.settings import load_settings
from clickcal.storage.events import catalog, staging
from clickcal.storage.events.backup import restore
from clickcal.storage.registry.models import MAX_MODELS
from clickcal.storage.registry.registry import Registry
from clickcal.storage.registry.schema import metadata
from tests.live_service import START, impressions

events = st.tuples(st.sampled_from("ab"), st.sampled_from("xyz"), st.sampled_from([0, 1e-6, 61, 3600, 9e5, 9e6]))


@given(st.lists(st.lists(events, max_size=12), max_size=4))
def test_each_impression_is_stored_once_in_any_order_and_batching(batches):
    with Runtime(load_settings(), in_memory=True) as store:
        seen = set()
        for batch in batches:
            rows = [{"model": model, "id": id, "ts": START + time, "score": 0.1} for model, id, time in batch]
            new = set(batch) - seen
            assert store.add_impressions(pa.Table.from_pylist(rows)) == (len(new), len(batch) - len(new))
            seen |= new
        with store.events.read() as cursor:
            assert cursor.sql("SELECT count(*) FROM impressions").fetchall() == [(len(seen),)]


def test_a_batch_scattered_over_many_days_is_recognised_when_sent_again():
    with Runtime(load_settings(), in_memory=True) as store:
        rows = impressions(30, seconds=300 * 86400)
        store.add_impressions(rows.take(list(range(0, 30, 2))))
        assert store.add_impressions(rows) == (15, 15)


def test_a_reopened_store_knows_what_it_knew():
    settings = load_settings()
    with Runtime(settings) as store:
        store.add_impressions(impressions(400, model="b"))
        store.add_impressions(impressions(400, model="a", seed=1, device="mobile"))
        store.add_clicks(pa.table({"id": ["0-1"], "ts": [START + 9]}))
        before = (
            store.events.batch,
            store.events.spans(),
            store.events.columns,
            store.dimensions("a"),
            store.events.newest_click,
        )
    with Runtime(settings) as store:
        assert (
            store.events.batch,
            store.events.spans(),
            store.events.columns,
            store.dimensions("a"),
            store.events.newest_click,
        ) == before
        assert store.registry.live == "b"
        assert store.add_impressions(impressions(400, model="b")) == (0, 400)


def test_without_configured_dimensions_a_model_has_its_own_columns_of_few_values():
    with Runtime(load_settings(), in_memory=True) as store:
        rows = impressions(100, model="a", _note="x", band="y")
        bids = pa.array([number % 20 / 8 for number in range(100)])
        store.add_impressions(rows.append_column("request", rows["id"]).append_column("bid", bids))
        store.add_impressions(impressions(100, model="b", device="mobile"))
        assert store.dimensions("a") == ("format",)
        assert store.dimensions("b") == ("format", "device")
        assert store.events.columns == ("outcome", "version", "bid", "format", "request", "device")


def test_a_folder_has_one_owner_but_its_registry_is_shared():
    with Runtime(load_settings()) as store:
        with pytest.raises(ConflictError, match="in use"):
            Runtime(load_settings())
        with Registry(store.settings.data) as other:
            ids = [other.save_record("auction", settings={}, seed=1, checksum="c", result={"n": n}) for n in (1, 2)]
        assert [store.registry.record(id)["result"] for id in ids] == [{"n": 1}, {"n": 2}]


def test_newer_event_tables_are_refused():
    Runtime(load_settings()).close()
    with duckdb.connect("clickcal-data/events.duckdb") as connection:
        connection.execute("UPDATE meta SET format = 99")
    with pytest.raises(ClickcalError, match="format 99, newer than"):
        Runtime(load_settings())


def test_a_newer_registry_is_refused():
    Runtime(load_settings()).close()
    with closing(sqlite3.connect("clickcal-data/registry.sqlite")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '0099'")
    with pytest.raises(ClickcalError, match="format 0099, newer than"):
        Runtime(load_settings())


@pytest.mark.parametrize("name", ["events.duckdb", "registry.sqlite"])
def test_a_damaged_file_is_named(name):
    Path("clickcal-data").mkdir()
    Path("clickcal-data", name).write_bytes(b"not a database" * 1000)
    with pytest.raises(ClickcalError, match=f"Cannot open .*{name}"):
        Runtime(load_settings())


def test_the_migrations_build_the_tables_that_the_code_expects():
    with Registry(Path("data")) as registry, registry.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_failed_transaction_leaves_the_registry_as_it_was():
    with Registry(None) as registry:
        registry.add_models(["a", "b"])
        with pytest.raises(ZeroDivisionError), registry.transaction():
            registry.set_live("b")
            registry.set_state("key", {"value": 1 / 0})
        assert registry.live == "a"
        registry.hold("a", 0)  # reads the table again
        assert registry.live == "a"


def test_a_firing_alert_is_raised_once_and_again_after_it_ends():
    with Registry(None) as registry:
        first, same = (registry.raise_alert("a", "CalibrationDrift", started=t, summary="") for t in (1, 2))
        registry.end_alert(first, 3)
        later = registry.raise_alert("a", "CalibrationDrift", started=4, summary="")
        assert first == same != later
        assert [(alert.started, alert.ended) for alert in registry.alerts()] == [(1, 3), (4, None)]
        assert [alert.id for alert in registry.alerts("a", firing=True)] == [later]


def test_a_batch_past_a_limit_of_the_store_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(catalog, "MAX_VALUES", 50)
    rows = impressions(MAX_MODELS + 1)
    with Runtime(load_settings(by="advertiser"), in_memory=True) as store:
        for column, limit in (("model", "models"), ("advertiser", "values")):
            with pytest.raises(LimitError, match=limit):
                store.add_impressions(rows.append_column(column, rows["id"]))
        assert (store.events.batch, store.registry.models()) == (0, {})


def test_a_firing_alert_takes_new_facts_and_keeps_its_start():
    with Registry(None) as registry:
        id = registry.raise_alert("a", "CalibrationDrift", started=1, summary="21%", ratio=1.21, onset=0)
        registry.raise_alert("a", "CalibrationDrift", started=2, summary="3 times", ratio=3.0)
        registry.update_alert(id, 3, ratio=3.0)
        [alert] = registry.alerts()
        assert (alert.started, alert.onset, alert.updated, alert.summary, alert.ratio) == (1, 0, 2, "3 times", 3)


def test_a_map_is_served_only_once_its_transaction_commits():
    with Runtime(load_settings(), in_memory=True) as runtime:
        with pytest.raises(ZeroDivisionError), runtime.registry.transaction():
            runtime.maps.publish("a", Calibrator.identity(), "", at=None)
            runtime.registry.set_blob("state", b"x" * (1 // 0))
        assert (runtime.maps.current("a").version, runtime.registry.models()) == (0, {})
        with runtime.registry.transaction():
            runtime.maps.publish("a", Calibrator.identity(), "", at=None)
            runtime.registry.set_blob("state", bytes(4_000_000))
            assert runtime.maps.current("a").version == 0
        assert (runtime.maps.current("a").version, runtime.registry.blob("state")) == (1, bytes(4_000_000))


def test_batches_that_share_a_commit_each_get_their_own_receipt():
    def body(*rows, **columns):
        rows = [{"id": id, "ts": START, "score": score, "model": "a"} | columns for id, score in rows]
        return orjson.dumps(rows), "application/json"

    bodies = [body(("1", 0.1), ("2", 0.1)), (b"{", "application/json"), body(("2", 0.1), ("3", 1.5), ("4", 0.1))]
    with Runtime(load_settings(), in_memory=True) as runtime:
        first, broken, last = ingest_many(runtime, "impressions", bodies)
        assert (runtime.events.batch, runtime.events.rows("a")) == (1, 3)
        assert first == {"accepted": 2, "duplicates": 0, "rejected": 0, "errors": []}
        assert isinstance(broken, ClickcalError)
        assert (last.accepted, last.duplicates, [(error.row, error.id) for error in last.errors]) == (1, 1, [(2, "3")])

        many = [{"id": "5", "ts": START, "score": 0.1, "model": str(number)} for number in range(MAX_MODELS)]
        refused, stored = ingest_many(runtime, "impressions", [(orjson.dumps(many), ""), body(("6", 0.1))])
        assert isinstance(refused, LimitError) and stored.accepted == 1


def test_staged_batches_are_read_known_again_and_kept_through_a_kill():
    first, second = impressions(6000, app="a"), impressions(6000, start=START + 3600, seed=1, os="b")
    second = second.set_column(4, "clicked", second["clicked"].cast(pa.int8()))
    with Runtime(load_settings()) as runtime:
        assert [runtime.add_impressions(rows) for rows in (first, second)] == [(6000, 0)] * 2
        assert [runtime.add_impressions(rows) for rows in (second, first[:10])] == [(0, 6000), (0, 10)]
        shutil.copytree("clickcal-data", "killed")
        assert live_report(runtime, "default").overall.impressions == 12_000
    for folder in ("clickcal-data", "killed"):
        with Runtime(load_settings(data=folder)) as runtime:
            assert (runtime.events.rows("default"), runtime.events.batch) == (12_000, 2)
            assert runtime.events.columns_of("default") == ("format", "app", "os")
            assert runtime.add_impressions(second) == (0, 6000)


def test_a_kill_after_a_move_repeats_no_row_and_one_during_a_write_leaves_none():
    with Runtime(load_settings(data="data")) as runtime:
        runtime.add_impressions(impressions(6000))
        [file] = staging.staged_files(Path("data"))
        content = file.read_bytes()
    assert not file.exists()
    file.write_bytes(content)
    file.with_name("unfinished").write_bytes(content[:1000])
    with Runtime(load_settings(data="data")) as runtime:
        assert (runtime.events.rows("default"), list(file.parent.iterdir())) == (6000, [])
    file.write_bytes(content[:1000])
    with pytest.raises(ClickcalError, match=r"1\.arrows is damaged"):
        Runtime(load_settings(data="data"))


def test_a_staged_batch_whose_write_reported_a_fault_counts_once_when_sent_again(monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    with Runtime(load_settings()) as runtime:
        with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="No space"):
            patch.setattr(staging, "_sync_folder", fail)
            runtime.add_impressions(impressions(6000))
        assert sum(runtime.add_impressions(impressions(6000))) == 6000
        assert runtime.add_impressions(impressions(6000, seed=1)) == (6000, 0)
        assert live_report(runtime, "default").overall.impressions == 12_000


def test_a_backup_has_the_staged_batches_and_is_not_restored_beside_others(tmp_path):
    with Runtime(load_settings(data="data")) as runtime:
        runtime.add_impressions(impressions(6000))
        shutil.copytree(Path("data", staging.STAGED_FOLDER), Path("other", staging.STAGED_FOLDER))
        backup = runtime.backup(tmp_path)
    assert restore(backup, load_settings(data="restored")) == 6000
    with pytest.raises(ConflictError, match="already holds data"):
        restore(backup, load_settings(data="other"))
