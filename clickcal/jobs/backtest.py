"""Run the service's monitor over a past log, every five minutes, showing it only what had arrived by each moment."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from clickcal.calibration.completeness import ClickFeed, assess_completeness
from clickcal.calibration.maps import NO_MAP, expit
from clickcal.calibration.segments import Floats, parse_dimensions, with_ranges
from clickcal.live.cache import VersionedCache
from clickcal.monitor.alert_book import TrafficAlert
from clickcal.monitor.inputs import Situation
from clickcal.monitor.monitor import Monitor
from clickcal.monitor.playback import RecordedTraffic
from clickcal.monitor.publishing import Proposal
from clickcal.monitor.tracking import bin_width
from clickcal.settings import Settings
from clickcal.storage.events.playback import Recording
from clickcal.times import HOUR, SLOT

_FEW_ROWS = 150
"""A run is put off, for up to an hour, while fewer impressions than this have come."""


@dataclass
class Played:
    """What happened to one model."""

    served: Floats
    """For each of the recording's rows."""
    refits: int = 0
    versions: int = 0
    notable: list[tuple[float, Proposal]] = field(default_factory=list)
    """The versions that mattered, each with its time."""
    alerts: list[TrafficAlert] = field(default_factory=list)


def play(recording: Recording, settings: Settings, progress: Callable[[int], None]) -> Played:
    """`progress` is told how many rows have been served."""
    counted, rows = recording.counted, recording.rows
    numeric = {name: kind for name, column in rows.columns.items() if (kind := column.numeric())}
    dimensions = tuple(each.spec for each in with_ranges(parse_dimensions(settings.by), numeric))
    traffic = RecordedTraffic(
        rows.take(counted), recording.arrived[counted], recording.click_arrived[counted], dimensions
    )
    others = RecordedTraffic(rows.take(~counted), recording.arrived[~counted], recording.click_arrived[~counted], ())
    played, cache, feed, current, monitor = Played(rows.served), VersionedCache(), ClickFeed(), NO_MAP, None
    served_through, done, width = -np.inf, 0, float(SLOT)
    for clock in _moments(recording):
        for each in (traffic, others):
            if len(new := each.arriving(served_through, clock)) and not current.is_identity:
                own = each.all.take(new)
                each.all.served[new] = expit(current.logits(own.score, own.columns))
            done += len(new)
        served_through, waited = clock, clock - traffic.clock
        if waited < width or (waited < HOUR and len(traffic.arriving(traffic.clock, clock)) < _FEW_ROWS):
            continue
        progress(done)
        arrivals = traffic.advance(clock)
        if traffic.newest < traffic.first:
            continue
        now = clock if traffic.newest >= clock - SLOT else traffic.newest
        feed, window = feed.step(arrivals.clicks, now), settings.refit_window(recording.outcome)
        completeness = assess_completeness(
            traffic,
            feed,
            now,
            awaited_share=traffic.awaited_share(now - window),
            excluded=(),
            held=monitor.tracking.guard.held if monitor else (),
            dimensions=dimensions,
            attribution_window=settings.attribution_window(recording.outcome),
            cached=cache.get,
        )
        situation = Situation(traffic, completeness, settings, dimensions, window, current, None)
        monitor, width = monitor or Monitor.start(situation), bin_width(situation)
        outcome = monitor.run(situation, arrivals)
        if error := outcome.refit_error or outcome.drift_error:
            raise error
        played.refits += outcome.refit is not None
        if proposal := outcome.proposal:
            current, played.versions = proposal.calibrator, played.versions + 1
            played.notable += [(now, proposal)] * proposal.matters
    played.served[counted], played.served[~counted] = traffic.all.served, others.all.served
    played.alerts = [*monitor.alerts.ended, *monitor.alerts.firing] if monitor else []
    return played


def _moments(recording: Recording) -> Iterator[float]:
    """The end of each slot in which something arrived, up to the last impression's."""
    clicks = recording.click_arrived
    times = np.append(recording.arrived, clicks[np.isfinite(clicks) & (clicks < recording.arrived.max())])
    return iter(((np.unique(times // SLOT) + 1) * SLOT).tolist())
