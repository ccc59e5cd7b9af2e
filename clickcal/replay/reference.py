"""Reference click models. Each learns everything, its encoders included, from the rows it is built on."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import Floats
from clickcal.errors import ClickcalError
from clickcal.replay.rows import CriteoRows

REPLAY_TRAINING_SHARE = 0.25
MAX_DIMENSIONS = 4
MAX_DIMENSION_VALUES = 50
MIN_EACH_LABEL = 5


def require_both_labels(rows: CriteoRows, part: str) -> None:
    clicks = int(rows.clicked.sum())
    if min(clicks, len(rows) - clicks) < MIN_EACH_LABEL:
        raise ClickcalError(
            f"{rows.source} is too small: {part} has {clicks:,} clicks in {len(rows):,} rows, "
            f"but needs at least {MIN_EACH_LABEL} clicks and {MIN_EACH_LABEL} non-clicks."
        )


class OneHotLogistic:
    """L2 logistic regression on each count's decile and each category seen at least ten times."""

    def __init__(self, train: CriteoRows) -> None:
        # NaN sorts after the last edge, so a missing count gets a bin of its own.
        deciles = train.numbers.quantile(np.linspace(0.1, 0.9, 9)).fillna(0)
        self._edges = {name: np.unique([*edges, np.inf]) for name, edges in deciles.items()}
        self._encoder = OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist")
        inputs = self._encoder.fit_transform(self._levels(train))
        self._model = LogisticRegression(C=0.03, max_iter=1000).fit(inputs, train.clicked)

    def _levels(self, rows: CriteoRows) -> NDArray[Any]:
        bins = [np.searchsorted(edges, rows.numbers[name]).astype(np.int32) for name, edges in self._edges.items()]
        return np.column_stack([*bins, rows.codes()])

    def score(self, rows: CriteoRows) -> Floats:
        return self._model.predict_proba(self._encoder.transform(self._levels(rows)))[:, 1]


class BoostedTrees:
    """Gradient-boosted trees on the counts and on each category's click rate.

    A training row sees rates taken from the other folds only. Otherwise a rare category would give away its label.
    """

    def __init__(self, train: CriteoRows, *, rounds: int, seed: int) -> None:
        self._encoder = TargetEncoder(
            target_type="binary", smooth=50, cv=KFold(5, shuffle=True, random_state=seed % 2**32)
        )
        self._numbers = train.numbers.columns[train.numbers.notna().any()]
        rates = self._encoder.fit_transform(train.codes(), train.clicked)
        self._model = HistGradientBoostingClassifier(
            max_iter=rounds,
            learning_rate=0.06,
            min_samples_leaf=100,
            l2_regularization=30,
            early_stopping=False,
            random_state=seed % 2**32,
        ).fit(np.hstack([train.numbers[self._numbers], rates]), train.clicked)

    def score(self, rows: CriteoRows) -> Floats:
        blocks = (rows.take(slice(start, start + 100_000)) for start in range(0, len(rows), 100_000))
        inputs = (np.hstack([block.numbers[self._numbers], self._encoder.transform(block.codes())]) for block in blocks)
        return np.concatenate([self._model.predict_proba(block)[:, 1] for block in inputs])


def pick_dimensions(train: CriteoRows) -> tuple[str, ...]:
    """The few categories that make the best segments: few values, and where possible none that holds 90% of rows."""
    ranks = {}
    for name, column in train.categories.items():
        counts = np.bincount(column.cat.codes)
        if 2 <= (values := np.count_nonzero(counts)) <= MAX_DIMENSION_VALUES:
            ranks[name] = (counts.max() > 0.9 * len(train), values)
    return tuple(sorted(ranks, key=ranks.__getitem__)[:MAX_DIMENSIONS])


def score_held_out(rows: CriteoRows, seed: int) -> tuple[pa.Table, tuple[str, ...]]:
    """Train on the first quarter of the rows and score the rest.

    Returns those later rows in order, as `score`, `clicked` and one text column per dimension, and the dimensions.
    """
    cut = int(REPLAY_TRAINING_SHARE * len(rows))
    train, held_out = rows.take(slice(cut)), rows.take(slice(cut, None))
    require_both_labels(train, "its first quarter, which the model trains on,")
    dimensions = pick_dimensions(train)
    scores = BoostedTrees(train, rounds=80, seed=seed).score(held_out)
    return scored_table(scores, held_out.clicked, {name: held_out.coded(name) for name in dimensions}), dimensions


def scored_table(scores: Floats, clicked: Floats, segments: dict[str, Coded]) -> pa.Table:
    """Rows as a log that the gate and the service read."""
    texts = {name: pa.array(column.values).take(column.codes) for name, column in segments.items()}
    return pa.table({"score": scores, "clicked": clicked.astype(np.int8), **texts})
