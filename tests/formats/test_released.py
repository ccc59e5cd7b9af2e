"""What a release stored must open, whole, in every later one. Add a folder for each new format, and change none."""

import zipfile
from pathlib import Path

import pytest

import clickcal
from tests.live_service import START, impressions, live_service, split_clicks

FIRST = Path(__file__).parent / "1"
"""Written by 0.1.0, from 4,000 simulated impressions whose video scores are 1.8 times too high."""
REQUEST = [0.2, 0.2], {"format": ["video", "image"]}
SERVED = [0.09726635841058721, 0.18358510004460513]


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
