"""One way to state a measurement beside its target."""

from collections.abc import Iterable
from typing import NamedTuple


class Result(NamedTuple):
    case: str
    measured: str
    target: str = ""
    met: bool | None = None


def show(results: Iterable[Result]) -> bool:
    """Print a Markdown table as the results come in, and say whether every target was met."""
    print("| Case | Measured | Target | Met |\n|---|---|---|---|", flush=True)
    all_met = True
    for case, measured, target, met in results:
        print(f"| {case} | {measured} | {target} | {'' if met is None else 'yes' if met else 'NO'} |", flush=True)
        all_met &= met is None or bool(met)
    return all_met
