"""What the service has done since it was last asked, in lines for the demo to print."""

from collections.abc import Container, Hashable, Iterator

from clickcal.calibration.segments import Segment
from clickcal.client import Client
from clickcal.times import parse_time


class EventLog:
    """Every alert on the traffic, and the map versions that mattered in one of the `dimensions`."""

    def __init__(self, client: Client, model: str, dimensions: Container[str]) -> None:
        self._client, self._model, self._dimensions = client, model, dimensions
        self._seen: set[Hashable] = set()

    def new_events(self) -> list[tuple[float, str]]:
        """Each event once, with its event time, oldest first."""
        events = {key: (parse_time(at), text) for key, at, text in self._events() if at and key not in self._seen}
        self._seen.update(events)
        return sorted(events.values(), key=lambda event: event[0])

    def _events(self) -> Iterator[tuple[Hashable, str | None, str]]:
        for alert in reversed(self._client.alerts(self._model)):
            if alert["dimension"]:
                scores = f", {alert['scores']} scores" * (alert["name"] == "CalibrationDrift")
                subject = f"{alert['name']} on {Segment(alert['dimension'], alert['value'])}{scores}"
                ratio = f": ratio {alert['ratio']:.2f}" if alert["ratio"] else ""
                yield ("raised", alert["id"]), alert["started"], f"ALERT     {subject}{ratio}"
                yield ("ended", alert["id"]), alert["ended"], f"resolved  {subject}"
        for version in reversed(self._client.map_history(self._model)):
            if version["matters"] and any(each["dimension"] in self._dimensions for each in version["changes"][:1]):
                changes = (
                    f"×{each['factor']:.2f} on {Segment(each['dimension'], each['value'])}"
                    for each in version["changes"][:2]
                )
                yield version["version"], version["at"], f"map v{version['version']:<4} {', '.join(changes)}"
