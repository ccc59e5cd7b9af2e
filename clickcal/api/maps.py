"""Fitting a calibration map to a log, and applying one to a log."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from clickcal.api.inputs import AnyLog, MapSource, Names, by_flag, load_map, open_rows
from clickcal.calibration.provenance import FitProvenance
from clickcal.calibration.read_stats import DEFAULT_OUTCOME, ReadStats
from clickcal.calibration.sample import Sample
from clickcal.calibration.segments import OVERALL, Segment, columns_of
from clickcal.errors import ClickcalError
from clickcal.locations import Location
from clickcal.settings import Settings, load_settings
from clickcal.storage.aggregates.design_effects import design_effects
from clickcal.storage.aggregates.fingerprints import fingerprint
from clickcal.storage.aggregates.samples import sample_rows
from clickcal.storage.aggregates.users import without_outlier_users
from clickcal.storage.logs import steps
from clickcal.storage.logs.columns import renaming
from clickcal.storage.logs.models import choose_model
from clickcal.storage.logs.parts import reading
from clickcal.storage.logs.reader import open_log
from clickcal.storage.logs.scores import scores_of, scores_of_model
from clickcal.storage.logs.sources import is_pandas, rereadable
from clickcal.storage.logs.writing import CALIBRATED, check_log_target, table_beside, write_beside
from clickcal.storage.resources import Resources

if TYPE_CHECKING:
    from clickcal.calibration.maps import Calibrator


class _Drawn(NamedTuple):
    sample: Sample
    design: float
    notes: list[str]


class FittedLog(NamedTuple):
    calibrator: "Calibrator"
    read: ReadStats


def fit(
    log: Any,
    by: Names | None = None,
    *,
    clicks: Any = None,
    model: str | None = None,
    cluster: str | None = None,
    **settings: Any,
) -> "Calibrator":
    """The map that calibrates a log's scores in every segment of the dimensions in `by`.

    The arguments are those of `evaluate`. Among the settings, `method` is `auto`, `platt` or `isotonic`, and
    `negative_rate` is the share of non-clicks that the model was trained on. The map remembers its rows, so that
    `check` can refuse them.
    """
    return fit_log(
        log, load_settings(by=by_flag(by), **settings), clicks=clicks, model=model, cluster=cluster
    ).calibrator


def fit_log(log: Any, settings: Settings, *, clicks: Any, model: str | None, cluster: str | None) -> FittedLog:
    with open_rows(log, settings, optional=("user",), clicks=clicks, model=model, cluster=cluster) as opened:
        rows = opened.log
        drawn, columns = _draw(rows, opened.dimensions), columns_of(opened.dimensions)
        with ThreadPoolExecutor(1) as pool:  # The fit needs one core and no database.
            hashing = pool.submit(fingerprint, rows.connection, rows.relation, sorted(columns))
            calibrator = _fit_drawn(drawn, opened.dimensions, settings)
        if {*calibrator.columns} == {*columns}:
            seen = hashing.result()
        else:  # A numeric column with no effect is not in the map, so later logs need not have it.
            seen = fingerprint(rows.connection, rows.relation, calibrator.columns)
    listed = (Segment(term.dimension, name) for term in calibrator.terms if len(term.parts) == 1 for name in term.names)
    read, about = rows.stats.with_case_variants(listed), calibrator.fitted_on
    about |= FitProvenance(model=opened.model, negative_rate=settings.negative_rate, fingerprint=seen)
    if renamed := {ours: theirs for ours, theirs in renaming(settings.column).items() if ours in calibrator.columns}:
        about["renamed"] = renamed
    if read.outcome != DEFAULT_OUTCOME:
        about["outcome"] = read.outcome
    if notes := [*read.notes(), *about.get("notes", [])]:
        about["notes"] = notes
    return FittedLog(calibrator.replace(fitted_on=about), read)


def fit_rows(rows: AnyLog, dimensions: Sequence[str], settings: Settings) -> "Calibrator":
    """The map of these rows, but for those of outlier users. A map that cannot be right is refused."""
    return _fit_drawn(_draw(rows, dimensions), dimensions, settings)


def _draw(rows: AnyLog, dimensions: Sequence[str]) -> _Drawn:
    relation, excluded = without_outlier_users(rows.connection, rows.relation)
    sample, notes = sample_rows(rows.connection, relation, columns_of(dimensions)), []
    if not sample.informative.any():
        raise ClickcalError("There are no rows to fit a map on.")
    if excluded:
        notes.append(
            f"Left out: {excluded.users:,} user{'s' * (excluded.users != 1)} far beyond all others, with"
            f" {excluded.clicks:,.0f} {rows.stats.outcome}s where {excluded.expected:,.0f} were predicted."
        )
    return _Drawn(sample, design_effects(rows.connection, relation, ()).get(OVERALL, 1.0), notes)


def _fit_drawn(drawn: _Drawn, dimensions: Sequence[str], settings: Settings) -> "Calibrator":
    from clickcal.calibration.fitting import fit_map, implausibility

    sample, rate = drawn.sample, settings.negative_rate
    calibrator = fit_map(sample, dimensions, method=settings.method, negative_rate=rate, design=drawn.design)
    if reason := implausibility(calibrator, sample, rate):
        raise ClickcalError(reason)
    about = FitProvenance(impressions=round(sample.weight.sum()), clicks=round((sample.weight * sample.clicked).sum()))
    if drawn.notes:
        about["notes"] = drawn.notes
    return calibrator.replace(fitted_on=about)


def apply(log: Any, map: MapSource, out: Location | None = None, *, model: str | None = None, **settings: Any) -> Any:
    """The log with a `calibrated` column after its own. Of several models' rows, only those of `model` get a value.

    With `out`, which may be the log itself, the rows are streamed to that file and their number is returned.
    Otherwise the result is a pandas or Polars frame where one was given, and an Arrow table for anything else.
    """
    chosen, calibrator = load_settings(**settings), load_map(map)
    column = calibrator.renamed | renaming(chosen.column)
    if out is not None:
        check_log_target(out, log)
    log = rereadable(log)
    wanted: dict[str, Any] = {"need": ("score",), "by": calibrator.columns, "optional": ("model",), "column": column}
    with open_log(log, **wanted, unspelled=True, resources=Resources.of(chosen)) as rows, reading("The log"):
        model, several = choose_model(rows, model) if "model" not in calibrator.columns else (None, False)
        rows = rows.then(steps.calibrating(calibrator, only=["model"] * several))
        if several:
            rows = rows.then(scores_of_model(model or ""))
        if out is not None:
            return write_beside(rows.connection, log, rows.relation, out, column)
        if is_pandas(log):
            return log.assign(**{CALIBRATED: scores_of(rows)})
        if hasattr(log, "get_column"):  # Polars
            return log.with_columns(type(log)({CALIBRATED: scores_of(rows)}).fill_nan(None))
        return table_beside(rows.connection, log, rows.relation, column)
