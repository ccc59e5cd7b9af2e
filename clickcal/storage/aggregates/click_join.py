"""Which impression a click belongs to, for files and for the event store alike.

Each function takes relations and returns one, as SQL to put after FROM. Rows that share an id are sorted and never
paired with each other, so a placeholder id on many rows costs no more than distinct ids do.
"""

from collections.abc import Sequence

from clickcal.times import CLOCK_SKEW, HOUR

RETRY_WINDOW = HOUR
"""Seconds within which a sender retries an impression."""
MAX_ATTEMPTS = 10
"""An id on more rows than this is a placeholder, such as `0`, and says nothing about which rows are the same."""
_UUID = "[[:xdigit:]]{32}|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"


def join_key_sql(text: str = "id") -> str:
    """An id as two logs are joined on it: a UUID in lower case with dashes, which is how a binary one is read."""
    return f"if({_is_uuid(text)}, {text}::UUID::VARCHAR, {text})"


def spellings_sql(text: str = "id") -> str:
    """A list of an id and its other spellings: a UUID in either case, with and without dashes.

    Looking for these among many stored ids is far quicker than computing the `join_key_sql` of each.
    """
    forms = f"{text}::UUID::VARCHAR", f"replace({text}, '-', '')"
    others = ", ".join(f"{case}({form})" for form in forms for case in ("lower", "upper"))
    return f"if({_is_uuid(text)}, [{text}, {others}], [{text}])"


def _is_uuid(text: str) -> str:
    return f"strlen({text}) IN (32, 36) AND regexp_full_match({text}, '{_UUID}')"


def nearest_impressions(impressions: str, clicks: str, window: float) -> str:
    """Each click once for every model that has an impression with its id.

    `impressions` has `model`, `id` and `ts`, and `clicks` has `id` and `ts`. The result has `model`, `id`, the click's
    time as `_click`, the clicks' other columns, and:

    - `ts`: that of the nearest impression from `window` seconds before the click to `CLOCK_SKEW` after it, the earlier
      of two that are equally near, or NULL where there is none;
    - `_follows`: whether any impression with the id came before the click, which tells too late from too early.
    """
    since, until = "epoch_us(_click) - epoch_us(_before)", "epoch_us(_after) - epoch_us(_click)"
    in_window, in_skew = f"{since} <= {round(window * 1e6)}", f"{until} <= {CLOCK_SKEW * 10**6}"
    return f"""(
        WITH _clicks AS (SELECT * RENAME (ts AS _click) FROM {clicks}),
        _shown AS (SELECT model, id, ts AS _shown FROM {impressions} SEMI JOIN _clicks USING (id)),
        _events AS (
            FROM _shown UNION ALL BY NAME FROM _clicks JOIN (SELECT DISTINCT model, id FROM _shown) USING (id)
        )
        SELECT * EXCLUDE (_shown, _before, _after), _before IS NOT NULL AS _follows, CASE
            WHEN {in_window} AND NOT coalesce({in_skew} AND {until} < {since}, false) THEN _before
            WHEN {in_skew} THEN _after END AS ts
        FROM (
            SELECT *,
                last_value(_shown IGNORE NULLS) OVER (_id ROWS UNBOUNDED PRECEDING) AS _before,
                first_value(_shown IGNORE NULLS) OVER (_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _after
            FROM _events WINDOW _id AS (PARTITION BY model, id ORDER BY coalesce(_shown, _click), _shown IS NULL)
        ) WHERE _shown IS NULL
    )"""


def first_clicks(nearest: str, order: str = "_click") -> str:
    """Of `nearest_impressions`, one row for each clicked impression: that of its first click by `order`."""
    return (
        f"(SELECT * EXCLUDE (_follows) FROM {nearest} WHERE ts IS NOT NULL"
        f" QUALIFY row_number() OVER (PARTITION BY model, id, ts ORDER BY {order}) = 1)"
    )


def match_clicks(impressions: str, clicks: str, window: float, order: str = "_click") -> str:
    """The clicked impressions: a click counts for one impression of each model, and an impression is clicked once.

    Give it the impressions of one outcome whatever their own `clicked`, and only the events of that outcome.
    """
    return first_clicks(nearest_impressions(impressions, clicks, window), order)


def retries(impressions: str, order: str = "ts", same: Sequence[str] = ()) -> str:
    """The rows that repeat an impression, with all their columns.

    A sender that stamps `ts` when it sends gives a retry a new one. So a row is a retry if the one before it by
    `order` with its `model`, `id` and values of `same` has the same `score`, and a `ts` less than `RETRY_WINDOW` from
    its own. Name the segment columns in `same`, as SQL: they tell apart the ads of a request that share its id.
    """
    shared = f"SELECT hash(model, id) FROM {impressions} GROUP BY ALL HAVING count(*) BETWEEN 2 AND {MAX_ATTEMPTS}"
    return (
        f"(FROM {impressions} WHERE hash(model, id) IN ({shared})"
        f" WINDOW _id AS (PARTITION BY {', '.join(['model', 'id', *same])} ORDER BY {order})"
        " QUALIFY score = lag(score) OVER _id"
        f" AND abs(epoch_us(ts) - epoch_us(lag(ts) OVER _id)) < {RETRY_WINDOW * 10**6})"
    )
