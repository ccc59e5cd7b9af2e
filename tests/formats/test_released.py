"""What a release stored must open, whole, in every later one. Add a folder for each new format, and change none."""

import zipfile
from pathlib import Path

import pytest

import clickcal
from clickcal.settings import load_settings
from clickcal.storage.events.backup import restore
from tests.live_service import START, impressions, live_service, split_clicks

FIRST = Path(__file__).parent / "1"
"""Written by 0.1.0, from 4,000 simulated impressions whose video scores are 1.8 times too high."""
REQUEST = [0.2, 0.2], {"format": ["video", "image"]}
SERVED = [0.09726635841058721, 0.18358510004460513]
SECOND = Path(__file__).parent / "2"
"""The same traffic with `version`, `bid` and an added dimension `app`, beside a conversion head `cvr`."""
THIRD = Path(__file__).parent / "3"
"""The same, and 5,000 impressions of a model `v2`, which the data folder has staged. Maps have no format 3."""


def test_a_map_of_format_1_gives_the_same_scores():
    assert clickcal.Calibrator.load(FIRST / "map.json").apply(*REQUEST) == pytest.approx(SERVED, rel=1e-12)


def test_a_data_folder_of_format_1_opens_whole_and_the_jobs_go_on():
    with zipfile.ZipFile(FIRST / "data.zip") as stored:
        stored.extractall("data")
    with live_service(by="format") as service, clickcal.Client(service.url) as client:
        overall = client.report("v1")["overall"]
        assert (overall["impressions"], overall["clicks"], round(overall["predicted"], 2)) == (4000, 763, 1112.04)
        assert client.calibrate(*REQUEST) == pytest.approx(SERVED, rel=1e-12)
        assert {alert["scores"] for alert in client.alerts() if alert["value"] == "video"} == {"raw", "calibrated"}
        assert [(each["action"], each["outcome"]) for each in client.decisions()] == [("gate", "fail")]
        assert service.api.ok("GET", "/v1/records/1")["settings"]["market"] == "pacing"

        shown, clicks = split_clicks(impressions(1000, start=START + 4 * 3600, seed=1, skew=1.8, model="v1"))
        client.log_impressions(shown)
        client.log_clicks(clicks)
        client.flush()
        client.run_jobs()
        assert client.refresh().version > 1


def test_a_map_of_format_2_gives_the_same_scores():
    columns = {"age": [1.5, 30, None], "device": ["tv", "mobile", "tv"]}
    served = clickcal.Calibrator.load(SECOND / "map.json").apply([0.1] * 3, columns)
    assert served == pytest.approx([0.12263445475133854, 0.08934021658363628, 0.15101343217730775], rel=1e-12)


@pytest.mark.parametrize("kind", ["data", "backup"])
@pytest.mark.parametrize(("folder", "rows"), [(SECOND, 4100), (THIRD, 9100)], ids=["2", "3"])
def test_a_data_folder_and_a_backup_of_a_later_format_open_whole_and_the_jobs_go_on(folder, rows, kind):
    if kind == "backup":
        assert restore(folder / "backup.zip", load_settings(data="data")) == rows
    else:
        with zipfile.ZipFile(folder / "data.zip") as stored:
            stored.extractall("data")
    with live_service(by="format", outcomes="conversion=7d") as service:
        api = service.api
        overall, head = api.report("v1")["overall"], api.report("live:conversion")["overall"]
        assert (overall["impressions"], overall["clicks"], overall["value_realised"]) == (4000, 763, 381.5)
        assert (head["impressions"], head["clicks"]) == (100, 2)
        if folder == THIRD:
            staged = api.report("v2")["overall"]
            assert (staged["impressions"], staged["clicks"]) == (5000, 996)
        assert api.ok("GET", "/v1/models/v1")["dimensions"] == ["format", "app"]
        assert service.store.maps.stored("v1", 1).apply([0.2], {"format": "video", "app": "a"}) == pytest.approx(
            0.0976, abs=1e-3
        )
        assert {alert["value"] for alert in api.ok("GET", "/v1/alerts?firing=true")["alerts"]} == {"video"}
        assert [each["action"] for each in api.ok("GET", "/v1/decisions")["decisions"]] == ["gate", "dimension"]

        shown, clicks = split_clicks(impressions(1000, start=START + 4 * 3600, seed=1, skew=1.8, model="v1", app="a"))
        api.log("impressions", shown)
        api.log("clicks", clicks)
        assert api.ok("POST", "/v1/models/v1/refit")["version"] > 1
