"""The demo: a good model is skewed, alerts name the segments, the map repairs them and holds off a bot."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clickcal.api.records import checksum_of, keep_run
from clickcal.auction import compare_scores
from clickcal.auction import report as auction_report
from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import OVERALL, Segment
from clickcal.client import Client
from clickcal.replay.event_log import EventLog
from clickcal.replay.results import BotOutcome, DemoResult, SegmentRatios
from clickcal.replay.sources import BOT_HOUR, HOURS, SKEW_HOUR, Bot, Skew, Source
from clickcal.replay.streamer import Step
from clickcal.times import DAY, HOUR, MINUTE

CANDIDATES = {"skewed": "raw", "skewed_calibrated": "calibrated"}
"""What the gate judges, over the last day: the skewed model as it is, and behind the maps that it was served with."""
EVENTFUL_HOURS = (SKEW_HOUR, SKEW_HOUR + 1, BOT_HOUR, BOT_HOUR + 1)
"""These are sent five minutes at a time."""
STEP_PAUSE, EVENT_PAUSE = 1.0, 5.0
"""Seconds that a paced demo waits after each step of those hours, and after one with an event."""
REPAIRED = 0.05


def run_demo(
    client: Client,
    source: Source,
    skew: Skew,
    steps: Iterator[Step],
    *,
    seed: int,
    data: Path,
    narrate: Callable[[str], None],
    paced: bool,
) -> DemoResult:
    """Take the demo's hours from a stream, saying what happens as it does, and judge the result."""
    faults = {SKEW_HOUR: f"Its scores go wrong: {skew}."}
    if source.bot:
        faults |= {BOT_HOUR: f"A bot starts to click on {source.bot}.", BOT_HOUR + 1: "The bot stops."}
    dimensions = {skew.dimension, *([source.bot.dimension] if source.bot else [])}
    skewed, event_log = [], EventLog(client, source.model, {*dimensions, OVERALL.dimension})
    narrate(f"{_hour(0)}  The model serves {source.description}.")
    for step in steps:
        events = [(step.hours - (step.time - at) / HOUR, text) for at, text in event_log.new_events()]
        events += [(hour, text) for hour, text in faults.items() if hour == step.hours]
        for hour, text in events:
            narrate(f"{_hour(hour)}  {text}")
        if step.hours > SKEW_HOUR:
            skewed.append(
                step.rows.filter(["score", "served", "clicked", "truth", *dimensions]).assign(hours=step.hours)
            )
        if paced and int(step.hours) in EVENTFUL_HOURS:
            time.sleep(EVENT_PAUSE if events else STEP_PAUSE)
        if step.hours > HOURS:
            break

    rows = pd.concat(skewed, ignore_index=True)
    reports = {scores: client.report(source.model, window=2 * DAY, scores=scores) for scores in CANDIDATES.values()}
    [state] = [model for model in client.models() if model["model"] == source.model]
    gates = {name: client.gate(source.model, scores=scores, window="24h") for name, scores in CANDIDATES.items()}
    return DemoResult(
        source=source.description,
        impressions=reports["raw"]["overall"]["impressions"],
        clicks=reports["raw"]["overall"]["clicks"],
        refits=state["refits"],
        log_loss={scores: report["overall"]["log_loss"] for scores, report in reports.items()},
        alerts=sorted(map(dict, client.alerts(source.model)), key=lambda alert: alert["started"]),
        skew=skew._asdict(),
        repair_minutes=_repair_minutes(rows, skew),
        bot=source.bot and _bot_outcome(rows, source.bot),
        ratios=_ratios(gates, skew),
        gate={name: result["verdict"] for name, result in gates.items()},
        gate_reasons={name: result["reasons"] for name, result in gates.items()},
        auction=_auction(rows, source, skew, seed, data),
    )


def _hour(hours: float) -> str:
    whole, minutes = divmod(round(hours * 60), 60)
    return f"Hour {whole:2}:{minutes:02}"


def _repair_minutes(rows: pd.DataFrame, skew: Skew) -> int | None:
    """How long the high segment was served more than 5% off. Only simulated rows have a truth to tell that by."""
    if "truth" not in rows:
        return None
    sums = rows[rows[skew.dimension] == skew.high].groupby("hours")[["served", "truth"]].sum()
    off = sums.index[(sums["served"] / sums["truth"] - 1).abs() > REPAIRED]
    return round((max(off, default=SKEW_HOUR) - SKEW_HOUR) * HOUR / MINUTE)


def _bot_outcome(rows: pd.DataFrame, bot: Bot) -> BotOutcome:
    """Over the bot's hour and the next."""
    near = rows[bot.targets(rows) & rows["hours"].between(BOT_HOUR, BOT_HOUR + 2, inclusive="right")]
    sums = near.groupby("hours")[["served", "truth"]].sum()
    worst = (sums["served"] / sums["truth"] - 1).abs().max()
    return BotOutcome(dimension=bot.dimension, value=bot.value, worst_error=float(worst))


def _ratios(gates: Mapping[str, Mapping[str, Any]], skew: Skew) -> list[SegmentRatios]:
    """The last day's ratios, overall and in the skewed segments."""
    raw, calibrated = (
        {Segment(each["dimension"], each["value"]): each for each in (gates[name]["overall"], *gates[name]["segments"])}
        for name in CANDIDATES
    )
    return [
        SegmentRatios(
            **key._asdict(), clicks=raw[key]["clicks"], raw=raw[key]["ratio"], calibrated=calibrated[key]["ratio"]
        )
        for key in (OVERALL, *(Segment(skew.dimension, value) for value in (skew.high, *skew.low)))
        if key in raw
    ]


def _auction(rows: pd.DataFrame, source: Source, skew: Skew, seed: int, data: Path) -> dict[str, Any]:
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
