import gzip
import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickcal
from clickcal.errors import ClickcalError
from clickcal.storage.logs.reader import open_log
from clickcal.storage.logs.validation import check_batch
from clickcal.storage.sql import connect

CLEAN = "score,clicked,country\n0.02,1,NO\n0.5,0,007\n0.125,0,\n"
ROWS = [(0.02, 1, "NO"), (0.5, 0, "007"), (0.125, 0, None)]
JSON_LINES = "".join(json.dumps(dict(zip(("score", "clicked", "country"), row, strict=True))) + "\n" for row in ROWS)


def saved(content, name="log.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(source, columns="score, clicked, country", **options):
    with open_log(source, **{"by": ["country"]} | options) as log:
        return log.connection.sql(f"SELECT {columns} FROM {log.relation}").fetchall()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", CLEAN),
        ("log.tsv", CLEAN.replace(",", "\t")),
        ("log.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("log.jsonl", JSON_LINES),
        ("no suffix", gzip.compress(JSON_LINES.encode(), mtime=0)),
        ("it's [a] log*.csv", CLEAN),
        (
            "excel.csv",
            "\ufeffScores, March\r\n\r\nScore;CLICKED; Country\r\n0,02;TRUE;NO\r\n\r\n;;\r\n50%;no;007\r\n0,125;0;\r\n",
        ),
        ("by hand.csv", "score,clicked,country\r\n 0.02 ,1.0, NO \n   \n5e-1,0,007,\r\n.125,false,\n"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(name, content):
    assert read(saved(content, name)) == ROWS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.1,-1,US", "clicked is -1, but must be 0 or 1"),
        ("0.1,2,US", "clicked is 2, but"),
        ("0.1,0.6,US", "clicked is 0.6, but"),
        ("-3.2,0,US", "score is -3.2, but must be between 0 and 1"),
        ("1.7,0,US", "score is 1.7, but"),
        ("nan,0,US", "score is nan, but"),
        (",0,US", "score is empty, but"),
        ("0,1,0,US", "the file has 3 columns, but this row has 4"),
        ('0.1,0,"US', "unexpected end of data; look for a stray quote"),
    ],
)
def test_an_invalid_row_is_named(row, message):
    with pytest.raises(ClickcalError, match=f"log.csv, row 4: {message}"):
        read(saved(f"{CLEAN}{row}\n0.1,0,US\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04", "spreadsheet"),
        (b"PAR1 cut short", "cannot be read"),
        ("score,Score,clicked,country\n", "two columns named 'score'"),
        ("pctr,clicked,country\n", "no column 'score'; it has pctr, clicked, country"),
        ("score,clicked\n", "no column 'country'"),
        ('score,clicked,country,weight\n0.1,0,US,"1,000"\n', "comma is ambiguous"),
    ],
)
def test_an_unreadable_file_names_the_cause(content, message):
    with pytest.raises(ClickcalError, match=message):
        read(saved(content))


def test_a_nan_that_parquet_statistics_hide_is_found_in_its_own_file():
    for day, scores in enumerate(([0.1, 0.2], [0.1, np.nan, 0.2])):
        Path(f"logs/country={day:03}").mkdir(parents=True)
        pq.write_table(pa.table({"score": scores, "clicked": [0] * len(scores)}), f"logs/country={day:03}/a.parquet")
    Path("logs/_SUCCESS").touch()
    assert read("logs/country=000") == [(0.1, 0, "000"), (0.2, 0, "000")]
    with pytest.raises(ClickcalError, match=r"country=001/a\.parquet, row 2: score is"):
        read("logs")


def test_files_of_different_formats_and_columns_are_read_together_and_once():
    pq.write_table(pa.table({"Clicked": [True], "score": [0.3], "country": [7.0], "weight": [4]}), "more.parquet")
    files = [saved(CLEAN), "more.parquet", "./log.csv"]
    assert read(files, "country, weight") == [("NO", 1), ("007", 1), (None, 1), ("7", 4)]


def test_a_renamed_column_is_never_swapped_for_the_one_of_our_name():
    frame = pd.DataFrame({"score": [7], "pCTR": [0.1], "clicked": [0], "geo": ["US"]})
    assert read(frame, column={"score": "pctr", "country": "GEO"}) == [(0.1, 0, "US")]
    with pytest.raises(ClickcalError, match="no column 'pctrr'"):
        read(frame, column={"score": "pctrr"})


@pytest.mark.parametrize(
    "ts",
    [
        *("2026-03-01T01:30:00+02:00", "2026-02-28 23:30", "2026-03-01 01:30:00 +0200", "Feb 28, 2026 11:30 PM"),
        *("1772321400", 1772321400.0, 1772321400000, 1772321400 * 10**9),
        pd.Timestamp("2026-03-01 01:30", tz="Europe/Athens"),
    ],
)
def test_times_are_read_in_utc(ts):
    assert read(pd.DataFrame({"ts": [ts]}), "ts::VARCHAR", need=["ts"], by=()) == [("2026-02-28 23:30:00",)]


@pytest.mark.parametrize(
    ("ts", "message"),
    [
        ("01/09/2026", "day and month are ambiguous"),
        ("01-09-26", "ambiguous"),
        ("46082.5", "spreadsheet"),
        ("20260301", "dates"),
    ],
)
def test_an_ambiguous_time_is_refused(ts, message):
    with pytest.raises(ClickcalError, match=message):
        read(saved(f"ts\n{ts}\n"), "ts", need=["ts"], by=())


def test_pandas_own_types_can_be_dimensions():
    log = pd.DataFrame({"score": 0.1, "clicked": 0, "age": pd.cut([20, 99], [0, 30]), "month": pd.Period("2026-03")})
    assert read(log, "age, month", by=["age", "month"]) == [("(0, 30]", "2026-03"), (None, "2026-03")]


def test_several_models_are_never_pooled(blocks):
    log = pd.concat([blocks((0.2, 10, 100)).assign(model="high"), blocks((0.1, 20, 100)).assign(model="low")])
    with pytest.raises(ClickcalError, match=r"2 models \(high, low\)"):
        clickcal.check(log, "device")
    assert clickcal.evaluate(log, "device", model="low").overall["ratio"] == pytest.approx(0.5)
    assert [entry["value"] for entry in clickcal.evaluate(log, "model").segments[:2]] == ["high", "low"]


def test_a_batch_keeps_its_good_rows_and_explains_the_others():
    batch = pa.table({"ID": ["a", None, "c"], "ts": [1772321400] * 3, "score": [0.1, 0.2, 1.7], "slot": [1, 2, 3]})
    with connect() as connection:
        good, rejected = check_batch(connection, batch, need=("id", "ts", "score"))
    when = datetime.fromisoformat("2026-02-28T23:30")
    assert good.to_pylist() == [{"id": "a", "ts": when, "score": 0.1, "slot": "1"}]
    assert [(row, reason[:12], values["slot"]) for row, reason, values in rejected] == [
        (2, "id is empty,", "2"),
        (3, "score is 1.7", "3"),
    ]


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_a_folders_name_never_overwrites_a_files_own_column(name):
    Path("Country=SE").mkdir()
    parquet = pd.DataFrame(ROWS, columns=["score", "clicked", "country"]).to_parquet()
    content = {"log.csv": CLEAN, "log.jsonl": JSON_LINES, "log.parquet": parquet}[name]
    assert read(saved(content, f"Country=SE/{name}")) == ROWS


def test_a_damaged_gzip_file_is_named():
    packed = gzip.compress(CLEAN.encode())
    with pytest.raises(ClickcalError, match=r"log\.csv\.gz cannot be read"):
        read(saved(packed[:10] + b"\xff" * 8 + packed[18:], "log.csv.gz"))


def test_a_heading_may_run_over_two_lines():
    assert read(saved('score,clicked,"my\nnote",country\n0.02,1,a,NO\n')) == ROWS[:1]


def test_thousands_separators_are_read_where_they_are_not_ambiguous():
    weights = {"1,130.5": 1130.5, "1.130,5": 1130.5, "1\u00a0130,5": 1130.5, "1,000,000": 1e6, "1,125%": 0.01125}
    log = pd.DataFrame({"score": 0.1, "clicked": 0, "weight": list(weights)})
    assert read(log, "weight", by=()) == [(weight,) for weight in weights.values()]


def test_a_misspelt_column_name_is_refused_but_an_unused_dimension_is_not():
    assert read(saved(CLEAN), column={"device": "dev_type"}) == ROWS
    with pytest.raises(ClickcalError, match="did you mean 'weight'"):
        read("log.csv", column={"wieght": "clicked"})


def test_a_very_long_cell_is_read():
    assert read(saved(f"score,clicked,country,note\n0.02,1,NO,{'x' * 300_000}\n")) == ROWS[:1]


def test_damage_to_a_parquet_files_segments_is_an_error_and_not_a_crash():
    content = pd.DataFrame(ROWS, columns=["score", "clicked", "country"]).to_parquet()
    start = pq.read_metadata(pa.BufferReader(content)).row_group(0).column(2).dictionary_page_offset
    with pytest.raises(ClickcalError, match="cannot be read"):
        clickcal.check(saved(content[:start] + b"\xff" * 9 + content[start + 9 :], "log.parquet"), "country")


def test_nanosecond_times_with_a_zone_are_read_from_parquet():
    ts = pd.to_datetime(["2026-03-01T01:30:00+02:00"]).as_unit("ns")
    pd.DataFrame({"score": [0.1], "clicked": [0], "ts": ts}).to_parquet("log.parquet")
    with open_log("log.parquet") as log:
        assert log.connection.sql(f"SELECT ts::VARCHAR FROM {log.relation}").fetchall() == [("2026-02-28 23:30:00",)]
