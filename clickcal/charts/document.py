"""A report as one HTML file that needs no network."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

FOLDER = Path(__file__).parent


def library_path() -> Path:
    """Plotly's JavaScript bundle, found without the cost of importing the package that carries it."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("Charts need the plotly package.")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def page(title: str, sections: Iterable[Mapping[str, Any]]) -> str:
    """The HTML of a report, in which everything given stays text.

    A section has any of `heading`, `text` (paragraphs), `table` (`headers`, `rows`, and `text_columns`: how many
    columns are set left, 1 by default) and `charts`.
    """
    from jinja2 import Environment, FileSystemLoader

    templates = Environment(loader=FileSystemLoader(FOLDER), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["json"] = lambda chart: orjson.dumps(chart, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    sections = list(sections)
    scripts = (library_path(), FOLDER / "charts.js") if any(section.get("charts") for section in sections) else ()
    return templates.get_template("document.html").render(
        title=title,
        sections=sections,
        style=(FOLDER / "theme.css").read_text(encoding="utf-8"),
        scripts=[script.read_text(encoding="utf-8") for script in scripts],
    )
