import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import clickcal
from clickcal.replay import audit_report, training
from clickcal.replay.audit import paired_differences
from clickcal.replay.audited_models import SHARES, split_rows
from clickcal.replay.criteo import load_criteo
from clickcal.replay.results import PairedDifference
from clickcal.replay.simulated_criteo import simulate_criteo


def small_log(count=6000):
    """Five counts that are often missing, a category of three values and one with a long tail."""
    rng = np.random.default_rng(1)
    numbers = np.where(rng.random((count, 5)) < 0.5, np.nan, rng.integers(3, size=(count, 5)))
    frame = pd.DataFrame(numbers, columns=[f"I{n}" for n in range(1, 6)])
    frame = frame.assign(C1=rng.integers(3, size=count), C2=rng.zipf(1.5, count))
    return frame.assign(label=(rng.random(count) < 0.05 + 0.2 * frame.C1).astype(int))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    result = clickcal.train(small_log(), data=tmp_path_factory.mktemp("data"))
    return result, pd.read_parquet(result["audit_rows"])


def test_the_split_keeps_equal_rows_together_at_the_stated_shares():
    frame = pd.concat([small_log(3000)] * 2, ignore_index=True)
    parts = [part.categories.index for part in split_rows(load_criteo(frame), seed=0)]

    features = [set(frame.drop(columns="label").fillna(-1).loc[part].itertuples(index=False)) for part in parts]
    assert sum(map(len, features)) == len(set.union(*features))
    assert sorted(np.concatenate(parts)) == list(range(6000))
    assert [len(part) / 6000 for part in parts] == pytest.approx(SHARES, abs=0.01)


def test_the_metrics_are_scikit_learns_on_the_written_rows(run):
    result, rows = run

    assert list(result["models"]) == ["prior", "logistic", "trees_80", "trees_160", "platt", "isotonic", "calibrated"]
    for name, own in result["models"].items():
        assert own["log_loss"] == pytest.approx(log_loss(rows.clicked, rows[name]))
        assert own["brier"] == pytest.approx(brier_score_loss(rows.clicked, rows[name]))
        assert own["auc"] == pytest.approx(roc_auc_score(rows.clicked, rows[name]), abs=0.002)


def test_the_trees_are_chosen_on_select_and_beat_the_prior(run):
    result, rows = run

    assert result["chosen"] == min(result["select_log_loss"], key=result["select_log_loss"].get)
    assert rows.score.equals(rows[result["chosen"]])
    assert result["models"]["prior"]["against_chosen"]["low"] > 0


def test_the_hard_segments_and_worst_rows_agree_with_the_file(run):
    result, rows = run
    log = small_log()
    audited = log.loc[rows.row - 1]
    seen = set(log.C2[split_rows(load_criteo(log), seed=0).train.categories.index])

    assert audited.label.tolist() == rows.clicked.tolist()
    assert (audited.isna().sum(axis=1) >= 4).tolist() == (rows.many_missing_numbers == "yes").tolist()
    assert (~audited.C2.isin(seen)).tolist() == (rows.any_unseen_category == "yes").tolist()
    assert result["worst_rows"][0]["score"] == rows.score[rows.clicked == 1].min()


def test_the_gate_reads_the_audit_rows(run):
    result, rows = run

    assert clickcal.check(result["audit_rows"], by=result["dimensions"])["overall"]["clicks"] == rows.clicked.sum()


def test_the_bootstrap_is_as_wide_as_the_groups_make_it():
    own = np.random.default_rng(0).normal(size=2000)

    paired = paired_differences({"copied": np.repeat(own, 10)}, np.repeat(np.arange(2000), 10), seed=0)["copied"]

    assert paired["high"] - paired["low"] == pytest.approx(2 * 1.96 / np.sqrt(2000), rel=0.1)


@pytest.mark.parametrize(
    ("low", "high", "finding"),
    [(-2, -1, "better"), (1, 2, "worse"), (-2, 1, "unclear: the interval crosses zero"), (0, 0, "the same scores")],
)
def test_a_difference_is_worded_by_its_interval(run, low, high, finding):
    paired = PairedDifference(difference=(low + high) / 2, low=low, high=high, crosses_zero=low <= 0 <= high)
    models = {"platt": run[0].models["platt"].replace(against_chosen=paired)}

    assert audit_report.sections(run[0].replace(models=models))[1]["table"]["rows"][0][1] == finding


@pytest.mark.slow
def test_the_command_labels_simulated_rows_and_never_overwrites_a_run(cli, monkeypatch):
    monkeypatch.setattr(training, "simulate_criteo", lambda seed: simulate_criteo(seed, 2000))

    printed, again = cli("train").stdout, json.loads(cli("train", "--json", "--out", "audit.csv").stdout)

    assert "Source: simulated rows" in printed
    assert f"{again['models']['logistic']['log_loss']:.5f}" in printed
    assert (again["record"], again["simulated"]) == (2, True)
    assert again["checksum"][:16] in Path("clickcal-data/reports/train-1.html").read_text()
    assert len(pd.read_csv("audit.csv")) == again["split"]["audit"]["rows"]


def test_the_audit_rows_never_replace_the_input(cli):
    small_log().to_csv("log.csv", index=False)

    assert "is one of the inputs" in cli("train", "--criteo", "log.csv", "--out", "log.csv").stderr
