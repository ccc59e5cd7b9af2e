"""Event time, arrival times, retries and labels that clicks contradict."""

from datetime import UTC, datetime
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickcal.calibration.segments import OVERALL
from clickcal.jobs.data_faults import update_fault_alerts
from clickcal.live.ingest import ingest_many
from clickcal.live.model_state import open_model
from clickcal.live.reports import live_report
from clickcal.live.runtime import Runtime
from clickcal.live.windows import Window
from clickcal.settings import load_settings
from clickcal.storage.events import matches, searchable
from clickcal.times import DAY, HOUR
from tests.live_service import START, impressions, parquet, split_clicks


@pytest.fixture
def runtime():
    with Runtime(load_settings(by="format"), in_memory=True) as opened:
        yield opened


def exported(runtime, table, folder):
    rows = pq.read_table(runtime.events.export(table, folder)).to_pandas()
    return rows.assign(**{name: rows[name].astype("int64") / 1e6 - START for name in ("ts", "arrived")})


def with_column(table, name, values):
    return table.drop_columns([name] * (name in table.column_names)).append_column(name, pa.array(values))


def counts(runtime):
    overall = live_report(runtime, "default", 30 * DAY).overall
    return overall.impressions, overall.clicks


def fault_alerts(runtime):
    runtime.update_rollups("default")
    update_fault_alerts(runtime, "default")
    return [alert.name for alert in runtime.registry.alerts(firing=True)]


def test_stray_rows_do_not_move_event_time_even_after_a_restart_but_traffic_does():
    with Runtime(load_settings()) as runtime:
        for hour in range(3):
            runtime.add_impressions(impressions(2000, start=START + hour * HOUR, seed=hour))
            runtime.add_impressions(impressions(5, start=START + 9 * DAY + hour, seconds=1, seed=10 + hour))
            assert runtime.event_time("default") == pytest.approx(START + (hour + 1) * HOUR, abs=20)
        assert counts(runtime)[0] == 6015
    with Runtime(load_settings()) as runtime:
        assert runtime.event_time("default") == pytest.approx(START + 3 * HOUR, abs=20)
        runtime.add_impressions(impressions(100, start=START + 9 * DAY, seconds=60, seed=20))
        assert runtime.event_time("default") == pytest.approx(START + 9 * DAY + 60, abs=5)


def test_a_few_rows_sent_by_hand_set_event_time_however_far_apart(runtime):
    for day in (0, 5, 90):
        runtime.add_impressions(pa.table({"id": [str(day)], "ts": [START + day * DAY], "score": [0.1]}))
        assert runtime.event_time("default") == START + day * DAY


def test_rows_arrive_at_their_models_event_time(runtime, tmp_path):
    def show(id, ts):
        runtime.add_impressions(pa.table({"id": [id], "ts": [START + ts], "score": [0.1], "arrived": ["yesterday"]}))

    show("late click", 0)
    show("other", 600)
    runtime.add_clicks(pa.table({"id": ["late click", "late impression"], "ts": [START + 5, START + 505]}))
    show("another", 900)
    show("late impression", 500)
    assert exported(runtime, "impressions", tmp_path)["arrived"].tolist() == [0, 600, 900, 900]
    assert exported(runtime, "clicks", tmp_path)["arrived"].tolist() == [600, 600]
    assert "arrived" not in runtime.events.columns


def test_a_backfills_arrival_times_are_kept_but_cannot_hide_that_rows_came_late(runtime, tmp_path):
    def claiming_punctuality(table):
        return with_column(table, "arrived", [datetime.fromtimestamp(time, UTC) for time in table["ts"].to_pylist()])

    shown, clicks = map(claiming_punctuality, split_clicks(impressions(1000, seconds=5 * HOUR)))
    for kind, table in (("impressions", shown[1:]), ("clicks", clicks[1:-5])):
        ingest_many(runtime, kind, [(parquet(table), "")])
    for kind, table in (("impressions", shown[:1]), ("clicks", clicks[:1])):
        ingest_many(runtime, kind, [(parquet(table), "")])
    for kind in ("impressions", "clicks"):
        rows = exported(runtime, kind, tmp_path).sort_values("ts", kind="stable")
        assert (rows["arrived"] == rows["ts"])[1:].all()
        assert rows["arrived"].iloc[0] == runtime.event_time("default") - START


@pytest.mark.parametrize("retry_first", [False, True])
def test_impressions_retried_under_a_new_time_count_once_and_are_named(runtime, retry_first):
    shown, clicks = split_clicks(impressions(2000))
    retried = with_column(shown, "ts", shown["ts"].to_numpy() + 90)
    for table in (retried, clicks, shown) if retry_first else (shown, retried, clicks):
        (runtime.add_clicks if table is clicks else runtime.add_impressions)(table)
        runtime.update_rollups("default")
    assert (runtime.events.rows("default"), counts(runtime)) == (4000, (2000, len(clicks)))
    assert fault_alerts(runtime) == ["RepeatedImpressions"]
    runtime.add_impressions(impressions(4000, start=START + HOUR, seconds=2 * HOUR, seed=1))
    assert fault_alerts(runtime) == []


def test_a_retry_that_carries_a_default_zero_counts_once(runtime):
    shown, clicks = split_clicks(impressions(2000))
    retried = with_column(shown, "ts", shown["ts"].to_numpy() + 90)
    runtime.add_impressions(shown)
    runtime.add_impressions(retried.append_column("clicked", pa.array([False] * len(shown))))
    runtime.add_clicks(clicks)
    assert counts(runtime) == (2000, len(clicks))


def test_rows_that_share_a_placeholder_id_all_count(runtime):
    times = START + np.arange(35_000) / 10
    runtime.add_impressions(pa.table({"id": ["0"] * len(times), "ts": times, "score": [0.02] * len(times)}))
    runtime.add_clicks(pa.table({"id": ["0"] * 700, "ts": times[::50] + 0.01}))
    assert counts(runtime) == (35_000, 700)


def test_rows_that_share_a_placeholder_id_all_count_though_few_are_clicked(runtime):
    rows = {"id": ["0"] * 200, "ts": START + np.arange(200), "score": [0.02] * 200, "clicked": np.arange(200) % 40 == 0}
    runtime.add_impressions(pa.table(rows))
    assert counts(runtime) == (200, 5)


@pytest.mark.parametrize("most_hashes", [2, 1000])
@pytest.mark.parametrize("column", ["format", "ad", "user"])
def test_the_ads_of_one_request_are_no_retries_although_their_scores_are_equal(
    runtime, monkeypatch, column, most_hashes
):
    monkeypatch.setattr(matches, "_MOST_HASHES", most_hashes)
    ads = {"id": ["request"] * 3, "score": [0.02] * 3, column: ["a", "b", None]}
    for delay, served in ((0, 0.02), (60, 0.03)):
        runtime.add_impressions(pa.table(ads | {"ts": START + delay + np.arange(3), "served": [served] * 3}))
        assert counts(runtime) == (3, 0)


@pytest.mark.parametrize("clicks_first", [False, True])
def test_a_uuid_joins_in_either_case_and_without_dashes_and_is_stored_as_sent(runtime, tmp_path, clicks_first):
    spellings = [str, lambda id: str(id).upper(), lambda id: id.hex, lambda id: id.hex.upper()]
    pairs = [(shown(id := uuid4()), clicked(id)) for shown in spellings for clicked in spellings]
    mixed = "aB" * 16
    shown_ids, click_ids = zip(*pairs, (mixed, mixed), ("text", "TEXT"), strict=True)
    shown = pa.table({"id": shown_ids, "ts": START + np.arange(18), "score": [0.5] * 18})
    clicks = pa.table({"id": click_ids, "ts": START + np.arange(18) + 0.5})
    runtime.add_impressions(impressions(1, labelled=False))
    steps = [(runtime.add_impressions, shown), (runtime.add_clicks, clicks)][:: -1 if clicks_first else 1]
    for add, table in [*steps, (runtime.add_clicks, with_column(clicks, "id", shown_ids)[:17])]:
        add(table)
        runtime.update_rollups("default")
    assert (counts(runtime), runtime.orphan_clicks()) == ((19, 17), 1)
    assert set(exported(runtime, "impressions", tmp_path)["id"]) == {"0-0", *shown_ids}


def test_clicks_count_for_rows_sent_with_a_default_of_not_clicked(runtime):
    shown, clicks = split_clicks(impressions(3000))
    runtime.add_impressions(with_column(shown, "clicked", [False if row % 10 < 3 else None for row in range(3000)]))
    runtime.add_clicks(clicks)
    assert counts(runtime) == (3000, len(clicks))
    assert fault_alerts(runtime) == ["ConflictingLabels"]


def test_the_monitor_reads_every_row_of_a_time_in_any_steps(runtime):
    sent = pa.concat_tables(impressions(3000, start=START + hour * HOUR, seed=hour) for hour in (0, 1, 30))
    runtime.add_impressions(sent)
    times = sent["ts"].to_numpy()
    for step in (7 * 60, 5 * HOUR, 2 * DAY):
        with open_model(runtime, "default") as state:
            stored, starts = state.impressions, range(START, START + 31 * HOUR, step)
            assert stored.next_time(START + 2 * HOUR) == times[6000] and stored.next_time(times[-1] + 1) is None
            read = [stored.rows(start, start + step, len(sent)).ts for start in starts]
        assert np.concatenate(read).tolist() == times.tolist()


def test_the_cause_of_an_alert_is_searched_in_the_newest_of_very_many_rows(runtime, monkeypatch):
    monkeypatch.setattr(searchable, "_MOST_ALERT_ROWS", 1000)
    for hour in range(3):
        runtime.add_impressions(impressions(1000, start=START + hour * HOUR, seed=hour))
    with open_model(runtime, "default") as state:
        rows = Window(state, DAY, "raw").rows
        assert (rows.newest(2000).start, rows.newest(3001).start) == (START + HOUR, rows.start)
        assert [len(searchable.sample_window(rows, alerted=each).rows) for each in (OVERALL, None)] == [1000, 3000]
