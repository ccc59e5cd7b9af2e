from typing import TYPE_CHECKING, Annotated

import typer

from clickcal.cli import options

if TYPE_CHECKING:
    from clickcal.replay.results import DemoResult
    from clickcal.replay.sources import Source

commands = typer.Typer()

_ENOUGH_CLICKS = 30_000


@commands.command()
def demo(
    criteo: options.Criteo = None,
    once: Annotated[bool, typer.Option("--once", help="Print the result and exit.")] = False,
    port: Annotated[int | None, typer.Option(help="[default: 8000, or any free one with --once]")] = None,
    data: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep the data here, not in a temporary folder.")
    ] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Run the whole system in one process: a model goes wrong, is caught, and is repaired."""
    import signal
    from contextlib import suppress
    from tempfile import TemporaryDirectory

    from clickcal.cli.output import print_json, say
    from clickcal.client import Client
    from clickcal.errors import ConflictError
    from clickcal.live.runtime import Runtime
    from clickcal.replay.demo import EVENTFUL_HOURS, run_demo
    from clickcal.replay.streamer import stream
    from clickcal.service.server import serving, wait_for_signal
    from clickcal.settings import load_settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    narrate = (lambda text: typer.echo(text, err=True)) if json else say
    source = _open_source(criteo, seed)
    skew = source.skew()
    with TemporaryDirectory(prefix="clickcal-demo-") as scratch:
        port = 0 if once and port is None else port
        settings = load_settings(by=source.dimensions, require=(), port=port, data=data or scratch, criteo=criteo)
        with Runtime(settings) as runtime, serving(runtime) as url, Client(url, flush_every=3600) as client:
            if runtime.events.spans():
                raise ConflictError(f"{settings.data} already holds traffic; give the demo an empty folder.")
            runtime.registry.set_state(
                "traffic", {"note": f"A demo on {source.description}, with faults put in on purpose."}
            )
            if not once:
                narrate(f"Watch it at {url}. The demo slows down while there is something to see.\n")
            steps = stream(client, source, skew=skew, bot=source.bot, fine_hours=EVENTFUL_HOURS)
            result = run_demo(
                client, source, skew, steps, seed=seed, data=settings.data, narrate=narrate, paced=not once
            )
            (print_json if json else _show)(result)
            if once:
                return
            rest = "Simulated traffic goes on in real time." if source.endless else "The real rows have ended."
            narrate(f"\n{rest} The service stays up at {url} until Ctrl-C.")
            with suppress(KeyboardInterrupt):
                for _ in steps:
                    pass
                wait_for_signal()


@commands.command()
def replay(
    criteo: options.Criteo = None,
    url: options.Url = None,
    speed: Annotated[float | None, typer.Option(min=1, help="Times real time.  [default: as fast as it can]")] = None,
    skew: Annotated[bool, typer.Option("--skew", help="Skew the scores from hour 8 on, as the demo does.")] = False,
    once: Annotated[bool, typer.Option("--once", help="Stop simulated traffic after its 36 hours.")] = False,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Stream simulated traffic or held-out Criteo rows into a running service."""
    from clickcal.cli.output import print_json, progress, say
    from clickcal.client import Client
    from clickcal.replay.sources import HOURS
    from clickcal.replay.streamer import stream

    narrate = (lambda text: typer.echo(text, err=True)) if json else say
    with Client(url, flush_every=3600) as client:
        client.models()  # a wrong address should not wait for a model to be trained
        source, sent = _open_source(criteo, seed), 0
        narrate(f"Replaying {source.description} as the model {source.model!r}.")
        steps = stream(client, source, speed=speed, skew=source.skew() if skew else None)
        with progress("Replaying") as bar:
            for step in steps:
                sent += len(step.rows)
                bar(step.hours / HOURS)
                if step.hours > HOURS and source.endless:
                    break
        if source.endless and not once:
            narrate(
                f"Sent {sent:,} impressions. Simulated traffic goes on to the present, then in real time until Ctrl-C."
            )
            for _ in steps:
                pass
    if json:
        print_json({"source": source.description, "model": source.model, "impressions": sent})
    else:
        say(f"Sent {sent:,} impressions." + " The real rows have ended; none is sent twice." * (not source.endless))


def _open_source(criteo: str | None, seed: int) -> "Source":
    from clickcal.api.records import check_seed
    from clickcal.cli.train import download_if_official
    from clickcal.replay.sources import open_source
    from clickcal.settings import load_settings

    criteo = load_settings(criteo=criteo).criteo
    download_if_official(criteo)
    return open_source(criteo, check_seed(seed))


def _show(result: "DemoResult") -> None:
    from clickcal.calibration.segments import Segment
    from clickcal.charts.cells import figure, with_margin
    from clickcal.cli.backtest import say_outcome
    from clickcal.cli.output import print_table, say

    say()
    say_outcome(result)
    if result.repair_minutes is not None:
        say(
            f"The skewed segment was served within 5% of the truth from {result.repair_minutes} minutes after the skew."
        )
    if bot := result.bot:
        segment = Segment(bot.dimension, bot.value)
        say(f"Under the bot, served scores on {segment} were at most {bot.worst_error:.1%} from the truth.")
    say("\nPredicted over real clicks in the last 24 hours:")
    rows = [
        [
            Segment(each.dimension, each.value),
            f"{each.clicks:,}",
            figure(each.raw, ".3f"),
            figure(each.calibrated, ".3f"),
        ]
        for each in result.ratios
    ]
    print_table(["Segment", "Clicks", "Raw", "Calibrated"], rows)
    for title, name in (
        ("The gate on the skewed model", "skewed"),
        ("The gate on it behind its maps", "skewed_calibrated"),
    ):
        say(f"\n{title}: {result.gate[name]}", style="bold")
        for reason in result.gate_reasons[name][:2]:
            say(f"  {reason}")
    say("\nSecond-price auctions since the skew, with simulated bids and money:")
    rows = [
        [name, f"{own['value']:,.0f}", with_margin(own, "value_change", "+.2%"), f"{own['revenue']:,.0f}"]
        for name, own in result.auction.items()
    ]
    print_table(["Scores", "Value", "Against raw", "Revenue"], rows)
    if result.clicks < _ENOUGH_CLICKS / 10:
        failed = result.gate["skewed"] == "fail"
        cause = " What fails above is a far larger error of the model's own." if failed else ""
        say(
            f"\nThere is too little evidence here: {result.clicks:,} clicks cannot show a skew of this size, and a"
            f" calibrated model needs about {_ENOUGH_CLICKS:,} to pass the gate.{cause}"
        )
