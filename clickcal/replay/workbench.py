"""The reference model that the web page's workbench questions, and a faulty release of it for a map to repair."""

from collections.abc import Mapping

import numpy as np
from threadpoolctl import threadpool_limits

from clickcal.calibration.fitting import fit_map
from clickcal.calibration.sample import Coded, Sample
from clickcal.calibration.segments import Floats, Segment
from clickcal.replay.audited_models import ChosenModel, split_rows
from clickcal.replay.criteo import load_criteo
from clickcal.replay.results import FaultyScores, HeldOutRow, RowScores
from clickcal.replay.simulated_criteo import simulate_criteo

TRAINING_ROWS = 60_000
SUGGESTIONS = 12
FAULT = 0.5
"""The faulty release multiplies its scores by this in one segment."""


class Workbench:
    """The model that `clickcal train` would choose, on the start of a Criteo file or on simulated rows."""

    def __init__(self, criteo: str | None) -> None:
        rows = simulate_criteo(0, TRAINING_ROWS) if criteo is None else load_criteo(criteo, limit=TRAINING_ROWS)
        split = split_rows(rows, seed=0)
        with threadpool_limits(1, "openmp"):
            self._model = model = ChosenModel(split, seed=0)
            raw = model.trees.score(split.calibration)
        segments, dimension = model.segments(split.calibration), model.dimensions[0]
        column = segments[dimension]
        self._faulty = Segment(dimension, column.values[np.bincount(column.codes).argmax()])
        sample = Sample(self._faulty_scores(raw, segments), split.calibration.clicked, np.ones(len(raw)), segments)
        self._repair = fit_map(sample, model.dimensions)
        # The rows begin with one that the fault touches.
        first = self._affected(model.segments(split.audit)).argmax()
        self._rows = split.audit.take(np.roll(np.arange(len(split.audit)), -first))

    def _affected(self, segments: Mapping[str, Coded]) -> Floats:
        column = segments[self._faulty.dimension]
        return np.array([value == self._faulty.value for value in column.values])[column.codes]

    def _faulty_scores(self, raw: Floats, segments: Mapping[str, Coded]) -> Floats:
        return np.where(self._affected(segments), FAULT * raw, raw)

    def row(self, index: int) -> HeldOutRow:
        """`index` wraps around."""
        rows, index = self._rows, index % len(self._rows)
        return HeldOutRow(
            source=rows.source,
            simulated=rows.simulated,
            model=self._model.name,
            index=index,
            rows=len(rows),
            clicked=bool(rows.clicked[index]),
            click_rate=float(rows.clicked.mean()),
            features=rows.features(index),
            suggestions={
                name: column.value_counts().index[:SUGGESTIONS].tolist() for name, column in rows.categories.items()
            },
        )

    def score(self, features: Mapping[str, str]) -> RowScores:
        """A feature that is left out is missing."""
        model, row = self._model, self._rows.row_of(features)
        raw, segments = model.trees.score(row), model.segments(row)
        faulty = self._faulty_scores(raw, segments)
        return RowScores(
            raw=raw.item(),
            **{name: scores.item() for name, scores in model.calibrations(raw, row).items()},
            segments={name: column.values[column.codes[0]] for name, column in segments.items()},
            identity=model.calibrator.is_identity,
            faulty=FaultyScores(
                segment=str(self._faulty),
                factor=FAULT,
                affected=bool(self._affected(segments).item()),
                raw=faulty.item(),
                calibrated=self._repair.apply(faulty, segments).item(),
            ),
        )
