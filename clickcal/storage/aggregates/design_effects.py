"""How much the variance of a sum grows because one user's clicks are correlated."""

from collections.abc import Sequence

from clickcal.calibration.segments import BAND, OVERALL, Dimension, Segment
from clickcal.storage.aggregates.terms import chance_sql, loss_difference_sql
from clickcal.storage.sql import Connection, Relation, add_up, column_names, gather, literal, segment_sql

USER_ROWS = 400_000
"""About this many rows are looked at: all the rows of some users, who are picked by a hash of their name."""
_CREDIBLE_CLICKS = 100
"""With this many clicks, a segment's own estimate counts for as much as its dimension's."""
_FEW_USERS_INFLATION = 8
"""A variance from n users is raised by this / n, which does at the gate's levels what Student's t would."""


def _sampled(connection: Connection, relation: Relation, values: str) -> str:
    """The same users' rows in every partition, so that one user's rows come together again."""
    ((rows,),) = connection.execute(add_up(relation, {"known": "1"}, where='"user" IS NOT NULL')).fetchall()
    picked = f"_user / {2**64:e} <= {2 if rows <= USER_ROWS else USER_ROWS / rows:e}"
    hashed = """SELECT *, if("user" IS NULL, NULL, hash("user")) AS _user FROM _log WHERE weight > 0"""
    return gather(relation, f'SELECT _user AS "user", {values} FROM ({hashed}) WHERE {picked}')


def paired_design_effect(connection: Connection, relation: Relation, mean: float) -> float:
    """The design effect of the difference in log loss from the baseline, whose mean is given.

    It is Σ over users of (Σ residual)², divided by Σ residual², and at least 1.
    """
    difference = loss_difference_sql(column_names(connection, relation))
    residual = f"if(baseline IS NULL, 0, weight * ({difference} - {mean:.17e}))"
    ((factor,),) = connection.execute(
        "SELECT sum(total * total) / nullif(sum(squares), 0) FROM (SELECT sum(r) AS total, sum(r * r) AS squares"
        f' FROM {_sampled(connection, relation, f"{residual} AS r")} GROUP BY "user")'
    ).fetchall()
    return max(factor or 1.0, 1.0)


def design_effects(
    connection: Connection, relation: Relation, dimensions: Sequence[str | Dimension]
) -> dict[Segment, float]:
    """Each segment's variance of clicks, as a multiple of what independent rows would give. Empty without users.

    The excess variance is the sum, over pairs of rows of one user, of the product of their residuals
    weight × (clicked − score / ratio). That is too noisy in a thin segment, and zero in one without clicks. So each
    dimension also gives one variance τ² of the users' effects on the logit, by which a pair's covariance is
    τ² × v × v′ with v = score × (1 − score). A segment gets that, and more as far as its own clicks show more. It
    also gets at least the pairs of its `largest_user`, so that one user cannot fail it alone.

    Fitting a segment's ratio absorbs a share of its variance, all of it where it has one user. So τ² is corrected for
    that, and is never taken below that of the whole log.
    """
    present = column_names(connection, relation)
    if "user" not in present:
        return {}
    chance = chance_sql(present)
    names = {each.name: each.spec for each in map(Dimension.parse, [OVERALL.dimension, BAND, *dimensions])}
    labels = ", ".join(f"{segment_sql(spec)} AS label_{place}" for place, spec in enumerate(names.values()))
    values = (
        f"weight * clicked::INTEGER AS c, weight * {chance} AS e, weight * {chance} * (1 - {chance}) AS v, {labels}"
    )
    per_segment = " UNION ALL ".join(
        f"""
        SELECT {literal(name)} AS dimension, label, sum(clicked_rows) AS clicked_rows, sum(v * v - vv) AS pairs,
            coalesce(sum(c) / nullif(sum(e), 0), 1) AS t,
            sum(c * c - cc) - 2 * t * sum(c * e - ce) + t * t * sum(e * e - ee) AS own,
            greatest(sum(cc - 2 * ce + ee), sum(v)) AS independent,
            max((c - e) * (c - e) - (cc - 2 * ce + ee)) AS largest_user,
            coalesce(sum(e * e) / nullif(sum(e) * sum(e), 0), 1) AS absorbed,
            (sum(cc) - 2 * t * sum(ce) + t * t * sum(ee)) * absorbed AS absorbed_variance
        FROM (
            SELECT label_{place} AS label, count_if(c > 0) AS clicked_rows, sum(c * c) AS cc, sum(c * e) AS ce,
                sum(e * e) AS ee, sum(v * v) AS vv, sum(c) AS c, sum(e) AS e, sum(v) AS v
            FROM sampled GROUP BY label, "user"
        ) GROUP BY label"""
        for place, name in enumerate(names)
    )
    found = connection.execute(
        f"""
        WITH sampled AS MATERIALIZED (FROM {_sampled(connection, relation, values)}),
        pooled AS (
            SELECT *, (1 + {_FEW_USERS_INFLATION} * absorbed) AS inflation,
                sum(own + absorbed_variance) OVER whole
                    / greatest(sum(pairs * (1 - absorbed)) OVER whole, 1e-9) AS tau_squared
            FROM ({per_segment}) WINDOW whole AS (PARTITION BY dimension)
        ),
        overall AS (FROM pooled WHERE dimension = {literal(OVERALL.dimension)})
        SELECT dimension, label,
            1 + greatest(shared + greatest(own - shared, 0) * credibility, largest_user) / independent
        FROM (
            SELECT segment.*, segment.clicked_rows / (segment.clicked_rows + {_CREDIBLE_CLICKS}) AS credibility,
                greatest(segment.pairs, 0)
                    * greatest(segment.tau_squared, overall.tau_squared, 0) * overall.inflation AS shared
            FROM pooled AS segment, overall
        ) WHERE independent > 0"""
    ).fetchall()
    return {Segment(dimension, label): effect for dimension, label, effect in found}
