"""What each column may hold, and the words for a value that it may not."""

import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from clickcal.storage.logs.parsers import (
    AMBIGUOUS_COMMA,
    ROUNDED_ID,
    ZONE_ABBREVIATION,
    Parser,
    as_flag,
    as_id,
    as_number,
    as_text,
    as_time,
)
from clickcal.storage.sql import UNSPELLED, literal, quote

_DAY_AND_MONTH = re.compile(r"\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}(?!\d)")
_YEAR_2200 = 7_258_118_400
_LIKE_ISO = "write it like 2026-03-01T14:30Z"


class Rule(NamedTuple):
    """How one column is read."""

    parse: Parser = as_text
    wanted: str = "filled in"
    """Completes "but must be …"."""
    valid: str = "true"
    """An SQL condition, with `{}` for the parsed value, for what the fields below cannot say."""
    default: str | None = None
    """What an empty cell becomes, in SQL, unless the column is needed. `None` refuses an empty cell."""
    limits: tuple[float, float] | None = None
    """The least and the greatest number, time in seconds, or `length` of a text."""
    length: str = "strlen"
    """The SQL function that measures a text: `strlen` for bytes, `length` for characters."""
    allowed: float | None = None
    """A number that is valid although it is outside the limits."""
    reserved: str | None = None
    """A text that is not valid."""
    required_unless: str = "true"
    """An SQL condition on the row, without which a cell may not be empty although there is a `default`."""
    spelled: bool = False
    """Whether the value is checked as a number or a time, but handed on as text."""

    @property
    def is_text(self) -> bool:
        return self.parse in (as_text, as_id)

    @property
    def takes_anything(self) -> bool:
        return self.parse is as_text and self.default is not None and self.condition("") == "true"

    def condition(self, value: str) -> str:
        """SQL for whether a parsed value is valid."""
        conditions = [self.valid.replace("{}", value)] if self.valid != "true" else []
        if self.limits:
            measure = self.length if self.is_text else "epoch" if self.parse is as_time else ""
            within = f"{measure}({value}) BETWEEN {self.limits[0]:.17e} AND {self.limits[1]:.17e}"
            conditions.append(within if self.allowed is None else f"({within} OR {value} = {self.allowed})")
        if self.reserved:
            conditions.append(f"{value} <> {literal(self.reserved)}")
        return " AND ".join(conditions) or "true"

    def fault(self, name: str, raw: str | None) -> str:
        """Why this raw value is refused."""
        if raw is None:
            return f"{name} is empty, but must be {self.wanted}."
        shown = raw[:60] + "…" * (len(raw) > 60)
        return f"{name} is {shown if shown.isprintable() else repr(shown)}, {self._cause(name, raw)}."

    def _cause(self, name: str, raw: str) -> str:
        if self.parse is as_time and _DAY_AND_MONTH.match(raw):
            return f"a form in which day and month are ambiguous; {_LIKE_ISO}"
        if self.parse is as_time and re.search(ZONE_ABBREVIATION, raw) and "GMT" not in raw.upper():
            return "whose time zone is ambiguous; write an offset such as +01:00, or a name such as Europe/London"
        if self.parse is as_number and re.fullmatch(AMBIGUOUS_COMMA, raw):
            return "in which the comma is ambiguous; write a decimal point and no separators"
        if self.parse is as_number and re.fullmatch(r"\[[^,]+,[^,]+\]", raw):
            return f"which is two numbers; take the chance of a click with [:, 1], or name it as {name}[1] in --column"
        if self.parse is as_id and re.fullmatch(ROUNDED_ID + r"|-?\d+\.0", raw):
            return "a float that has lost digits, so different ids may look alike; save ids as integers or text"
        return f"but must be {self.wanted}"


number_rule = partial(Rule, as_number)

TEXT = Rule(default="NULL")
_ID = Rule(as_id, default="NULL")
_CHANCE = number_rule("between 0 and 1", limits=(0, 1))
_MONEY = number_rule("a number from 0 to 1e12", default="NULL", limits=(0, 1e12))
_TIME = Rule(
    as_time,
    "a time from 1970 to 2199, in ISO 8601 (2026-03-01T14:30Z) or since the epoch",
    default="NULL",
    limits=(0, _YEAR_2200),
)

RULES = {
    "id": _ID,
    "ts": _TIME,
    "model": Rule(default="'default'"),
    "score": _CHANCE,
    "clicked": Rule(as_flag, "0 or 1", default="NULL"),
    "weight": number_rule("0, or a number from 1e-12 to 1e12", limits=(1e-12, 1e12), allowed=0),
    "user": _ID,
    "baseline": _CHANCE._replace(default="NULL"),
    "served": _CHANCE._replace(default="NULL"),
}
"""The canonical columns. Any other column is `TEXT`."""

EXTRA_RULES = {"arrived": _TIME, "bid": _MONEY, "market_price": _MONEY}
"""Columns that are checked where a command asks for them, and can also be dimensions. A log may have a column of its
own under such a name: one in which no value is of the rule's kind is `TEXT`. `version` and `outcome` always are."""

NEEDED = {"impressions": ("id", "ts", "score"), "clicks": ("id", "ts")}
"""The columns that the service needs in each kind of row."""

BATCH_RULES = RULES | {
    "weight": RULES["weight"]._replace(default="1"),
    **{name: rule._replace(spelled=True) for name, rule in EXTRA_RULES.items()},
}
"""The event store keeps every column but the canonical ones as text."""


def spelled_column(name: str, kind: str) -> str:
    """SQL for a text column's values, from its `UNSPELLED` form of this type."""
    text = as_text(quote(UNSPELLED + name), kind)
    return f"coalesce({text}, {RULES['model'].default})" if name == "model" else text


def renaming(column: Mapping[str, str] | None) -> dict[str, str]:
    """A mapping of our column names, in lower case, to the user's."""
    return {ours.strip().lower(): theirs.strip() for ours, theirs in (column or {}).items()}
