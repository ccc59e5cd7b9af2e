"""Sorting a batch's rows into good and bad, by the rules for files and a few of the service's own."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from clickcal.errors import LimitError
from clickcal.storage.events import rejects
from clickcal.storage.logs.batches.limits import MAX_COLUMN_NAME, MAX_TEXT
from clickcal.storage.logs.batches.shortcut import as_it_stands
from clickcal.storage.logs.columns import BATCH_RULES, NEEDED, TEXT, Rule
from clickcal.storage.logs.json_rows import Unreadable
from clickcal.storage.logs.parts import leads_into
from clickcal.storage.logs.validation import Rejected, check_batch
from clickcal.storage.registry.models import LIVE, MAX_NAME
from clickcal.storage.sql import Connection
from clickcal.times import CLOCK_SKEW

_CLICK_COLUMNS = ("id", "ts", "outcome")
"""A click's other columns are not stored, so cannot be wrong."""
_CELLS_AT_ONCE = 500_000
"""A rejected row is a Python object for a while, so a large batch is checked in slices."""


def split_valid_rows(
    connection: Connection, table: pa.Table, unreadable: Unreadable, kind: str, column: Mapping[str, str]
) -> tuple[pa.Table, pa.Table]:
    """The good rows and the rejected ones. `column` maps our names to the batch's."""
    if not len(table):
        return table, rejects.as_table([])
    for name in table.column_names:
        if len(name) > MAX_COLUMN_NAME or not name.isprintable():
            raise LimitError(f"A column's name must be at most {MAX_COLUMN_NAME} printable characters: {name[:60]!r}.")
    names = [name.strip().lower() for name in table.column_names]
    rules = _rules([*names, *column], kind)
    clean = _valid_columns(table.rename_columns(names), NEEDED[kind], column, rules)
    if clean.num_columns == table.num_columns:
        return clean, rejects.as_table([])

    others = table.select([index for index, name in enumerate(names) if name not in clean.column_names])
    need = [name for name in NEEDED[kind] if name not in clean.column_names]
    step = _CELLS_AT_ONCE // len(names)
    good, bad = [], []
    for start in range(0, len(table), step):
        rows, faults = check_batch(connection, others.slice(start, step), need=need, column=column, rules=rules)
        kept, refused = _split(clean.slice(start, step), faults)
        good.append(pa.table([*kept.columns, *rows.columns], [*kept.column_names, *rows.column_names]))
        whole = zip(faults, refused.to_pylist() or [{}] * len(faults), strict=True)
        bad.append(rejects.as_table([_as_kept(fault, values, start, unreadable) for fault, values in whole]))
    return pa.concat_tables(good), pa.concat_tables(bad)


def _valid_columns(
    table: pa.Table, need: tuple[str, ...], column: Mapping[str, str], rules: Mapping[str, Rule]
) -> pa.Table:
    """The columns that need not go through the rules."""
    names, theirs = table.column_names, {name.lower() for name in column.values()}
    if len(set(names)) < len(names) or any(name not in names and name not in column for name in need):
        return pa.table({})  # the refusal should list every column
    valid = {}
    for name in names:
        if name and name not in column and name not in theirs and not any(leads_into(path, name) for path in theirs):
            valid[name] = as_it_stands(rules[name]._replace(default=None) if name in need else rules[name], table[name])
    return pa.table({name: values for name, values in valid.items() if values is not None})


def _split(table: pa.Table, faults: list[Rejected]) -> tuple[pa.Table, pa.Table]:
    """The rows without a fault, and those with one."""
    if not faults or not table.num_columns:
        return table, table.slice(0, 0)
    faulty = np.isin(np.arange(1, len(table) + 1), [fault.row for fault in faults])
    return table.filter(~faulty), table.filter(faulty)


def _as_kept(fault: Rejected, clean: dict[str, Any], rows_before: int, unreadable: Unreadable) -> Rejected:
    row, reason, values = rows_before + fault.row, fault.reason, clean | fault.values
    if row in unreadable:
        reason, values = "The row is not a JSON object.", {"text": unreadable[row]}
    return Rejected(
        row, reason, {name: None if value is None else str(value)[:MAX_TEXT] for name, value in values.items()}
    )


def _rules(names: list[str], kind: str) -> dict[str, Rule]:
    """The rules for files, with limits on a text's length and on a time ahead of the clock."""
    short = {"wanted": f"a text of 1 to {MAX_TEXT:,} bytes", "limits": (0, MAX_TEXT)}
    rules = {}
    for name in names:
        rule = BATCH_RULES.get(name, TEXT)
        rules[name] = rule._replace(**short) if rule.is_text else rule  # type: ignore[arg-type]
    rules["ts"] = BATCH_RULES["ts"]._replace(
        wanted="an ISO 8601 or epoch time, from 1970 to five minutes ahead of the service's clock",
        limits=(0, time.time() + CLOCK_SKEW),
    )
    rules["model"] = BATCH_RULES["model"]._replace(
        wanted=f"at most {MAX_NAME} characters and not `{LIVE}`, which stands for the promoted model",
        limits=(0, MAX_NAME),
        length="length",
        reserved=LIVE,
    )
    return {name: rule if kind == "impressions" or name in _CLICK_COLUMNS else TEXT for name, rule in rules.items()}
