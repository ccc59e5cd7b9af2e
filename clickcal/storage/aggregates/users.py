"""A relation without its outlier users."""

import numpy as np

from clickcal.calibration.segments import Part
from clickcal.calibration.users import OUTLIER_POLICY, ExcludedUsers, UserSums, outlier_users
from clickcal.storage.aggregates.grouping import Grouper
from clickcal.storage.aggregates.terms import chance_sql, only
from clickcal.storage.sql import Connection, Relation, gather, literal


def find_outlier_users(grouper: Grouper) -> tuple[list[str], ExcludedUsers | None]:
    """The names of the users that `outlier_users` picks, and their sums. It takes one pass, grouped by user."""
    connection, relation, user = grouper.connection, grouper.relation, Part("user")
    if "user" not in grouper.types:
        return [], None
    chance, clicked = chance_sql(grouper.types), "clicked::INTEGER"
    squares = f"weight * ({clicked} - {chance}) * ({clicked} - {chance})"
    terms = dict(zip(UserSums._fields, ("1", clicked, chance, squares), strict=True))
    per_user = ", ".join(f"sum(weight * {term}) AS {name}" for name, term in terms.items())
    # Each partition gives its most extreme users, and a row of totals that has no name.
    partial = gather(
        relation,
        f"""FROM (
            WITH per_user AS MATERIALIZED (
                SELECT * REPLACE ({grouper.text(user, '"user"')} AS "user")
                FROM (SELECT {grouper.key(user)} AS "user", {per_user} FROM _log WHERE weight > 0 GROUP BY 1)
            )
            (SELECT *, 1 AS users FROM per_user WHERE "user" IS NOT NULL
             ORDER BY abs(clicks - expected) DESC, "user" LIMIT {OUTLIER_POLICY.candidates})
            UNION ALL SELECT NULL, sum(COLUMNS(* EXCLUDE "user")), count(*) FROM per_user WHERE "user" IS NOT NULL
        )""",
    )
    rows = connection.execute(
        f'SELECT "user", coalesce(sum(COLUMNS(* EXCLUDE "user")), 0)::DOUBLE FROM {partial}'
        " GROUP BY 1 ORDER BY 1 NULLS FIRST"
    ).fetchall()
    table = np.array([row[1:] for row in rows])
    (_, clicks, expected, _, users), sums = table[0], UserSums(*table[1:, :-1].T)
    picked = outlier_users(sums, users=users, clicks=clicks, expected=expected)
    if not picked.any():
        return [], None
    totals = {name: float(getattr(sums, name)[picked].sum()) for name in ("impressions", "clicks", "expected")}
    return [str(rows[row + 1][0]) for row in np.flatnonzero(picked)], ExcludedUsers(users=int(picked.sum()), **totals)


def without_outlier_users(connection: Connection, relation: Relation) -> tuple[Relation, ExcludedUsers | None]:
    """The other rows, in their order, and what was left out."""
    names, excluded = find_outlier_users(Grouper.of(connection, relation))
    return (only(relation, other_users_sql(names)) if names else relation), excluded


def other_users_sql(names: list[str]) -> str:
    """The condition for rows that are not these users'. `IN` would become a join, which loses the rows' order."""
    return f"""NOT coalesce(list_contains([{", ".join(map(literal, names))}], "user"::VARCHAR), false)"""
