"""The SQL that files, the live store and a cluster share."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock

import duckdb
from cachetools import cached

from clickcal.calibration.segments import BAND, BAND_NAMES, MISSING, OVERALL, Dimension, Part
from clickcal.calibration.spelling import BLANKS, MISSING_TEXTS, SPACES
from clickcal.calibration.summary import DECADES, DIGITS, band_of_bin
from clickcal.storage.resources import AUTOMATIC, Resources

Connection = duckdb.DuckDBPyConnection
Relation = str | Callable[[str], str]
"""Rows with canonical columns: SQL to put after FROM or, where they are spread over a cluster, what `gather` does."""

FREQUENCY = "_frequency"
"""In the rows of a table of counts, how many single rows each one is. Unlike `weight`, it adds certainty."""
UNSPELLED = "_unspelled_"
"""Before a text column's name: its values as the source has them, where a log offers that. Spelling every row takes
longer than grouping them, so group on this and pass each group through `spelled_sql`."""


def connect(path: str | Path = ":memory:", resources: Resources = AUTOMATIC, least_memory: int = 10**9) -> Connection:
    """A DuckDB database that works in UTC, spills to disk past its memory, and downloads and prints nothing."""
    config = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    connection = duckdb.connect(str(path), config=config)  # type: ignore[arg-type]
    threads, memory = resources.sized(*_machine(connection), least_memory)
    connection.execute(f"SET threads = {threads}; SET memory_limit = '{memory}B'; SET GLOBAL TimeZone = 'UTC'")
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets, where there is no bar
        connection.execute("SET enable_progress_bar = false")
    return connection


@cached({}, key=lambda connection: (), lock=Lock())
def _machine(connection: Connection) -> tuple[int, int]:
    """Cores and bytes, from the defaults of the process's first database, which allow for a container's limits."""
    query = "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
    ((cores, memory),) = connection.execute(query).fetchall()
    return cores, memory


def gather(relation: Relation, query: str) -> str:
    """A local relation of what `query`, which reads the table `_log`, gives on each partition of the rows."""
    return f"(WITH _log AS (FROM {relation}) {query})" if isinstance(relation, str) else relation(query)


def column_names(connection: Connection, relation: Relation) -> list[str]:
    return connection.sql(f"FROM {gather(relation, 'FROM _log LIMIT 0')}").columns


def add_up(
    relation: Relation,
    terms: dict[str, str],
    by: dict[str, str] | None = None,
    where: str = "true",
    *,
    counts: bool = False,
) -> str:
    """A query for the sums of per-row `terms` in groups `by`, both as name → SQL. A row of weight 0 is no row.

    With `counts`, each row is added `FREQUENCY` times.
    """
    by = by or {}
    if counts:
        terms = {name: f"{FREQUENCY} * ({term})" for name, term in terms.items()}
    grouped = f"GROUP BY {', '.join(str(place + 1) for place in range(len(by)))}" if by else ""
    inner = [f"{key} AS {name}" for name, key in by.items()]
    inner += [f"{'count(*)' if term == '1' else f'sum({term})'} AS {name}" for name, term in terms.items()]
    outer = [*by, *(f"coalesce(sum({name}), 0)::DOUBLE AS {name}" for name in terms)]
    partial = gather(relation, f"SELECT {', '.join(inner)} FROM _log WHERE weight > 0 AND {where} {grouped}")
    return f"SELECT {', '.join(outer)} FROM {partial} {grouped}"


def quote(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text as an SQL value."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def spelled_sql(text: str) -> str:
    """A text as `segment_text` spells it, and NULL where that is missing. Plain ASCII skips the slow functions."""
    # nfc_normalize ends a text at a NUL.
    pieces = f"list_transform(string_split({text}, chr(0)), lambda _piece: nfc_normalize(_piece))"
    composed = f"if(contains({text}, chr(0)), list_aggregate({pieces}, 'string_agg', chr(0)), nfc_normalize({text}))"
    normal = f"trim(regexp_replace({composed}, '[{SPACES}]', ' ', 'g'), '{BLANKS}')"
    missing = [*filter(None, MISSING_TEXTS)]
    plain = f"strlen({text}) = length({text}) AND {text} >= '!' AND right({text}, 1) >= '!'"
    plain += "".join(f" AND {text} <> {literal(marker)}" for marker in missing)
    marker = literal(f"^({'|'.join(map(re.escape, missing))})$")
    return f"CASE WHEN {plain} THEN {text} ELSE nullif(regexp_replace({normal}, {marker}, ''), '') END"


def number_sql(column: str) -> str:
    """A column as a number, whether the relation has it as one or as text. NULL where it is no finite number."""
    number = f"try_cast({quote(column)} AS DOUBLE)"
    return f"CASE WHEN isfinite({number}) THEN {number} END"


def bin_sql(score: str = "score", digits: int = DIGITS) -> str:
    """The index of a score's fine bin in `bin_edges(digits)`."""
    per_decade = 9 * 10 ** (digits - 1)

    def within(decade: int) -> str:
        # Raised by one rounding error, without which 0.0003 × 100000 would be 29.999… and fall below its own edge.
        scale = 10 ** (DECADES - 1 - decade + digits) * (1 + 2**-52)
        return f"{decade * per_decade} + floor({score} * {scale:.17e})"

    cases = " ".join(f"WHEN {score} >= 1e{d - DECADES} THEN {within(d)}" for d in range(DECADES - 1, 0, -1))
    last = DECADES * per_decade + 10 ** (digits - 1) - 1
    return f"least(CASE {cases} ELSE {within(0)} END, {last})::INTEGER"


def segment_sql(dimension: str | Dimension, score: str = "score") -> str:
    """A row's value in a dimension, as `Dimension.segment` spells it."""
    if dimension == OVERALL.dimension:
        return literal(OVERALL.value)
    parts = [_part_sql(part, score) for part in Dimension.parse(dimension).parts]
    if len(parts) == 1:
        return parts[0]
    return "(" + " || '+' || ".join(rf"replace(replace({part}, '\', '\\'), '+', '\+')" for part in parts) + ")"


def _part_sql(part: Part, score: str) -> str:
    if part.name == BAND:
        return f"[{', '.join(map(literal, BAND_NAMES))}][{(band_of_bin + 1).tolist()}[{bin_sql(score)} + 1]]"
    if part.ranges is None:
        return f"coalesce({quote(part.column)}, {literal(MISSING)})"
    # A list, so that the text is cast once and not at every edge.
    index = " + ".join(["1", *(f"(x >= {edge:.17e})::INTEGER" for edge in part.ranges.edges)])
    place = f"list_transform([{number_sql(part.column)}], lambda x: {index})[1]"
    return f"coalesce([{', '.join(map(literal, part.ranges.names))}][{place}], {literal(MISSING)})"


def loss_sql(chance: str) -> str:
    """The log loss of an outcome that was given this chance. It is capped, so that a score of 0 or 1 stays finite."""
    return f"-ln(greatest({chance}, 1e-15))"


IMPRESSION_SUMS = {
    "impressions": "weight",
    "predicted": "weight * score",
    "score_squares": "weight * score * score",
    "miss_loss": f"weight * {loss_sql('1 - score')}",
    "predicted_weights": "weight * weight * score",
    "predicted_squares": "weight * weight * score * score",
}
"""Terms to sum over all rows. `miss_loss` is the log loss if nothing were clicked."""

CLICK_SUMS = {
    "clicks": "weight",
    "click_scores": "weight * score",
    "click_loss": f"weight * ({loss_sql('score')} - {loss_sql('1 - score')})",
    "click_squares": "weight * weight",
    "click_products": "weight * weight * score",
}
"""Terms to sum over the clicked rows alone, so that a click can be added later than its impression."""
