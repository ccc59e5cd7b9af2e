"""Fields inside nested columns, named like `pred.score` or `probability[1]`."""

import re
from collections.abc import Collection

import duckdb

from clickcal.storage.logs.parts import SourcePart, leads_into
from clickcal.storage.sql import Connection, literal, quote


def with_nested(connection: Connection, part: SourcePart, paths: Collection[str]) -> SourcePart:
    """The part with a column for each path that leads to a field. Lists count from 0."""
    for path in paths:
        heads = [name for name in part.types if leads_into(path, name.strip().lower())]
        if heads and part.lacks(path) and (found := _follow(connection, part, max(heads, key=len), path)):
            part = part.with_columns({path: found[0]}, {path: found[1]})
    return part


def _follow(connection: Connection, part: SourcePart, head: str, path: str) -> tuple[str, str] | None:
    """The field's SQL and type."""
    value, kind = quote(head), part.types[head]
    for step in re.findall(r"[^.\[\]]+", path[len(head.strip()) :]):
        if kind in ("JSON", "VARCHAR"):
            pointer = literal("/" + step.replace("~", "~0").replace("/", "~1"))
            value, kind = f"json_extract(try_cast({value} AS JSON), {pointer})", "JSON"
            continue
        if kind.endswith("]") and not step.isdecimal():
            return None
        value = f"({value})[{int(step) + 1 if kind.endswith(']') else literal(step)}]"
        try:
            kind = str(connection.sql(f"SELECT {value} FROM {part.sql}").types[0])
        except duckdb.BinderException:
            return None
    return value, kind
