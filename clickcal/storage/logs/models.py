"""Which models a log holds, and which outcome each of them predicts."""

from collections.abc import Collection
from typing import NamedTuple

from clickcal.calibration.read_stats import DEFAULT_OUTCOME
from clickcal.errors import ClickcalError, NotFoundError
from clickcal.storage.logs.cluster import AnyLog
from clickcal.storage.logs.columns import spelled_column
from clickcal.storage.logs.log import Log
from clickcal.storage.logs.parts import listed
from clickcal.storage.sql import UNSPELLED, add_up, column_names, literal, quote

_DEFAULT = literal(DEFAULT_OUTCOME)


class Outcomes(NamedTuple):
    """What the chosen rows predict, and SQL for the outcome of an impression and of a row of the click log."""

    names: tuple[str, ...] = (DEFAULT_OUTCOME,)
    of_impression: str = _DEFAULT
    of_click: str = _DEFAULT


def _combinations(log: AnyLog, *names: str) -> list[tuple[str | None, ...]]:
    """The distinct values of some text columns together. A column that the log lacks is `None`."""
    own = [name for name in names if name in log.columns]
    if not own:
        return []
    present = column_names(log.connection, log.relation)
    keys = {name: UNSPELLED + name if UNSPELLED + name in present else name for name in own}
    groups = add_up(log.relation, {"_rows": "1"}, {quote(key): quote(key) for key in keys.values()})
    values = dict.fromkeys(names, "NULL::VARCHAR") | {
        name: name if key == name else spelled_column(name, _kind(log, groups, key)) for name, key in keys.items()
    }
    return log.connection.execute(
        f"SELECT DISTINCT {', '.join(values.values())} FROM ({groups}) ORDER BY ALL"
    ).fetchall()


def _kind(log: AnyLog, query: str, column: str) -> str:
    return str(log.connection.sql(f"SELECT {quote(column)} FROM ({query})").types[0])


def choose_model(log: AnyLog, model: str | None) -> tuple[str | None, bool]:
    """The model that is meant, and whether the log holds others. Two models' errors must not cancel in one ratio."""
    if "model" not in log.columns:
        if model not in (None, "default") and log.stats.rows:
            raise NotFoundError(f"The log has no rows of the model {model!r}: it has no column `model`.")
        return model, False
    names = [str(name) for (name,) in _combinations(log, "model")]
    if model is None and len(names) > 1:
        raise ClickcalError(f"The log holds {len(names):,} models ({listed(names)}); choose one with --model.")
    if model is not None and names and model not in names:
        raise NotFoundError(f"The log has no rows of the model {model!r}; it has {listed(names)}.")
    return model or next(iter(names), None), len(names) > 1


def find_outcomes(
    log: AnyLog, clicks: Log | None, model: str | None, configured: Collection[str], dimensions: Collection[str]
) -> Outcomes:
    """The outcomes of `model`'s rows, or of all rows.

    A log may have an `outcome` column of its own, with values such as `won` and `lost`. So the column is taken for
    ours where all its values are `click` or `configured`, or where each model has one value and the click log, if
    there is one, names outcomes too.
    """
    declared = {DEFAULT_OUTCOME, *configured}
    pairs = (
        {(name, own or DEFAULT_OUTCOME) for name, own in _combinations(log, "model", "outcome")}
        if "outcome" in log.columns
        else set()
    )
    predicted = {own for _, own in pairs}
    one_each = len(pairs) == len({name for name, _ in pairs})
    happened = {own or DEFAULT_OUTCOME for (own,) in _combinations(clicks, "outcome")} if clicks else set()
    clicks_name = bool(happened & (declared | predicted if one_each else declared))
    rows_name = bool(pairs) and (predicted <= declared or (one_each and (clicks is None or clicks_name)))
    names = sorted({own for name, own in pairs if model in (None, name) or name is None}) if rows_name else []
    if rows_name and not one_each and len(names) > 1 and "outcome" not in dimensions:
        raise ClickcalError(
            f"One model's rows predict several outcomes ({listed(names)}); give each a model, or use --by outcome."
        )
    named = f"coalesce(outcome, {_DEFAULT})"
    return Outcomes(
        tuple(names) or (DEFAULT_OUTCOME,), named if rows_name else _DEFAULT, named if clicks_name else _DEFAULT
    )
