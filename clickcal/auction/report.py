"""An auction's result in words, tables and charts, for the terminal, the HTML report and the web page alike."""

from typing import Any

from clickcal.charts.cells import figure, with_margin

Json = dict[str, Any]
SIMULATED = "All money here is simulated."


def sections(result: Json) -> list[Json]:
    """Text and tables, as `charts.page` takes them."""
    if "policies" in result:
        return _pacing_sections(result)
    return _cold_start_sections(result) if "scenarios" in result else _comparison_sections(result)


def charts(result: Json) -> list[Json]:
    spend = {
        "kind": "lines",
        "title": "Simulated spend",
        "x_title": "Share of requests gone by",
        "x_format": ".0%",
        "y_title": "Spend so far",
        "series": [{"name": name} | curve for name, curve in result["spend"].items()],
    }
    if "policies" in result:
        policies = result["policies"]
        series = [_bars(measure, policies, measure) for measure in ("spend", "value", "surplus")]
        return [{"kind": "bars", "title": "Simulated money by policy", "y_title": "Money", "series": series}, spend]
    return [*(_cold_start_charts(result) if "scenarios" in result else _comparison_charts(result)), spend]


def _bars(name: str, figures: dict[str, Json], measure: str) -> Json:
    """A series with one bar, and its interval, for each entry of `figures`."""
    keys = {"y": measure, "low": f"{measure}_low", "high": f"{measure}_high"}
    return {"name": name, "x": list(figures)} | {
        axis: [own[key] for own in figures.values()] for axis, key in keys.items()
    }


def _dimensions(result: Json) -> dict[str, list[Json]]:
    lines: dict[str, list[Json]] = {}
    for line in result["segments"]:
        lines.setdefault(line["dimension"], []).append(line)
    return lines


def _comparison_sections(result: Json) -> list[Json]:
    scores = result["scores"]
    first, *others = scores
    measures = {
        "Simulated value": lambda own: with_margin(own, "value", ",.1f"),
        f"Value against {first}": lambda own: with_margin(own, "value_change", "+.2%"),
        "Simulated revenue": lambda own: with_margin(own, "revenue", ",.1f"),
        f"Revenue against {first}": lambda own: with_margin(own, "revenue_change", "+.2%"),
        "Simulated CPC": lambda own: with_margin(own, "cpc", ".3f"),
        "Changed winners": lambda own: figure(own["changed_share"], ".1%"),
        "Ratio, all rows": lambda own: figure(own["ratio"], ".3f"),
        "Ratio, winners": lambda own: with_margin(own, "winner_ratio", ".3f"),
    }
    summary = {
        "text": [
            f"{result['requests']:,} auctions. {SIMULATED} ± is a 95% interval.",
            *result.get("notes", ()),
            *(_value_sentence(name, first, scores[name]) for name in others),
        ],
        "table": {
            "headers": ["Scores", *scores],
            "rows": [[label, *map(cell, scores.values())] for label, cell in measures.items()],
        },
    }
    return [summary, *(_segment_section(dimension, lines) for dimension, lines in _dimensions(result).items())]


def _value_sentence(name: str, first: str, own: Json) -> str:
    change = f"{name.capitalize()} scores change the value by {with_margin(own, 'value_change', '+.2%')} from {first}"
    if own["value_change_low"] is None:
        return f"There are too few clicks or auctions to compare {name} scores with {first}."
    clear = own["value_change_low"] > 0 or own["value_change_high"] < 0
    return f"{change}." if clear else f"{change}; the interval includes zero."


def _segment_section(dimension: str, lines: list[Json]) -> Json:
    return {
        "heading": f"By {dimension}",
        "table": {
            "headers": [dimension, "Scores", "Wins", "Changed", "Value", "Revenue", "CPC", "Winners' ratio"],
            "text_columns": 2,
            "rows": [
                [
                    "" if index else line["value"],
                    name,
                    figure(own["wins"], ",.0f"),
                    figure(own["changed"], ",.0f"),
                    with_margin(own, "value", ",.1f"),
                    with_margin(own, "revenue", ",.1f"),
                    with_margin(own, "cpc", ".2f"),
                    with_margin(own, "winner_ratio", ".2f"),
                ]
                for line in lines
                for index, (name, own) in enumerate(line["scores"].items())
            ],
        },
    }


def _comparison_charts(result: Json) -> list[Json]:
    first, *others = result["scores"]
    changes = {name: result["scores"][name] for name in others}
    change = {
        "kind": "bars",
        "title": f"Simulated value and revenue against {first} scores",
        "y_title": "Change",
        "y_format": "+.1%",
        "series": [_bars(measure, changes, f"{measure}_change") for measure in ("value", "revenue")],
    }
    wins = [
        {
            "kind": "bars",
            "title": f"Winners by {dimension}",
            "y_title": "Auctions won",
            "series": [
                _bars(name, {line["value"]: line["scores"][name] for line in lines}, "wins")
                for name in result["scores"]
            ],
        }
        for dimension, lines in _dimensions(result).items()
    ]
    return [change, *wins]


def _pacing_sections(result: Json) -> list[Json]:
    options = result["settings"]
    text = (
        f"{result['requests']:,} requests and three advertisers with a budget of {options['budget']:g} each, averaged "
        f"over {options['runs']} drawn markets. Value is expected click value. {SIMULATED} ± is a 95% interval."
    )
    rows = [
        [
            name,
            figure(own["spend"], ",.2f"),
            with_margin(own, "value", ",.1f"),
            with_margin(own, "surplus", ",.1f"),
            figure(own["clicks"], ",.1f"),
            figure(own["wins"], ",.0f"),
        ]
        for name, own in result["policies"].items()
    ]
    headers = ["Policy", "Spend", "Value", "Surplus", "Clicks", "Wins"]
    return [{"text": [text], "table": {"headers": headers, "rows": rows}}]


def _cold_start_sections(result: Json) -> list[Json]:
    options, scenarios = result["settings"], result["scenarios"]
    alone, explored, true = scenarios["no_exploration"], scenarios["exploration"], scenarios["true"]
    text = [
        f"{result['requests']:,} auctions. The model gives a new advertiser {options['skew']:g} times its true click "
        f"rate, and the map learns from winners alone. {SIMULATED}",
        f"Without exploration it wins {alone['new_share']:.1%} of the auctions, where true scores give it "
        f"{true['new_share']:.1%}. The overall ratio is {alone['ratio']:.2f}.",
        f"Exploration gives it {explored['explored']:,} requests, which would have earned "
        f"{explored['exploration_cost']:,.2f} ({explored['exploration_cost'] / alone['revenue']:.1%} of revenue). "
        f"It then wins {explored['rounds']['new_share'][-1]:.1%} of the last round.",
    ]
    measures = {
        "Simulated value": lambda own: f"{own['value']:,.1f} ({own['value_change']:+.1%})",
        "Simulated revenue": lambda own: f"{own['revenue']:,.1f} ({own['revenue_change']:+.1%})",
        "New advertiser's wins": lambda own: f"{own['new_share']:.1%}",
        "Its wins in the last round": lambda own: f"{own['rounds']['new_share'][-1]:.1%}",
        "Ratio, ads shown": lambda own: f"{own['ratio']:.3f}",
    }
    rows = [[label, *map(cell, scenarios.values())] for label, cell in measures.items()]
    return [{"text": text, "table": {"headers": ["Scenario", *scenarios], "rows": rows}}]


def _cold_start_charts(result: Json) -> list[Json]:
    def by_round(measure: str, **chart: Any) -> Json:
        curves = {name: own["rounds"][measure] for name, own in result["scenarios"].items()}
        series = [{"name": name, "x": list(range(1, len(y) + 1)), "y": y} for name, y in curves.items()]
        return {"kind": "lines", "x_title": "Round", "series": series} | chart

    return [
        by_round("new_share", title="The new advertiser's wins", y_title="Share of auctions", y_format=".0%"),
        by_round("ratio", title="The overall ratio, on the ads shown", y_title="Ratio", band=[0.95, 1.05]),
    ]
