"""The auction simulator, on a simulated market or on a log."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from clickcal.api.inputs import MapSource, Names, by_flag, load_map, open_rows
from clickcal.api.records import check_seed, checksum_of, keep_run
from clickcal.auction import compare_scores, report
from clickcal.auction.cold_start import run_cold_start
from clickcal.auction.logged_market import replay_market
from clickcal.auction.options import ColdStartOptions, LogOptions, MarketOptions, PacingOptions, SkewOptions
from clickcal.auction.pacing import run_pacing
from clickcal.auction.results import AuctionComparison
from clickcal.auction.runs import AuctionRun, as_run
from clickcal.auction.skewed import run_skewed
from clickcal.calibration.maps import Calibrator
from clickcal.calibration.sample import Coded
from clickcal.calibration.segments import BAND, Floats, parse_dimensions
from clickcal.errors import ClickcalError
from clickcal.results import Result
from clickcal.settings import Settings, load_settings
from clickcal.storage.aggregates.fingerprints import holds_seen_rows
from clickcal.storage.logs.experiments import AUCTION_COLUMNS, AuctionLog, auction_rows, auction_rules
from clickcal.storage.logs.reader import Log

MARKETS: dict[str, tuple[type[MarketOptions], Callable[[Any, int], tuple[Result, list[Floats]]]]] = {
    "skew": (SkewOptions, run_skewed),
    "pacing": (PacingOptions, run_pacing),
    "cold-start": (ColdStartOptions, run_cold_start),
}
"""Each market's options, with their defaults and bounds, and the function that gives its result and its data."""


def simulate_auction(
    log: Any = None,
    *,
    market: str | None = None,
    map: "MapSource | None" = None,
    by: Names | None = None,
    column: Mapping[str, str] | Names | None = None,
    clicks: Any = None,
    model: str | None = None,
    seed: int = 0,
    record: bool = True,
    data: str | Path | None = None,
    **options: Any,
) -> AuctionRun:
    """Run second-price auctions, and return their results and charts. All money is simulated.

    Give a `market` (`skew`, the default, `pacing` or `cold-start`), or a `log` (paths, URLs or a table) and the `map`
    to compare its raw scores with. A log with `market_price` is replayed at those prices. `options` are those of the
    market's class in `clickcal.auction.options`, or settings such as `click_window`. Unless `record` is false, the
    run and its HTML report are saved in the `data` folder.
    """
    seed = check_seed(seed)
    flags = {name: options.pop(name) for name in list(options) if name in Settings.model_fields}
    if log is None:
        if any(given is not None for given in (map, by, column, clicks, model)):
            raise ClickcalError("--map, --by, --column, --clicks and --model describe a log, but no log was given.")
        market = market or "skew"
        if market not in MARKETS:
            raise ClickcalError(f"There is no market {market!r}; there are {', '.join(MARKETS)}.")
        kind, play = MARKETS[market]
        chosen = kind.of(options)
        result, arrays = play(chosen, seed)
        settings = chosen.model_dump()
    else:
        if market is not None:
            raise ClickcalError("Give a log or a market, not both.")
        if map is None:
            raise ClickcalError("A log needs a map to compare its scores with; fit one, and give it with --map.")
        calibrator = load_map(map)
        log_options, configured = LogOptions.of(options), load_settings(by=by_flag(by), column=column, **flags)
        result, arrays = _run_log(log, calibrator, log_options, configured, clicks=clicks, model=model, seed=seed)
        map_checksum = hashlib.sha256(orjson.dumps(calibrator.to_dict())).hexdigest()
        about = {"by": list(configured.by), "column": configured.column, "model": model, "map": map_checksum}
        settings = log_options.model_dump() | about

    run = as_run(result, market=market or "log", settings=settings, seed=seed, checksum=checksum_of(arrays))
    return run.replace(**keep_run("auction", report.title(run), run, report.sections(run), data)) if record else run


def _run_log(
    source: Any,
    calibrator: Calibrator,
    options: LogOptions,
    settings: Settings,
    *,
    clicks: Any,
    model: str | None,
    seed: int,
) -> tuple[AuctionComparison, list[Floats]]:
    rules = options.rules()
    shown = parse_dimensions(settings.by) or calibrator.columns
    dimensions = (*shown, *calibrator.columns)
    with open_rows(
        source,
        settings.override(by=[*shown, BAND]),
        columns=calibrator.columns,
        optional=AUCTION_COLUMNS,
        rules=auction_rules(dimensions),
        clicks=clicks,
        model=model,
    ) as opened:
        own = opened.log
        assert isinstance(own, Log)
        fingerprint = calibrator.fitted_on.get("fingerprint")
        seen = fingerprint is not None and holds_seen_rows(own.connection, own.relation, fingerprint)
        priced = "market_price" in own.columns and "candidates" not in options.model_fields_set
        has_bids = "bid" in own.columns or options.bid is not None
        log = auction_rows(own, dimensions, seed=seed, priced=priced and has_bids)
    if log.bid is not None and options.bid is not None:
        raise ClickcalError("--bid is for a log without bids, but this one has them; --multiplier scales them.")
    rows, request = log.rows, log.request
    bid = log.bid if options.bid is None else np.full(len(rows), options.bid)
    if request is not None and request.max(initial=-1) + 1 == len(rows):
        request = None  # one row a request: only the winners were logged, so they have no rivals of their own
    calibrated, segments = calibrator.apply(rows.score, rows.segments), _shown_segments(log, shown)
    result: AuctionComparison
    if log.market_price is not None and bid is not None:
        result = replay_market(
            rows, calibrated, bid, log.market_price, segments, request=request, user=log.user, rules=rules
        )
    else:
        result = compare_scores(
            {"raw": rows.score, "calibrated": calibrated},
            rows.clicked,
            segments,
            truth=log.truth,
            seed=seed,
            request=request,
            bid=bid,
            weight=rows.weight,
            user=log.user,
            candidates=options.candidates,
            rules=rules,
        )
    grouped = request is None and log.market_price is None
    notes = {
        "The map was fitted on some of these rows, so these figures flatter it.": seen,
        f"The log names no rivals, so its rows compete in random groups of {options.candidates}.": grouped,
        "The log has no bids, so they are drawn, around 1 a click.": bid is None,
        "To replay the log at its market prices, say what a click is worth with --bid.": priced and bid is None,
        f"{log.unpriced:,} rows have no market price, and were left out.": log.unpriced,
        f"{log.young:,} rows are too young for their clicks to have come, and were left out.": log.young,
        f"The figures are scaled up from a {log.sampled:.1%} sample of the log.": log.sampled < 1,
    }
    extras = (log.request, log.bid, log.truth, *(values.codes for values in rows.segments.values()), log.market_price)
    arrays = [rows.score, rows.clicked, rows.weight, *(array.astype(float) for array in extras if array is not None)]
    return result.replace(notes=[*(note for note, applies in notes.items() if applies), *result.notes]), arrays


def _shown_segments(log: AuctionLog, shown: tuple[str, ...]) -> dict[str, Coded]:
    """A column of fractions is shown by range."""
    segments = {}
    for name, column in log.rows.segments.items():
        if name in (*shown, "advertiser"):
            numeric = column.numeric(log.rows.weight)
            segments[name] = column.cut(numeric.ranges) if numeric and not numeric.by_value else column
    return segments
