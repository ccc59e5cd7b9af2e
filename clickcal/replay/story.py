"""The demo: a good model is skewed, alerts name the segments, refits repair them, and an auction counts the cost."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clickcal.api.backtest import outcome
from clickcal.api.records import checksum_of, keep_run
from clickcal.auction import compare_scores
from clickcal.auction import report as auction_report
from clickcal.calibration.sample import Coded
from clickcal.client import Client
from clickcal.replay.sources import HOURS, SKEW_HOUR, Skew, Source
from clickcal.replay.streamer import Step
from clickcal.times import DAY, HOUR, parse_time

Document = dict[str, Any]
Narrate = Callable[[str], None]

CANDIDATES = {"skewed": "raw", "skewed_calibrated": "calibrated"}
"""What the gate judges, over the last day: the skewed model as it is, and behind the maps that it was served with."""


def tell(
    client: Client, source: Source, skew: Skew, steps: Iterator[Step], *, seed: int, data: Path, narrate: Narrate
) -> Document:
    """Take the story's hours from a stream, saying what happens as it does, and judge the result."""
    skewed, told = [], set[tuple[int, bool]]()
    narrate(f"Hour  0.0  The model serves {source.description}.")
    for step in steps:
        for time, text in sorted(_news(client.alerts(source.model), told)):
            narrate(f"Hour {step.hours - (step.time - time) / HOUR:4.1f}  {text}")
        if step.hours == SKEW_HOUR:
            narrate(f"Hour {SKEW_HOUR:4.1f}  Its scores go wrong: {skew}.")
        if step.hours > SKEW_HOUR:
            skewed.append(step.rows.filter(["score", "served", "clicked", "truth", skew.dimension]))
        if step.hours > HOURS:
            break

    reports = {scores: client.report(source.model, window=2 * DAY, scores=scores) for scores in CANDIDATES.values()}
    [state] = [model for model in client.models() if model["model"] == source.model]
    gates = {name: client.gate(source.model, scores=scores, window="24h") for name, scores in CANDIDATES.items()}
    return {
        "source": source.description,
        **outcome([reports], state["refits"], client.alerts(source.model)),
        "skew": skew._asdict(),
        "ratios": _ratios(gates, skew),
        "gate": {name: result["verdict"] for name, result in gates.items()},
        "gate_reasons": {name: result["reasons"] for name, result in gates.items()},
        "auction": _auction(pd.concat(skewed), source, skew, seed, data),
    }


def _news(alerts: list[Document], told: set[tuple[int, bool]]) -> Iterator[tuple[float, str]]:
    for alert in alerts:
        if alert["name"] != "CalibrationDrift":
            continue
        subject = f"{alert['dimension']}={alert['value']}, {alert['scores']} scores"
        ratio = f"ratio {alert['ratio']:.2f}" if alert["ratio"] else "no clicks"
        events = {
            False: (alert["started"], f"ALERT     {subject}: {ratio}"),
            True: (alert["ended"], f"resolved  {subject}"),
        }
        for ended, (time, text) in events.items():
            if time and (alert["id"], ended) not in told:
                told.add((alert["id"], ended))
                yield parse_time(time), text


def _ratios(gates: dict[str, Document], skew: Skew) -> list[Document]:
    """The last day's ratios, overall and in the skewed segments."""
    shown = [("overall", "all"), *((skew.dimension, value) for value in (skew.high, *skew.low))]
    found = {
        CANDIDATES[name]: {(each["dimension"], each["value"]): each for each in (gate["overall"], *gate["segments"])}
        for name, gate in gates.items()
    }
    return [
        {"dimension": key[0], "value": key[1], "clicks": found["raw"][key]["clicks"]}
        | {scores: entries[key]["ratio"] for scores, entries in found.items()}
        for key in shown
        if key in found["raw"]
    ]


def _auction(rows: pd.DataFrame, source: Source, skew: Skew, seed: int, data: Path) -> Document:
    """The rows since the skew compete on raw and on served scores. The run is saved as a record."""
    scores = {"raw": rows["score"].to_numpy(), "calibrated": rows["served"].to_numpy()}
    codes, values = pd.factorize(rows[skew.dimension])
    result = compare_scores(
        scores,
        rows["clicked"].to_numpy(),
        {skew.dimension: Coded(codes.astype(np.intp), tuple(values))},
        truth=rows.get("truth"),
        seed=seed,
    )
    result |= {
        "settings": {"market": "demo", "source": source.description},
        "seed": seed,
        "checksum": checksum_of(scores.values()),
    }
    result["charts"] = auction_report.charts(result)
    keep_run("auction", "The demo's auction", result, auction_report.sections(result), data)
    return result["scores"]
