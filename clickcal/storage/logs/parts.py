"""A piece of a source as a raw DuckDB relation, before any value is checked."""

import csv
import glob
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import duckdb

from clickcal.errors import ClickcalError, LimitError
from clickcal.storage.logs.columns import TEXT, Rule
from clickcal.storage.sql import Connection, literal, quote

MAX_COLUMNS = 5000


class Headings(NamedTuple):
    """The columns that a read looks for, under the source's names in lower case."""

    known: Mapping[str, Rule]
    """Those by which a header row is told from a title and from data."""
    used: Collection[str] | None = None
    """Those that must be decoded, or `None` for all. No other column can stop the read."""
    paths: Collection[str] = ()
    """Names as the user wrote them, which may lead into a nested column, as `pred.score` does."""

    @classmethod
    def of(cls, rules: Mapping[str, Rule], column: Mapping[str, str], used: Collection[str] | None = None) -> Self:
        """From our names for the columns, and the user's for some of them."""
        known = {name: rules.get(name, TEXT) for name in [*rules, *(used or ())]}
        known |= {theirs.lower(): rules.get(ours, TEXT) for ours, theirs in column.items()}
        own = None if used is None else {*used, *(column[name].lower() for name in used if name in column)}
        return cls(known, own, [*column.values(), *(used or ())])

    def uses(self, name: object) -> bool:
        key = str(name).strip().lower()
        return self.used is None or key in self.used or any(leads_into(path, key) for path in self.used)


def leads_into(path: str, column: str) -> bool:
    return path.lower().startswith((f"{column}.", f"{column}["))


class SourcePart(NamedTuple):
    """Rows that have the same columns and types: a frame, a text file, or a run of like files or batches."""

    name: str
    sql: str
    types: dict[str, str]
    """The DuckDB type of each column, under the source's name for it. `sql` may lack the columns that are not used."""
    format: str
    separator: str = ","
    rows_before: int = 0
    """Where a file makes several parts."""
    files: tuple[tuple[str, Path], ...] = ()
    """Of Parquet: each file's name for a message, and its local path."""
    alternative: "Callable[[], SourcePart] | None" = None
    """The same rows by a slower way, for when DuckDB refuses them."""
    copies: tuple[object, ...] = ()
    """Temporary files that `sql` reads, which last as long as the part is kept."""

    def with_columns(self, values: Mapping[str, str], kinds: Mapping[str, str] | None = None) -> "SourcePart":
        """With further columns, given as SQL. They are text unless `kinds` says otherwise."""
        if not values or not self.types:
            return self
        added = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        alternative = self.alternative
        return self._replace(
            sql=f"(SELECT *, {added} FROM {self.sql})",
            types=self.types | dict.fromkeys(values, "VARCHAR") | dict(kinds or {}),
            alternative=alternative and (lambda: alternative().with_columns(values, kinds)),
        )

    def lacks(self, name: str) -> bool:
        return name.strip().lower() not in {own.strip().lower() for own in self.types}


def with_all_columns(parts: Sequence[SourcePart]) -> list[SourcePart]:
    """Parts of one table whose columns changed over time. Each gets the others' columns, empty."""
    names = {name.strip().lower(): name for part in parts for name in part.types}.values()
    return [part.with_columns(dict.fromkeys(filter(part.lacks, names), "NULL::VARCHAR")) for part in parts]


def describe(connection: Connection, name: str, sql: str) -> dict[str, str]:
    with reading(name):
        table = connection.sql(f"FROM {sql}")
    return dict(zip(table.columns, map(str, table.types), strict=True))


def check_names(name: str, columns: Sequence[object], headings: Headings) -> None:
    """DuckDB would quietly rename the second of two columns with one name."""
    if len(columns) > MAX_COLUMNS:
        raise LimitError(f"{name} has {len(columns):,} columns; the limit is {MAX_COLUMNS:,}.")
    seen: set[str] = set()
    for column in filter(None, (str(column).strip().lower() for column in columns)):
        if column in seen and headings.uses(column):
            raise ClickcalError(f"{name} has two columns named {column!r}; rename one of them.")
        seen.add(column)


def path_sql(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def listed(names: Collection[str], most: int = 20) -> str:
    """Names for a one-line message."""
    shown = [name[:40] if name.isprintable() else repr(name[:40]) for name in list(names)[:most]]
    return (", ".join(shown) or "none") + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's complaint about a file into one line that names the file."""
    try:
        yield
    except UnicodeDecodeError:
        raise ClickcalError(f"{name} is not UTF-8 text; save it as UTF-8.") from None
    except duckdb.OutOfMemoryException:
        raise LimitError(f"{name} needs more memory; raise the setting `memory`, or lower `threads`.") from None
    except (duckdb.FatalException, duckdb.InterruptException):
        raise
    except (duckdb.Error, csv.Error, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        lines = (getattr(error, "strerror", None) or str(error)).split("Possible ")[0].split("\nLINE ")[0].splitlines()
        cause = " ".join(line.strip() for line in lines if line.strip() and not line.startswith("Original Line"))
        raise ClickcalError(f"{name} cannot be read: {re.sub(r'^[A-Za-z ]+ Error: ', '', cause)[:300]}") from None
