"""A live model's state in one sentence: the worst thing that is true of it."""

from typing import Literal

from clickcal.diagnosis.wording import error_text
from clickcal.gate.wording import counted
from clickcal.live.incident_text import (
    Incident,
    IncidentFacts,
    errors,
    listed,
    period,
    place,
    response,
)
from clickcal.live.incidents import NAMED
from clickcal.live.segment_table import SegmentTable
from clickcal.results import Result


class Headline(Result):
    level: Literal["critical", "warning", "unknown", "ok"]
    sentence: str
    detail: str


RETIRED = Headline(level="unknown", sentence="This model is retired.", detail="It is no longer watched or refitted.")


def of_incident(incident: Incident, evidence: IncidentFacts) -> Headline:
    """For the most severe incident that has not ended."""
    detail: str | None
    if sized := evidence.calibrated or evidence.raw:
        scores = evidence.served if evidence.calibrated else "raw"
        sentence = f"{scores.capitalize()} scores drifted {errors(sized)}."
        detail = f"Measured {period(sized)}. {_outlook(evidence)}"
        if evidence.raw and errors(evidence.raw) != errors(sized):
            detail += f" Raw scores are {errors(evidence.raw)}, measured {period(evidence.raw)}."
    elif incident.kind == "fault":
        sentence, detail = f"{incident.title}.", incident.response or incident.what or ""
    else:
        sentence, detail = f"{incident.title}.", incident.response if incident.kind == "hold" else incident.size
    return Headline(level=incident.level, sentence=sentence, detail=detail or "")


def _outlook(evidence: IncidentFacts) -> str:
    if evidence.calibrated and (evidence.elsewhere or not evidence.corrected):
        return (
            "A rollback keeps the map from correcting it."
            if evidence.model.held
            else "The map has not corrected it yet."
        )
    if not evidence.corrected:
        return response(evidence) or ""
    if evidence.calibrated:
        return (
            f"Map v{evidence.model.version} corrects it now, and the alert ends once {evidence.outcome}s confirm that."
        )
    return f"Map v{evidence.model.version} corrects it, so {evidence.served} scores are not affected now."


def of_verdict(table: SegmentTable, window: str, outcome: str, *, live: bool) -> Headline:
    """For a model with no alert firing: what its calibrated scores show over the window."""
    judged, scores = table.assessments["calibrated"], "served scores" if live else "calibrated scores"
    if judged.cause == "warming_up":
        sentence = f"Warming up: {outcome} delays are not known yet."
        return Headline(level="unknown", sentence=sentence, detail="Ratios are provisional until they are.")
    if not judged.summary.segments:
        detail = "It has sent none, or all of them are excluded."
        return Headline(level="unknown", sentence="This model has no impressions to judge.", detail=detail)
    if judged.verdict == "fail":
        sentence = f"In the last {window}, {scores} {_failure(table, outcome)}."
        return Headline(level="warning", sentence=sentence, detail="No alert is firing now.")
    evidence = f"on {counted(judged.ratios.clicks[judged.summary.overall], outcome)} in the last {window}"
    if judged.verdict == "pass":
        sentence = "Served scores are calibrated." if live else "This model's scores are calibrated, after its map."
        return Headline(level="ok", sentence=sentence, detail=f"No alert is firing, and no segment fails {evidence}.")
    needed = f" About {counted(more, f'more {outcome}')} would settle it." if (more := judged.clicks_needed) else ""
    detail = f"Nothing fails {evidence}.{needed}"
    return Headline(level="unknown", sentence="There is too little evidence to judge.", detail=detail)


def _failure(table: SegmentTable, outcome: str) -> str:
    if failing := table.failing():
        named = table.results("calibrated", failing[:NAMED])
        return f"were {listed([f'{error_text(own.ratio)} {place(at)}' for at, own in named.items()], len(failing))}"
    if pool := next((pool for pool in table.assessments["calibrated"].pools if pool.verdict == "fail"), None):
        return f"were off by {pool.error:.0%} in a typical segment of {pool.dimension}"
    return f"predicted no better than the average {outcome} rate"
