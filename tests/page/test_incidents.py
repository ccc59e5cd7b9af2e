"""How alerts become incidents, and what is said of the map."""

from itertools import count

import numpy as np
import pytest

from clickcal.calibration.segments import Segment
from clickcal.live.incidents import Drift, Size, group_alerts
from clickcal.storage.registry.alerts import Alert
from clickcal.storage.registry.maps import MapChange, MapVersion
from clickcal.times import HOUR, iso

VIDEO = Segment("format", "video")
_ids = count(1)


def alert(value, began, ended=None, *, name="CalibrationDrift", scores="raw", dimension="format", **facts):
    """Times are in hours."""
    known = {"id": next(_ids), "model": "m", "name": name, "scores": scores, "dimension": dimension, "value": value}
    known |= {"started": (began + 0.25) * HOUR, "ended": ended and ended * HOUR, "onset": began * HOUR}
    return Alert(**dict.fromkeys(Alert._names) | known | {"summary": "", "ratio": 1.24} | facts)


def version(number, hour, **factors):
    changes = [MapChange(dimension="format", value=value, factor=factor) for value, factor in factors.items()]
    about = {"created": "", "uploaded": False, "reason": "", "kind": "level", "matters": True, "previous": None}
    return MapVersion(version=number, at=iso(hour * HOUR), changes=changes, **about)


def test_one_release_is_one_incident_and_other_events_are_others():
    release = [
        alert("video", 8, 9, name="ScoreShift"),
        alert("video", 8),
        alert("image", 8.1),
        alert("video", 8, 9, scores="calibrated"),
        alert("video", 20, 21, scores="calibrated"),
    ]
    earlier, elsewhere = [alert("video", 1, 2)], [alert("native", 14)]
    bot = [alert("video", 8.2, 9, name="SuspectClicks", scores=None)]

    groups = group_alerts([*release, *earlier, *elsewhere, *bot])

    found = [{each.id for each in group.alerts} for group in groups]
    assert found == [{each.id for each in alerts} for alerts in (elsewhere, bot, release, earlier)]
    assert [(group.kind, group.ongoing) for group in groups[1:]] == [("hold", False), ("drift", True), ("drift", False)]


@pytest.mark.parametrize("seed", range(5))
def test_every_alert_is_in_one_incident_whatever_their_order(seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 200, 60)
    alerts = [alert(rng.choice(["a", "b", "c"]), start, start + rng.uniform(0.3, 5)) for start in starts]

    groups, reversed_groups = group_alerts(alerts), group_alerts(alerts[::-1])

    assert sorted(each.id for group in groups for each in group.alerts) == [each.id for each in alerts]
    assert groups == reversed_groups


def test_the_repair_is_the_version_that_completes_most_of_the_correction():
    [group] = group_alerts([alert("video", 8)])
    before, unrelated = version(1, 7, video=0.5), version(2, 8.1, image=1.2)

    repair = group.repair(
        [before, unrelated, version(3, 8.2, video=0.93), version(4, 8.5, video=0.88), version(5, 12, video=0.99)]
    )

    assert (repair.version, repair.at, repair.factors[VIDEO]) == (4, 8.5 * HOUR, pytest.approx(0.93 * 0.88))
    assert group.repair([before, unrelated]) is None


def test_overlapping_dimensions_are_not_counted_twice_in_the_cost():
    costs = (("format", "video", 300), ("format", "image", -200), ("device", "tv", 350))
    [group] = group_alerts(alert(value, 8, dimension=name, misplaced_clicks=cost) for name, value, cost in costs)

    assert group.misplaced("raw") == (500, 0)
    assert group.misplaced("calibrated") == (None, None)


@pytest.mark.parametrize(
    ("size", "correction", "corrected"),
    [
        ((1.24, 1.2, 1.28), 0.8, True),
        ((1.24, 1.2, 1.28), 1, False),
        ((1.24, 0.9, 1.7), 1, False),
        ((1.35, 1.2, 1.5), 0.8, True),
        ((3, 2.9, 3.1), 0.45, False),
        ((1, 0.97, 1.03), 0.8, False),
        ((None, 2, None), 0.5, False),
    ],
)
def test_an_error_counts_as_corrected_only_by_what_the_map_does_now(size, correction, corrected):
    ratio, low, high = size

    assert Drift(VIDEO, Size(ratio, 0, 1, low, high), correction, 0.05).corrected is corrected
