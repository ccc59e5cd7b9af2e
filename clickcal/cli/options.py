"""Arguments and options that several commands share. `None` leaves the choice to the settings."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Log = Annotated[list[Path], Argument(metavar="LOG", help="Files or folders of Parquet, CSV, TSV or JSON Lines.")]
By = Annotated[list[str] | None, Option(metavar="NAMES", help="Dimensions, such as device,format,device+format.")]
Column = Annotated[list[str] | None, Option(metavar="NAME=YOURS", help="Read a column under another name.")]
Clicks = Annotated[list[Path] | None, Option(metavar="FILE", help="Clicks (id, ts), for a log without `clicked`.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Url = Annotated[str | None, Option(help="The service's address.  [default: http://127.0.0.1:8000]")]
Data = Annotated[Path | None, Option(metavar="DIR", help="The data folder.  [default: clickcal-data]")]
Seed = Annotated[int, Option(min=0, help="Seed of everything random.")]
Criteo = Annotated[str | None, Option(metavar="FILE", help="A Criteo file, or `official` to download the shard.")]
