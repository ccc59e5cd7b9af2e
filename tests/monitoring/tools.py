"""What the monitoring tests share: real programs, and a scrape as numbers."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]


def program(*names):
    """The first of these on PATH."""
    for name in names:
        if path := shutil.which(name):
            return path
    pytest.skip(f"{names[0]} is not on PATH")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def eventually(look, seconds=90):
    """The first answer that is not empty."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


class Scrape:
    def __init__(self, api):
        self.text = api.get("/metrics").raise_for_status().text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def find(self, name, /, **labels):
        return [s for s in self.samples if s.name == f"clickcal_{name}" and labels.items() <= s.labels.items()]

    def value(self, name, /, **labels):
        [sample] = self.find(name, **labels)
        return sample.value

    def segments(self, dimension):
        """Raw impressions, by value."""
        return {s.labels["value"]: s.value for s in self.find("segment_impressions", dimension=dimension, scores="raw")}
