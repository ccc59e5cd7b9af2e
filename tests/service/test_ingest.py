import gzip
import io
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickcal.service import batching
from clickcal.storage.events.ingest import as_impressions
from clickcal.storage.logs.batches.checking import split_valid_rows
from clickcal.storage.logs.validation import check_batch
from clickcal.storage.sql import connect
from tests.live_service import PARQUET, START, eventually, impressions, live_service, parquet, split_clicks

ROWS = [
    {"id": "007", "ts": "2026-03-01T01:30:00+02:00", "score": 0.02, "format": "NO"},
    {"id": "7", "ts": "2026-03-01T00:00:00Z", "score": 0.5, "format": "a,b"},
]
TABLE = pa.Table.from_pylist(ROWS)


def arrow(table, writer=pa.ipc.new_stream, **options):
    file = io.BytesIO()
    with writer(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        out.write(table)
    return file.getvalue()


def stored(store, columns):
    with store.events.read() as cursor:
        return cursor.sql(f"SELECT {columns} FROM impressions ORDER BY ts, id").fetchall()


def counts(answer):
    return answer["accepted"], answer["duplicates"], answer["rejected"]


def test_a_batch_keeps_its_weights_beside_an_invalid_row(service):
    rows = [ROWS[0] | {"weight": 10}, ROWS[1] | {"weight": 20, "score": 1.7}]

    assert counts(service.api.ok("POST", "/v1/impressions", json=rows)) == (1, 0, 1)
    assert stored(service.store, "id, weight") == [("007", 10)]


def test_every_format_gives_the_same_rows(service):
    ndjson = "".join(json.dumps(row) + "\r\n\n" for row in ROWS).encode()
    csv = 'ID,ts,Score,format\n007,2026-03-01T01:30:00+02:00,0.02,NO\n7,1772323200,0.5,"a,b"\n'
    spreadsheet = (
        "\ufeffExport\r\nid;ts;score;format\r\n007;2026-02-28 23:30;0,02;NO\r\n;;;\r\n7;2026-03-01;0,5;a,b\r\n"
    )
    coded = TABLE.set_column(3, "format", TABLE["format"].dictionary_encode())
    views = TABLE.set_column(3, "format", TABLE["format"].cast(pa.string_view()))
    bodies = [
        ("application/json", json.dumps(ROWS)),
        ("application/json; charset=utf-8", json.dumps(TABLE.to_pydict())),
        ("application/json", json.dumps({"model": "default", "impressions": ROWS})),
        ("application/json", ndjson),
        ("application/x-ndjson", ndjson),
        ("application/x-ndjson", gzip.compress(ndjson)),
        ("application/x-www-form-urlencoded", json.dumps(ROWS)),
        ("text/csv", csv),
        ("text/csv", spreadsheet),
        ("text/tab-separated-values", csv.replace(",", "\t").replace("a\tb", "a,b")),
        ("application/vnd.apache.arrow.stream", arrow(views)),
        ("application/vnd.apache.arrow.file", arrow(coded, pa.ipc.new_file, compression="lz4")),
        ("application/vnd.apache.parquet", parquet(TABLE.append_column("features", pa.array([[1], [2]])))),
        ("application/octet-stream", parquet(TABLE)),
    ]
    for content_type, body in bodies:
        answer = service.api.ok("POST", "/v1/impressions", content=body, headers={"Content-Type": content_type})
        assert counts(answer) == (2, 0, 0), (content_type, body, answer)
        rows = stored(service.store, "model, id, epoch(ts), score, format")
        assert rows == [("default", "007", START - 1800, 0.02, "NO"), ("default", "7", START, 0.5, "a,b")]
        with service.store.events.write() as cursor:
            cursor.execute("DELETE FROM impressions")


def test_good_rows_are_stored_and_bad_ones_kept_aside_with_their_reason(service):
    good = {"id": "ok", "ts": START, "score": 0.1}
    faults = {
        "score is 1.7": {"score": 1.7},
        "score is high": {"score": "high"},
        "score is empty": {"score": None},
        "clicked is 0.6": {"clicked": 0.6},
        "weight is -1": {"weight": -1},
        "five minutes ahead": {"ts": time.time() + 3600},
        "day and month are ambiguous": {"ts": "01/09/2026"},
        "id is empty": {"id": " "},
        "1 to 4,096 bytes": {"format": "x" * 5000},
        "stands for the promoted model": {"model": "live"},
    }
    lines = [json.dumps(good | {"weight": 1} | fault) for fault in [{}, *faults.values()]] + ['{"id": "cut', "5"]
    headers = {"Content-Type": "application/x-ndjson"}
    answer = service.api.ok("POST", "/v1/impressions", content="\n".join(lines), headers=headers)

    assert counts(answer) == (1, 0, 12)
    for row, (error, words) in enumerate(zip(answer["errors"], [*faults, "not a JSON", "not a JSON"], strict=True), 2):
        assert error["row"] == row and words in error["reason"]
    kept = service.api.ok("GET", "/v1/rejected")["rejected"]
    assert [entry["reason"] for entry in kept] == [error["reason"] for error in answer["errors"]]
    assert (kept[0]["row"]["score"], kept[-2]["row"]) == ("1.7", {"text": '{"id": "cut'})
    assert service.store.counters.rows["impressions", "rejected"] == 12
    assert service.api.report()["overall"]["impressions"] == 1


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "id": st.sampled_from(["a", "007", " a", "", None]),
                "score": st.sampled_from([0.0, 0.02, 1.0, 1.7, math.nan, None]),
                "format": st.sampled_from(["NO", "é\u00a0", "", None]),
            }
        ),
        min_size=1,
        max_size=2,
    ),
    st.sampled_from(
        [
            START,
            START + 0.123456,
            1000 * START,
            -1,
            datetime.fromtimestamp(START + 0.5, UTC),
            "2026-03-01",
            "1969-01-01",
        ]
        + [f"2026-03-01T01:30:00{end}" for end in ("", "Z", ".123456789Z", ".25+02:00", "-0530")]
    ),
)
def test_the_shortcut_for_clean_columns_stores_what_the_rules_for_files_would(rows, ts):
    table = pa.Table.from_pylist([row | {"ts": ts} for row in rows])
    with connect() as connection:
        quick, _ = split_valid_rows(connection, table, {}, "impressions", {})
        slow, _ = check_batch(connection, table, need=("id", "ts", "score"))
    assert as_impressions(quick).to_pylist() == as_impressions(slow).to_pylist()


def test_a_bad_row_late_in_a_large_batch_is_named_by_its_own_number(api):
    rows = impressions(110_000)
    scores = rows["score"].to_numpy().copy()
    scores[104_999] = np.nan
    answer = api.log("impressions", rows.set_column(2, "score", pa.array(scores)))
    assert (answer["accepted"], answer["errors"][0]["row"], answer["errors"][0]["id"]) == (109_999, 105_000, "0-104999")


def test_a_body_that_is_no_batch_is_refused_in_one_line(service):
    cases = [
        ("application/json", '[{"id": 1', 422, "not valid JSON"),
        ("application/json", "[" * 100_000, 422, "not valid JSON"),
        ("application/json", "[1, 2]", 422, "JSON object"),
        ("application/json", '{"id": [1, 2], "ts": [1]}', 422, "differ in length"),
        ("application/json", '[{"id": 1, "ts": 1}]', 422, "no column 'score'"),
        ("application/json", '[{"id": 1, "ID": 2, "ts": 1, "score": 0}]', 422, "two columns"),
        ("text/csv", b"id,ts,score\n\xff,1,0.1\n", 422, "UTF-8"),
        ("text/csv", gzip.compress(b"id,ts,score")[:-5], 422, "not valid gzip"),
        ("application/vnd.apache.parquet", parquet(TABLE)[:-20], 422, "not valid Parquet"),
        ("application/vnd.apache.arrow.stream", arrow(TABLE)[:-40], 422, "not valid Arrow"),
        ("application/xml", "<rows/>", 415, "text/csv"),
    ]
    for content_type, body, status, words in cases:
        answer = service.api.post("/v1/impressions", content=body, headers={"Content-Type": content_type})
        assert answer.status_code == status and words in answer.json()["detail"], answer.text
        assert "\n" not in answer.json()["detail"]
    for empty in ("", "[]", "{}", '{"rows": []}', "id,ts,score\n"):
        assert counts(service.api.ok("POST", "/v1/impressions", content=empty)) == (0, 0, 0)
    assert service.store.events.batch == 0


def test_long_numeric_ids_stay_distinct_and_match_their_clicks(api):
    ids = [10**25 + 1, 10**25 + 2, 2**63 + 1, 5]
    api.ok("POST", "/v1/impressions", json=[{"id": id, "ts": START, "score": 0.1} for id in ids])
    api.ok("POST", "/v1/clicks", json=[{"id": str(id), "ts": START + 1} for id in ids[1:]])
    overall = api.report()["overall"]
    assert (overall["impressions"], overall["clicks"]) == (4, 3)


def test_names_that_look_like_code_stay_text():
    column, value, model = 'x"; drop table clicks; --', "'); DROP TABLE impressions; --<b>", "team/v2 ?#'%2F"
    with live_service() as service:
        service.api.ok(
            "POST", "/v1/impressions", json=[{"id": 1, "ts": START, "score": 0.1, "model": model, column: value}]
        )
        segments = service.api.report("team%2Fv2%20%3F%23'%252F")["segments"]
        assert (column, value) in [(segment["dimension"], segment["value"]) for segment in segments]


def test_a_click_sent_twice_in_a_batch_and_again_by_two_clients_is_one_click(api):
    api.ok("POST", "/v1/impressions", json={"id": "a", "ts": START, "score": 0.1})
    batch = [{"id": "a", "ts": START + 5}] * 2
    assert counts(api.ok("POST", "/v1/clicks", json=batch)) == (1, 1, 0)
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda _: api.ok("POST", "/v1/clicks", json=batch), range(2)))
    assert [counts(answer) for answer in answers] == [(0, 2, 0)] * 2
    assert api.report()["overall"]["clicks"] == 1


def test_clicks_before_and_twenty_minutes_after_their_impressions_join_for_every_model(api):
    api.ok("POST", "/v1/clicks", json=[{"id": "early", "ts": START + 1}, {"id": "orphan", "ts": START}])
    rows = [{"id": id, "ts": START, "score": 0.1, "model": m} for id in ("early", "late", "none") for m in "ab"]
    api.ok("POST", "/v1/impressions", json=rows)
    assert api.report("a")["overall"]["clicks"] == 1
    api.ok("POST", "/v1/clicks", json=[{"id": "late", "ts": START + 1200}])
    assert [api.report(model)["overall"]["clicks"] for model in "ab"] == [2, 2]


def test_concurrent_writers_with_overlapping_batches_days_out_of_order_store_each_row_once(api):
    rows = impressions(6000, seconds=3 * 86400)
    shown, clicks = split_clicks(rows)
    rng = np.random.default_rng(0)
    batches = [
        (kind, table.take(part))
        for kind, table in (("impressions", shown), ("clicks", clicks)) * 2
        for part in np.array_split(rng.permutation(len(table)), 6)
    ]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda index: api.log(*batches[index]), rng.permutation(len(batches))))
    assert sum(answer["accepted"] for answer in answers) == len(shown) + len(clicks)
    overall = api.report()["overall"]
    assert (overall["impressions"], overall["clicks"]) == (len(shown), len(clicks))
    assert overall["predicted"] == pytest.approx(rows["score"].to_numpy().sum())


def test_changing_the_dimensions_keeps_the_history_usable():
    with live_service(by="format") as service:
        service.api.log("impressions", impressions(500, device="mobile"))
        clicks = service.api.report()["overall"]["clicks"]
    with live_service(by="format+device,country") as service:
        segments = {(s["dimension"], s["value"]): s["clicks"] for s in service.api.report()["segments"]}
    assert segments["device+format", "mobile+video"] + segments["device+format", "mobile+image"] == clicks
    assert segments["country", "(missing)"] == clicks


def test_the_configured_column_names_hold_for_batches():
    with live_service(column="score=pCTR") as service:
        service.api.post("/v1/impressions", content=parquet(TABLE.rename_columns({"score": "pctr"})), headers=PARQUET)
        assert stored(service.store, "score") == [(0.02,), (0.5,)]


def test_nanosecond_times_with_a_zone_are_the_same_as_their_text(api):
    row = {"id": ["a"], "score": [0.1]}
    times = pa.array([START * 10**9 + 123_456_789], pa.timestamp("ns", "Asia/Tokyo"))
    assert api.log("impressions", row | {"ts": times})["accepted"] == 1
    assert api.log("impressions", row | {"ts": ["2026-03-01T00:00:00.123456789Z"]})["duplicates"] == 1


def test_batches_that_wait_together_share_a_commit_and_each_gets_its_own_answer(service, monkeypatch):
    monkeypatch.setattr(batching, "_Waiting", queued := Mock(wraps=batching._Waiting))
    bodies = [[{"id": id, "ts": START, "score": score} for score in (0.1, 1.0 + id % 2)] for id in range(12)]
    with ThreadPoolExecutor(13) as pool, service.store.events.write():  # a disk that has stalled
        calls = [pool.submit(service.api.post, "/v1/impressions", json=body) for body in [*bodies, [{"id": 1}]]]
        eventually(lambda: queued.call_count == len(calls))
    *answers, refused = [call.result() for call in calls]
    assert [counts(answer.json()) for answer in answers] == [(1, 1, 0), (1, 0, 1)] * 6
    assert [answer.json()["errors"][0]["row"] for answer in answers[1::2]] == [2] * 6
    assert refused.status_code == 422
    assert service.store.events.rows("default") == 12 and service.store.events.batch < 6
