"""Log loss of `clickcal.fit` on fresh rows, beside MCGrad and scikit-learn per segment.

A number on the command line picks other worlds: `python -m benchmarks.maps_accuracy 7`.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import clickcal
from benchmarks.maps_mcgrad import ABSENT, mcgrad
from benchmarks.maps_worlds import BY, WORLDS, draw, excess_loss, log_loss
from benchmarks.results import Result, show

ROWS = 400_000
SEED = 2027
REAL_DATA = Path(__file__).parents[2] / "shared" / "data"
REAL_LOGS = {
    "criteo_attribution_scored": ["cat1", "cat8", "cat9"],
    "kuairand_scored": ["tab", "user_active_degree", "upload_type", "author_id"],
}

Predict = Callable[[np.ndarray], np.ndarray]


def isotonic(scores: np.ndarray, clicked: np.ndarray) -> Predict:
    return IsotonicRegression(y_min=1e-6, y_max=1 - 1e-6, out_of_bounds="clip").fit(scores, clicked).predict


def platt(scores: np.ndarray, clicked: np.ndarray) -> Predict:
    model = LogisticRegression(C=1e6).fit(logit(scores)[:, None], clicked)
    return lambda scores: model.predict_proba(logit(scores)[:, None])[:, 1]


def per_segment(learn: Callable[..., Predict], train: pd.DataFrame, test: pd.DataFrame, column: str) -> np.ndarray:
    """One scikit-learn calibrator for each value of a column. A thin or unseen value keeps its raw scores."""
    predicted, places = test["score"].to_numpy(copy=True), test.groupby(column).indices
    for value, rows in train.groupby(column):
        if value in places and 20 <= rows["clicked"].sum() < len(rows):
            predict = learn(rows["score"].to_numpy(), rows["clicked"].to_numpy())
            predicted[places[value]] = predict(predicted[places[value]])
    return predicted


def losses(train: pd.DataFrame, test: pd.DataFrame, by: list[str], loss: Callable[..., float]) -> dict[str, float]:
    """Each calibrator's loss. scikit-learn gets whichever of the first three columns turns out best for it."""
    found = {"clickcal": loss(clickcal.fit(train[["score", "clicked", *by]], by=by).apply(test["score"], test))}
    if peer := mcgrad(train, test, by):
        found["MCGrad"] = loss(peer.predicted)
    for name, learn in {"Platt": platt, "isotonic": isotonic}.items():
        found[name] = min(loss(per_segment(learn, train, test, column)) for column in by[:3])
    return found | {"raw": loss(test["score"])}


def _listed(found: dict[str, float], decimals: int) -> str:
    figures = ", ".join(f"{name} {value:.{decimals}f}" for name, value in found.items())
    return figures if "MCGrad" in found else f"{figures}; MCGrad {ABSENT}"


def simulated(seed: int) -> Iterator[Result]:
    shares = []
    for world in WORLDS:
        train, test = draw(world, seed, ROWS), draw(world, seed, ROWS, part=1)
        found = losses(train, test, BY, lambda predicted, test=test: 1e6 * excess_loss(test, predicted))
        case, measured = f"Excess log loss in millionths: {world}", _listed(found, 0)
        if world == "calibrated":
            yield Result(case, measured, "at most 10", found["clickcal"] <= 10)
        elif "MCGrad" in found:
            shares.append(found["clickcal"] / found["MCGrad"])
            yield Result(case, f"{measured}; {shares[-1]:.2f} of MCGrad's", "at most 0.5", shares[-1] <= 0.5)
        else:
            yield Result(case, measured)
    if shares:
        yield Result("Mean share of MCGrad's", f"{np.mean(shares):.2f}", "at most a third", np.mean(shares) <= 1 / 3)


def real() -> Iterator[Result]:
    for name, by in REAL_LOGS.items():
        case, path = f"Log loss on the second half of {name}", REAL_DATA / f"{name}.parquet"
        if not path.exists():
            yield Result(case, "not run: the log's licence keeps it out of the repository")
            continue
        log = pd.read_parquet(path)
        train, test = log[: len(log) // 2], log[len(log) // 2 :]
        found = losses(train, test, by, lambda predicted, test=test: log_loss(test["clicked"], predicted))
        met = found["clickcal"] <= found["MCGrad"] if "MCGrad" in found else None
        yield Result(case, _listed(found, 5), "at most MCGrad's", met)


def run(seed: int = SEED) -> Iterator[Result]:
    yield from simulated(seed)
    yield from real()


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:])))
