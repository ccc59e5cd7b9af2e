"""The auction simulator."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from clickcal.cli import options
from clickcal.cli.maps import Model

commands = typer.Typer()


@commands.command()
def auction(
    log: Annotated[list[Path] | None, typer.Argument(metavar="[LOG]", help="Your own scores and clicks.")] = None,
    market: Annotated[str | None, Option(metavar="NAME", help="skew, pacing or cold-start.  [default: skew]")] = None,
    map: Annotated[Path | None, Option(metavar="FILE", help="The map to compare a log's raw scores with.")] = None,
    by: options.By = None,
    column: options.Column = None,
    clicks: options.Clicks = None,
    model: Model = None,
    candidates: Annotated[int | None, Option(help="Rows per auction, for a log without requests.")] = None,
    requests: Annotated[int | None, Option(help="The size of a simulated market.")] = None,
    runs: Annotated[int | None, Option(help="Pacing markets to draw and average.")] = None,
    skew: Annotated[float | None, Option(help="The skewed segment's calibration ratio.")] = None,
    reserve: Annotated[float | None, Option(help="The lowest eCPM that is sold.")] = None,
    budget: Annotated[float | None, Option(help="What each advertiser may spend.")] = None,
    pacing: Annotated[bool, Option("--pacing", help="Release each budget evenly.")] = False,
    multiplier: Annotated[float | None, Option(help="Scale every bid.")] = None,
    exploration: Annotated[float | None, Option(help="The share of requests for a new advertiser.")] = None,
    seed: options.Seed = 0,
    data: options.Data = None,
    json: options.Json = False,
) -> None:
    """Simulate what miscalibration costs in second-price auctions."""
    from clickcal.api.auctions import simulate_auction
    from clickcal.auction.report import sections
    from clickcal.cli.output import progress
    from clickcal.cli.records import show_run

    with progress("Running auctions"):
        result = simulate_auction(
            log or None,
            market=market,
            map=map,
            by=by,
            column=column,
            clicks=clicks,
            model=model,
            seed=seed,
            data=data,
            candidates=candidates,
            requests=requests,
            runs=runs,
            skew=skew,
            reserve=reserve,
            budget=budget,
            pacing=pacing or None,
            multiplier=multiplier,
            exploration=exploration,
        )
    show_run(result, sections, json)
