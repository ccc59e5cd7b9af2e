import csv
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from clickcal.errors import ClickcalError, LimitError
from clickcal.storage.logs.batches.binary import read_arrow, read_parquet
from clickcal.storage.logs.csv_repair import CsvLayout, repaired_rows

SEPARATORS = st.sampled_from(",\t;")
TITLES = st.lists(st.text('a"\\,\t; \n', max_size=5), min_size=1, max_size=6)


def repaired(text, separator):
    return list(repaired_rows(io.StringIO(text, newline=""), CsvLayout(separator, 3, frozenset({0, 2})), "log"))


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "titles",
    [
        ('"Best deal', 'TV 55"'),
        ('"Best" deal', "x"),
        (r'"TV 55\", black"', r'"a \"b\""'),
        ('"two\nlines"', '"a,b,\nc"'),
    ],
)
def test_quotes_in_an_unused_column_neither_lose_rows_nor_stop_the_read(read, separator, titles):
    cells = [("score", "title", "clicked"), ("0.1", titles[0], "0"), ("0.2", "x", "1"), ("0.3", titles[1], "0")]
    Path("log.txt").write_text("".join(separator.join(row) + "\n" for row in cells))
    assert read("log.txt", "score", "clicked") == [(0.1, 0), (0.2, 1), (0.3, 0)]


def test_a_title_is_passed_over_but_a_row_that_names_columns_is_no_header(read):
    Path("log.csv").write_text("Exported,2026-03-01,,,\nscore,clicked,a,b,b\n0.1,0,user,model,id\n")
    assert read("log.csv", "score", "a") == [(0.1, "user")]


def test_a_decimal_comma_in_a_dimension_is_a_point(read):
    Path("log.csv").write_text("score;clicked;age\n0,1;0;1,5\n0,1;0;a,b\n")
    assert read("log.csv", "age") == ["1.5", "a,b"]


@given(TITLES, SEPARATORS, st.sampled_from(["\n", "\r\n"]))
@example([',"\n'], ",", "\r\n")
@example([";\n ;"], ";", "\r\n")
@example(['a\\",', ", \n,"], ",", "\r\n")
def test_what_a_csv_writer_wrote_is_read_back(titles, separator, end):
    rows, file = [[f"0.{place}", title, "1"] for place, title in enumerate(titles)], io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=end).writerows(rows)
    assert repaired(file.getvalue(), separator) == rows


@given(st.lists(st.text('a"\\ ', max_size=5), min_size=1, max_size=6), SEPARATORS)
@example(['"a', "a", 'a"'], ",")
def test_no_row_of_a_file_without_quoting_disappears(titles, separator):
    text = "".join(separator.join([f"0.{place}", title, "1"]) + "\n" for place, title in enumerate(titles))
    assert [row[0] for row in repaired(text, separator)] == [f"0.{place}" for place in range(len(titles))]


@given(st.text('1a"\\,\t \r\n\0', max_size=40), SEPARATORS)
def test_any_text_gives_whole_rows_or_names_a_row(text, separator):
    try:
        assert all(len(row) == 3 for row in repaired(text, separator))
    except ClickcalError as error:
        assert "log, row" in str(error)


def _bodies():
    table = pa.table({"id": ["a", "b"], "site": pa.array(["x", None]).dictionary_encode(), "score": [[0.1], [0.2]]})
    for compression in (None, "zstd"):
        file = io.BytesIO()
        with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write(table)
        yield read_arrow, file.getvalue()
    pq.write_table(table, file := io.BytesIO())
    yield read_parquet, file.getvalue()


@given(st.sampled_from([*_bodies()]), st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), max_size=4))
def test_a_damaged_binary_batch_is_refused_or_read_small(sample, changes):
    reader, body = sample[0], bytearray(sample[1])
    for place, value in changes:
        body[place % len(body)] = value
    try:
        assert reader(bytes(body)).nbytes < 2**20
    except ClickcalError as error:
        assert "\n" not in str(error)


def test_damaged_parquet_statistics_do_not_abort_the_process():
    with pytest.raises(ClickcalError, match="The batch"):
        read_parquet(Path(__file__).with_name("damaged_statistics.parquet").read_bytes())


def test_a_nested_column_cannot_hide_its_size():
    long = pa.DictionaryArray.from_arrays([0] * 3000, ["x" * 100_000])
    table = pa.table({"score": pa.ListArray.from_arrays([0, 3000], long)})
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    with pytest.raises(LimitError):
        read_arrow(file.getvalue())
