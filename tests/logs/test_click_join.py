import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickcal.storage.aggregates.click_join import match_clicks, retries
from clickcal.storage.sql import connect

WINDOW = 1000


@pytest.fixture(scope="module")
def connection():
    with connect() as opened:
        yield opened


def table(connection, name, rows, columns):
    kinds = {"model": pa.string(), "id": pa.string(), "ts": pa.timestamp("s"), "score": pa.float64()}
    arrays = {column: pa.array([row[at] for row in rows], kinds[column]) for at, column in enumerate(columns)}
    connection.register(name, pa.table(arrays))
    return name


def matched(connection, impressions, clicks):
    shown = table(connection, "shown", impressions, ("model", "id", "ts"))
    pairs = match_clicks(shown, table(connection, "clicked", clicks, ("id", "ts")), WINDOW)
    return sorted(connection.sql(f"SELECT model, id, epoch(ts), epoch(_click) FROM {pairs}").fetchall())


TIMES = st.integers(0, 25).map(lambda step: step * 100)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from("mn"), st.sampled_from("ab"), TIMES), max_size=10),
    st.lists(st.tuples(st.sampled_from("abc"), TIMES), max_size=10),
)
def test_the_join_equals_a_search_of_all_pairs(connection, impressions, clicks):
    first = {}
    for name, time in sorted(clicks):
        for model in "mn":
            near = [ts for *key, ts in impressions if key == [model, name] and -300 <= time - ts <= WINDOW]
            if near:
                first.setdefault((model, name, min(near, key=lambda ts: (abs(time - ts), ts))), time)
    assert matched(connection, impressions, clicks) == sorted((*key, time) for key, time in first.items())


def test_a_placeholder_id_gives_each_click_one_impression(connection):
    impressions = [("m", "0", 10 * row) for row in range(35_000)]
    clicks = [("0", 10 * row + 2) for row in range(0, 35_000, 5)]
    assert matched(connection, impressions, clicks) == [("m", "0", time - 2, time) for _, time in clicks]


def test_a_retry_has_the_same_model_id_and_score_shortly_after(connection):
    rows = [("m", "a", 0, 0.1), ("m", "a", 2, 0.1), ("m", "a", 9, 0.1), ("m", "a", 4000, 0.1), ("n", "a", 1, 0.1)]
    rows += [("m", "b", 0, 0.1), ("m", "b", 2, 0.2), *(("m", "0", time, 0.1) for time in range(50))]
    repeated = retries(table(connection, "sent", rows, ("model", "id", "ts", "score")))
    assert connection.sql(f"SELECT id, epoch(ts) FROM {repeated} ORDER BY ts").fetchall() == [("a", 2), ("a", 9)]


def test_a_retry_has_the_same_segments_too(connection):
    rows = "(FROM (VALUES (0, 'x'), (1, 'y'), (2, NULL), (7, 'x'), (8, NULL), (9, 'z')) AS rows(second, ad))"
    sent = f"(SELECT 'm' AS model, 'a' AS id, 0.1 AS score, make_timestamp(second * 1000000) AS ts, ad FROM {rows})"
    repeated = retries(sent, same=["ad"])
    assert connection.sql(f"SELECT epoch(ts), ad FROM {repeated} ORDER BY ts").fetchall() == [(7, "x"), (8, None)]
