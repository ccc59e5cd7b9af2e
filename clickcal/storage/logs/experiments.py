"""Logs as arrays, for the auction simulator and for A/B decisions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickcal.abtest.filters import UserValues
from clickcal.calibration.sample import Sample, coded
from clickcal.calibration.segments import Floats, Ints, columns_of
from clickcal.errors import ClickcalError
from clickcal.storage.logs.columns import EXTRA_RULES, RULES, Rule
from clickcal.storage.logs.parsers import as_flag, as_number
from clickcal.storage.logs.parts import listed
from clickcal.storage.logs.reader import Log, open_log
from clickcal.storage.resources import Resources
from clickcal.storage.sql import column_names, number_sql, quote, segment_sql

if TYPE_CHECKING:
    pass

AUCTION_ROWS = 3_000_000
"""A longer log is sampled down to about this many rows, in whole requests."""
_MIN_EXPOSURE = 0.95
"""A row counts once this share of its clicks has had time to arrive."""

_AUCTION_RULES = {
    "request": Rule(),
    "bid": EXTRA_RULES["bid"]._replace(default=None),
    "truth": RULES["score"],
}
AUCTION_COLUMNS = ("ts", "user", "advertiser", "market_price", *_AUCTION_RULES)
"""The optional columns that an auction can use."""
_TEST_RULES = {
    "arm": Rule(),
    "value": Rule(as_number, "a number within ±1e15 (0 for no sale)", "{} BETWEEN -1e15 AND 1e15"),
    "exposed": Rule(as_flag, "0 or 1", default="NULL"),
}


class AuctionLog(NamedTuple):
    """Rows in time order, or shuffled where the log has no times, requests or prices. What it lacks is None."""

    rows: Sample
    request: Ints | None
    user: Ints | None
    bid: Floats | None
    truth: Floats | None
    market_price: Floats | None
    sampled: float
    """The share of the log that was kept; the weights make up for the rest."""
    unpriced: int
    """The rows that were left out for lack of a market price."""
    young: int
    """Those left out because too many of their clicks are still to come."""


class Experiment(NamedTuple):
    """One entry per user."""

    users: UserValues
    treated: NDArray[np.bool_]
    control: str
    treatment: str


def auction_rules(dimensions: Sequence[str]) -> dict[str, Rule]:
    """How `AUCTION_COLUMNS` are read. A `bid` that is also a dimension is text, as every dimension is."""
    return {name: rule for name, rule in _AUCTION_RULES.items() if name != "bid" or name not in columns_of(dimensions)}


def auction_rows(
    log: Log, dimensions: Sequence[str], *, seed: int, priced: bool = False, limit: int = AUCTION_ROWS
) -> AuctionLog:
    """The rows with their segments in `dimensions` and in `advertiser`; if `priced`, those with a market price."""
    if log.stats.counts:
        raise ClickcalError("An auction needs single impressions, but the log is a table of counts.")
    numbers = [name for name in ("bid", "truth", *["market_price"] * priced) if name in log.columns]
    labelled = f"exposure >= {_MIN_EXPOSURE}" if "exposure" in column_names(log.connection, log.relation) else "true"
    usable = labelled + f" AND {number_sql('market_price')} IS NOT NULL" * priced
    total, old_enough, size = _count_auction_rows(log, labelled, usable)
    share = min(1.0, limit / max(size, 1))
    names = list(dict.fromkeys([*dimensions, *({"advertiser"} & {*log.columns})]))
    values = ["score", "clicked", f"weight / {share:e} AS weight"]
    values += [f"{segment_sql(name)} AS {quote(name)}" for name in names]
    values += [f"{number_sql(name)} AS _{name}" for name in numbers]
    values += ["request AS _request"] * ("request" in log.columns)
    values += ['coalesce("user", _row::VARCHAR) AS _user'] * ("user" in log.columns)
    draw = f"hash(hash({'request' if 'request' in log.columns else '_row'}, {seed}))"
    order = ["ts"] * ("ts" in log.columns) + ["_row" if priced or "request" in log.columns else draw]
    table = log.connection.sql(
        f"SELECT {', '.join(values)} FROM (SELECT *, row_number() OVER () AS _row FROM {log.relation}"
        f" WHERE weight > 0 AND {usable}) WHERE {draw} / {2**64:e} <= {share:e} ORDER BY {', '.join(order)}"
    ).to_arrow_table()
    rows = Sample(
        table["score"].to_numpy(),
        table["clicked"].to_numpy().astype(float),
        table["weight"].to_numpy(),
        {name: coded(table[name]) for name in names},
    )
    # Numbered in order of first appearance, requests stay in time order.
    request, user = (coded(table[f"_{name}"]).codes if name in log.columns else None for name in ("request", "user"))
    bid, truth, price = (
        table[f"_{name}"].to_numpy() if name in numbers else None for name in ("bid", "truth", "market_price")
    )
    return AuctionLog(rows, request, user, bid, truth, price, share, old_enough - size, total - old_enough)


def _count_auction_rows(log: Log, *conditions: str) -> list[int]:
    """All rows, and those that meet each condition. Also refuses a column that only some of the files have."""
    own = [name for name in _AUCTION_RULES if name in log.columns]
    counts = ", ".join(f"count({number_sql(name) if name == 'bid' else name})" for name in ("*", *own))
    counts += "".join(f", count(*) FILTER ({condition})" for condition in conditions)
    ((rows, *filled),) = log.connection.execute(f"SELECT {counts} FROM {log.relation} WHERE weight > 0").fetchall()
    for name, count in zip(own, filled, strict=False):
        if count < rows:
            raise ClickcalError(f"Only some of the files or rows have the column {name!r}; all or none must.")
    return [rows, *filled[len(own) :]]


def read_experiment(source: Any, *, control: str | None, column: Mapping[str, str], resources: Resources) -> Experiment:
    """Sum each user's rows. The users come in order of arm and value, so the file's own order changes nothing."""
    with open_log(
        source,
        need=("user", "arm", "value"),
        optional=("exposed",),
        rules=_TEST_RULES,
        column=column,
        resources=resources,
    ) as log:
        exposed = "exposed" if "exposed" in log.columns else "1"
        log.connection.execute(
            'CREATE TABLE users AS SELECT "user", min(arm) AS arm, max(arm) AS other_arm, fsum(value) AS value,'
            f" fsum(value * coalesce({exposed}, 0)) AS exposed_value,"
            f' bool_or({exposed} IS NULL AND value <> 0) AS unsure FROM {log.relation} GROUP BY "user"'
        )
        _check_users(log)
        control, treatment = _arms(log, control)
        users = log.connection.execute(
            "SELECT value, exposed_value, arm = ? AS treated FROM users ORDER BY ALL", [treatment]
        ).fetchnumpy()
    value, exposed_value, treated = (np.asarray(users[name]) for name in ("value", "exposed_value", "treated"))
    if value.sum() <= 0:
        raise ClickcalError(f"The values sum to {value.sum():g}, but a lift needs a sum above zero.")
    return Experiment(
        UserValues(value, exposed_value if "exposed" in log.columns else None), treated, control, treatment
    )


def _check_users(log: Log) -> None:
    query = 'SELECT "user", arm, other_arm FROM users WHERE arm <> other_arm OR unsure ORDER BY "user" LIMIT 1'
    for user, arm, other_arm in log.connection.execute(query).fetchall():
        if arm != other_arm:
            raise ClickcalError(f"The user {user!r} is in the arms {arm!r} and {other_arm!r}, but may be in only one.")
        raise ClickcalError(f"The user {user!r} has a value whose exposed is empty, but it must be 0 or 1.")


def _arms(log: Log, control: str | None) -> tuple[str, str]:
    """The control's name and the treatment's."""
    sizes = dict(log.connection.execute("SELECT arm, count(*) FROM users GROUP BY arm ORDER BY arm").fetchall())
    if not sizes:
        raise ClickcalError("The file has no rows.")
    if len(sizes) != 2:
        raise ClickcalError(f"A test needs exactly 2 arms, but the file has {len(sizes):,}: {listed(sizes, 6)}.")
    for arm, size in sizes.items():
        if size < 2:
            raise ClickcalError(f"The arm {arm!r} has one user, but needs at least 2.")
    first, second = sorted(sizes, key=lambda arm: arm.lower() != "control")
    if control not in (None, first, second):
        raise ClickcalError(f"The control {control!r} is not one of the arms, {first!r} and {second!r}.")
    return (second, first) if control == second else (first, second)
