"""What a perfect model is served as while its data is at fault. Arguments name the cases to run."""

import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.fault_worlds import (
    BY,
    INCIDENTS,
    PARTS,
    arriving_clicks,
    calm,
    hourly_correction,
    hourly_ratios,
    random_fault,
    random_segment_fault,
    schedule,
    worst,
)
from benchmarks.results import Result, show
from benchmarks.tracking_worlds import backtest

BOUND = 0.1


def incidents(seeds=(11, 12, 13), start=12.4):
    """Served over true clicks in the worst hour of any seed."""
    for case, incident in INCIDENTS.items():
        ratios, names = [], set()
        for seed in seeds:
            rows = incident.fault(calm(24, seed), start, np.random.default_rng(seed)).sort_values(
                "ts", ignore_index=True
            )
            result, served = backtest(
                rows if incident.with_user else rows.drop(columns="user"), arriving_clicks(rows), BY
            )
            each = (served, rows["score"], hourly_correction(rows))
            ratios.append([worst(hourly_ratios(rows, scores, incident.affected)) for scores in each])
            names |= {alert["name"] for alert in result["alerts"]}
        own, raw, peer = (max(each, key=lambda ratio: abs(np.log(ratio))) for each in zip(*ratios, strict=True))
        measured = f"{own:.2f} (raw {raw:.2f}, hourly correction {peer:.2f}); {', '.join(sorted(names)) or 'no alert'}"
        is_named = names - {"CalibrationDrift"} == {*incident.alerts}
        yield Result(case, measured, "within 10%", abs(own - 1) <= BOUND and is_named)


def schedules(count=200, first=1000, draw=random_fault):
    """The worst hour of each schedule, in all traffic or in any one segment."""
    errors = []
    for seed in range(first, first + count):
        _, rows = schedule(seed, draw=draw)
        _, served = backtest(rows.drop(columns="user"), arriving_clicks(rows), BY)
        errors.append(
            [
                max(abs(worst(hourly_ratios(rows, scores, part)) - 1) for part in PARTS)
                for scores in (served, rows["score"], hourly_correction(rows))
            ]
        )
    for name, own in zip(("clickcal", "raw scores", "hourly correction"), np.transpose(errors), strict=True):
        measured = f"{np.sum(own <= BOUND)} keep the bound; median {np.median(own):.1%}, worst {own.max():.0%}"
        judged = name == "clickcal"
        case = f"{count} random schedules{' with faults in segments' * (draw is not random_fault)}: {name}"
        yield Result(case, measured, "all" * judged, own.max() <= BOUND if judged else None)


def segment_schedules():
    return schedules(first=5600, draw=random_segment_fault)


CASES = {case.__name__: case for case in (incidents, schedules, segment_schedules)}


def run(names=CASES) -> Iterator[Result]:
    for name in names:
        yield from CASES[name]()


if __name__ == "__main__":
    show(run(sys.argv[1:] or CASES))
