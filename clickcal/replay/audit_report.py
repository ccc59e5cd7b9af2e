"""The reference models' audit in words, tables and charts, for the terminal, the HTML report and the web page."""

from clickcal.charts import Chart, Section
from clickcal.charts.cells import figure
from clickcal.replay.audited_models import MANY_MISSING, MISSING_NUMBERS, UNSEEN_CATEGORY
from clickcal.replay.results import PairedDifference, Training

_CALIBRATIONS = {"platt": "global Platt", "isotonic": "global isotonic", "calibrated": "clickcal's map"}


def sections(result: Training) -> list[Section]:
    """Text and tables, as `charts.page` takes them."""
    return [_metrics(result), _differences(result), _segments(result), _worst_rows(result)]


def charts(result: Training) -> list[Chart]:
    models, chosen = result.models, result.chosen

    def reliability(title: str, names: list[str]) -> Chart:
        series = [{"name": _label(name, chosen), "points": models[name].reliability} for name in names]
        return {
            "kind": "reliability",
            "title": f"{title}{', on simulated rows' * result.simulated}",
            "series": series,
        }

    # The prior is so far behind that it would flatten every other bar.
    rivals = {name: own.against_chosen for name, own in models.items() if own.against_chosen and name != "prior"}
    axes = {"y": "difference", "low": "low", "high": "high"}
    series = {"name": "difference", "x": [_CALIBRATIONS.get(name, name) for name in rivals]}
    differences = {
        "kind": "bars",
        "title": f"Log loss against {chosen}; below zero is better",
        "y_title": "Difference, with 95% interval",
        "y_format": "+.4f",
        "series": [series | {axis: [own[key] for own in rivals.values()] for axis, key in axes.items()}],
    }
    return [
        differences,
        reliability("Reliability of the models", [name for name in models if name not in ("prior", *_CALIBRATIONS)]),
        reliability("Reliability of the calibrations", [chosen, *_CALIBRATIONS]),
    ]


def _label(name: str, chosen: str) -> str:
    return f"{chosen} + {_CALIBRATIONS[name]}" if name in _CALIBRATIONS else name


def _metrics(result: Training) -> Section:
    chosen = result.chosen
    parts = ", ".join(f"{name} {own.rows:,} ({own.clicks:,})" for name, own in result.split.items())
    losses = ", ".join(f"{name} {loss:.5f}" for name, loss in result.select_log_loss.items())
    forms = {"auc": ".4f", "log_loss": ".5f", "brier": ".5f", "ece": ".4f", "ratio": ".3f"}
    return {
        "heading": "Reference models, on the audit rows",
        "text": [
            f"Source: {result.source}.",
            f"Rows (clicks): {parts}.",
            f"Chosen by log loss on select: {chosen} ({losses}).",
        ],
        "table": {
            "headers": ["Model", "AUC", "Log loss", "Brier", "ECE", "Ratio"],
            "rows": [
                [_label(name, chosen), *(figure(own[metric], form) for metric, form in forms.items())]
                for name, own in result.models.items()
            ],
        },
    }


def _finding(paired: PairedDifference) -> str:
    if paired.low == paired.high == 0:
        return "the same scores"
    if paired.crosses_zero:
        return "unclear: the interval crosses zero"
    return "better" if paired.difference < 0 else "worse"


def _differences(result: Training) -> Section:
    chosen = result.chosen
    rows = [
        [_label(name, chosen), _finding(own), f"{own.difference:+.5f}", f"{own.low:+.5f} to {own.high:+.5f}"]
        for name, model in result.models.items()
        if (own := model.against_chosen)
    ]
    return {
        "heading": f"Log loss against {chosen}",
        "text": ["Paired on the same rows. The bootstrap resamples groups of rows with equal features."],
        "table": {"headers": ["Model", "Finding", "Difference", "95% interval"], "text_columns": 2, "rows": rows},
    }


def _segments(result: Training) -> Section:
    entries = sorted(result.segments, key=lambda entry: (entry.dimension, entry.value))
    found = {entry.dimension for entry in entries if entry.value == "yes"}
    rows = [
        [
            f"{entry.dimension}={entry.value}",
            "calibrated" if entry.model == "calibrated" else "raw",
            f"{entry.impressions:,}",
            f"{entry.clicks:,}",
            figure(entry.log_loss, ".5f"),
            figure(entry.ratio, ".2f"),
            f"{figure(entry.low, '.2f')} to {figure(entry.high, '.2f')}",
        ]
        for entry in entries
    ]
    return {
        "heading": f"Hard segments, for {result.chosen}",
        "text": [
            f"Many missing numbers means {MANY_MISSING} or more. A category is unseen if no training row had it.",
            *(f"No audit row has {name}=yes." for name in (MISSING_NUMBERS, UNSEEN_CATEGORY) if name not in found),
        ],
        "table": {
            "headers": ["Segment", "Scores", "Rows", "Clicks", "Log loss", "Ratio", "95% interval"],
            "text_columns": 2,
            "rows": rows,
        },
    }


def _worst_rows(result: Training) -> Section:
    rows = [
        [
            f"{row.row:,}",
            row.clicked,
            f"{row.score:.4f}",
            f"{row.log_loss:.2f}",
            row.many_missing_numbers,
            row.any_unseen_category,
        ]
        for row in result.worst_rows
    ]
    return {
        "heading": f"The clicks and non-clicks that {result.chosen} predicted worst",
        "table": {"headers": ["Row", "Clicked", "Score", "Log loss", "Many missing", "Unseen category"], "rows": rows},
    }
