"""A/B decisions."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from clickcal.cli import options

commands = typer.Typer()


@commands.command()
def abtest(
    file: Annotated[list[Path], typer.Argument(metavar="FILE", help="Rows of user, arm, value and maybe exposed.")],
    control: Annotated[str | None, Option(metavar="ARM", help="[default: the first arm in sort order]")] = None,
    allow_removal: Annotated[
        bool, Option("--allow-removal", help="Let a filter that removes users be chosen.")
    ] = False,
    filter: Annotated[str | None, Option(metavar="NAME", help="Use this filter, agreed on before the test.")] = None,
    column: options.Column = None,
    seed: options.Seed = 0,
    data: options.Data = None,
    json: options.Json = False,
) -> None:
    """Choose a noise filter and decide an A/B test."""
    from clickcal.abtest.report import sections
    from clickcal.api.abtests import decide_test
    from clickcal.cli.output import progress
    from clickcal.cli.records import show_run

    with progress("Re-randomising users"):
        result = decide_test(
            file,
            control=control,
            allow_removal=allow_removal,
            filter=filter,
            column=column,
            seed=seed,
            data=data,
        )
    show_run(result, sections, json)
