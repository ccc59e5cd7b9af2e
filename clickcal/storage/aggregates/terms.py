"""What a row adds to each of a summary's sums, as SQL."""

from collections.abc import Collection

from clickcal.storage.sql import CLICK_SUMS, FREQUENCY, IMPRESSION_SUMS, Relation, gather, loss_sql


def only(relation: Relation, condition: str) -> Relation:
    """The rows of a relation that meet a condition."""
    if isinstance(relation, str):
        return f"(FROM {relation} WHERE {condition})"
    return lambda query: relation(f"FROM {gather(f'(FROM _log WHERE {condition})', query)}")


def chance_sql(present: Collection[str], score: str = "score") -> str:
    """The predicted chance that a row's click has arrived."""
    return f"({score} * exposure)" if "exposure" in present else score


def summary_terms(present: Collection[str], *, weighted: bool, bid: str) -> dict[str, str]:
    """Every sum that a relation with these columns can give, as a term over all rows. `bid` is SQL for the bid."""
    terms = IMPRESSION_SUMS | {name: f"if(clicked::BOOLEAN, {term}, 0e0)" for name, term in CLICK_SUMS.items()}
    if "exposure" in present:
        terms["expected"] = "weight * score * exposure"
    if FREQUENCY in present:
        terms["groups"] = f"(1 - clicked::INTEGER) / {FREQUENCY}"
    if "bid" in present:
        terms |= _value_terms(f"greatest({bid}, 0)", chance_sql(present))
    if "baseline" in present:
        terms |= _paired_terms(present)
    # Without weights four of the sums equal others, and DuckDB computes them once if they are also spelled alike.
    if not weighted:
        terms = {name: term.replace("weight * ", "").replace("weight", "1") for name, term in terms.items()}
    return terms


def _value_terms(bid: str, chance: str) -> dict[str, str]:
    """The sums of `calibration.values.ValueRatios`."""
    gap = f"(weight * {bid} * (clicked::INTEGER - {chance}))"
    return {
        "value_expected": f"weight * {bid} * {chance}",
        "value_clicked": f"weight * {bid} * clicked::INTEGER",
        "value_predicted_variance": f"weight * {bid} * {chance} * {bid} * (1 - {chance})",
        "value_squared_residuals": f"{gap} * {gap}",
    }


def _row_loss_sql(chance: str) -> str:
    return loss_sql(f"if(clicked::BOOLEAN, {chance}, 1 - {chance})")


def loss_difference_sql(present: Collection[str]) -> str:
    """A row's log loss minus its baseline's."""
    return f"({_row_loss_sql(chance_sql(present))} - {_row_loss_sql(chance_sql(present, 'baseline'))})"


def _paired_terms(present: Collection[str]) -> dict[str, str]:
    """The sums of `calibration.paired.Paired`, over the rows that have a baseline."""
    ours, theirs = chance_sql(present), chance_sql(present, "baseline")
    swing = f"{loss_sql(ours)} - {loss_sql(f'1 - {ours}')} - {loss_sql(theirs)} + {loss_sql(f'1 - {theirs}')}"
    terms = {
        "paired_impressions": "weight",
        "paired_clicks": "weight * clicked::INTEGER",
        "paired_loss": f"weight * {_row_loss_sql(ours)}",
        "baseline_loss": f"weight * {_row_loss_sql(theirs)}",
        "baseline_expected": f"weight * {theirs}",
        "paired_squared_differences": f"pow(weight * {loss_difference_sql(present)}, 2)",
        "paired_predicted_variance": f"least(weight, 1) * weight * {ours} * (1 - {ours}) * pow({swing}, 2)",
    }
    return {name: f"{term} * (baseline IS NOT NULL)::INTEGER" for name, term in terms.items()}
