"""The reference models side by side: how the rows are split, and what each model learns from which part."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from clickcal.calibration.fitting import fit_map
from clickcal.calibration.maps import logit
from clickcal.calibration.sample import Coded, Sample
from clickcal.calibration.segments import Floats, Ints
from clickcal.replay.reference import BoostedTrees, OneHotLogistic, pick_dimensions, require_both_labels
from clickcal.replay.rows import CriteoRows

SHARES = (0.55, 0.15, 0.15, 0.15)
ROUNDS = (80, 160)
MANY_MISSING = 4
MISSING_NUMBERS, UNSEEN_CATEGORY = "many_missing_numbers", "any_unseen_category"
ISOTONIC_FLOOR = 1e-6
"""Isotonic regression predicts exact zeros, at which one click would make the log loss infinite."""


class Split(NamedTuple):
    train: CriteoRows
    select: CriteoRows
    calibration: CriteoRows
    audit: CriteoRows


def feature_groups(rows: CriteoRows) -> Ints:
    """A number for each row, which rows with equal features share."""
    features = pd.concat([rows.numbers + 0.0, rows.categories], axis=1)  # adding zero turns -0 into 0
    return pd.factorize(pd.util.hash_pandas_object(features, index=False))[0]


def split_rows(rows: CriteoRows, seed: int) -> Split:
    """Shuffle the groups of equal rows and cut them at `SHARES`, so that no model is judged on a row it has seen."""
    groups = feature_groups(rows)
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    sizes = np.bincount(shuffled)
    middles = (np.cumsum(sizes) - sizes / 2) / len(rows)
    parts = np.searchsorted(np.cumsum(SHARES), middles)[shuffled]
    split = Split(*(rows.take(parts == part) for part in range(len(SHARES))))
    for name, part in zip(split._fields, split, strict=True):
        require_both_labels(part, f"its {name} part")
    return split


class ChosenModel:
    """The boosted trees that did best on select, with three calibrations fitted on the calibration rows."""

    def __init__(self, split: Split, seed: int) -> None:
        self.candidates = {f"trees_{rounds}": BoostedTrees(split.train, rounds=rounds, seed=seed) for rounds in ROUNDS}
        self.select_losses = {
            name: log_loss(split.select.clicked, trees.score(split.select)) for name, trees in self.candidates.items()
        }
        self.name = min(self.select_losses, key=self.select_losses.__getitem__)
        self.trees = self.candidates[self.name]
        self._columns = pick_dimensions(split.train)
        self._seen = [np.unique(codes) for codes in split.train.codes().T]
        self.dimensions = (*self._columns, MISSING_NUMBERS, UNSEEN_CATEGORY)
        rows = split.calibration
        raw = self.trees.score(rows)
        self._platt = LogisticRegression(C=1e6).fit(logit(raw)[:, None], rows.clicked)
        self._isotonic = IsotonicRegression(y_min=ISOTONIC_FLOOR, y_max=1 - ISOTONIC_FLOOR, out_of_bounds="clip")
        self._isotonic.fit(raw, rows.clicked)
        self.calibrator = fit_map(Sample(raw, rows.clicked, np.ones(len(rows)), self.segments(rows)), self.dimensions)

    def calibrations(self, raw: Floats, rows: CriteoRows) -> dict[str, Floats]:
        """The chosen trees' scores on these rows, behind each calibration."""
        return {
            "platt": self._platt.predict_proba(logit(raw)[:, None])[:, 1],
            "isotonic": self._isotonic.predict(raw),
            "calibrated": self.calibrator.apply(raw, self.segments(rows)),
        }

    def segments(self, rows: CriteoRows) -> dict[str, Coded]:
        """Each row's value in every dimension. A category is unseen if no training row had it."""
        unseen = [~np.isin(codes, seen) for codes, seen in zip(rows.codes().T, self._seen, strict=True)]
        flags = {
            MISSING_NUMBERS: rows.numbers.isna().to_numpy().sum(axis=1) >= MANY_MISSING,
            UNSEEN_CATEGORY: np.any(unseen, axis=0),
        }
        own = {name: rows.coded(name) for name in self._columns}
        return own | {name: Coded(flag.astype(np.intp), ("no", "yes")) for name, flag in flags.items()}


def audit_scores(split: Split, chosen: ChosenModel) -> dict[str, Floats]:
    """Every model's scores on the audit rows."""
    audit = split.audit
    trees = {name: candidate.score(audit) for name, candidate in chosen.candidates.items()}
    return {
        "prior": np.full(len(audit), split.train.clicked.mean()),
        "logistic": OneHotLogistic(split.train).score(audit),
        **trees,
        **chosen.calibrations(trees[chosen.name], audit),
    }
