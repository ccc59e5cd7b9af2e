"""Numbers as the cells of a report's tables."""

from collections.abc import Mapping
from typing import Any


def figure(number: float | None, spec: str) -> str:
    """A dash stands for a number that does not exist."""
    return "-" if number is None else format(number, spec)


def with_margin(figures: Mapping[str, Any], name: str, spec: str) -> str:
    """`1.24 ±0.03`, from `name` and `name_high`, the top of a symmetric interval."""
    middle, high = figures[name], figures[f"{name}_high"]
    if high is None or format(high - middle, spec) == format(0, spec):
        return figure(middle, spec)
    return f"{middle:{spec}} ±{high - middle:{spec.lstrip('+')}}"
