"""Times and durations. Inside clickcal both are seconds, and a time counts from the Unix epoch."""

import re
from datetime import UTC, datetime

from clickcal.errors import ClickcalError

MINUTE, HOUR, DAY = 60, 3600, 86400
SLOT = 5 * MINUTE
"""The grain of rollups and of the drift watch."""
CLOCK_SKEW = 5 * MINUTE
"""How far a sender's clock may run ahead."""

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_PART = r"(\d{1,9}(?:\.\d{1,9})?)\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"


def parse_duration(text: str | float) -> float:
    """Seconds in a duration such as `90m`, `24h` or `1d12h`. A Python number is already seconds."""
    if isinstance(text, int | float):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART})+", spelled := text.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, spelled))
    else:
        raise ClickcalError(f"{text!r} is not a duration; write it like 90m, 24h or 30d.")
    if not 0 < seconds <= 3650 * DAY:
        raise ClickcalError(f"A duration must be above zero and at most 3650d, but is {text!r}.")
    return seconds


def format_duration(seconds: float) -> str:
    """A duration in its largest fitting unit, which `parse_duration` reads back to within rounding."""
    unit = next((unit for unit in "dhm" if seconds >= 2 * _UNITS[unit] or seconds == HOUR == _UNITS[unit]), "s")
    return f"{round(seconds / _UNITS[unit], 1):g}{unit}"


def parse_time(text: str) -> float:
    """The time that epoch seconds or an ISO 8601 text name, in UTC where there is no offset."""
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text.strip()):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise ClickcalError(f"{text!r} is not a time; write it like 2026-03-01T14:30:00Z.") from None


def iso(time: float | None) -> str | None:
    """A time as ISO 8601 in UTC."""
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")
