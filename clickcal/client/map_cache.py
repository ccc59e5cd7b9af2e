"""Local copies of the service's maps, kept fresh by ETag."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from clickcal.calibration.maps import NO_MAP, Calibrator
from clickcal.client.processes import ProcessLocal, exit_hooks, logger, repeat_in_background
from clickcal.client.transport import Transport, model_route
from clickcal.errors import ClickcalError, NotFoundError, UnavailableError

_TIMEOUT = 5


class CachedMap(NamedTuple):
    calibrator: Calibrator
    etag: str = ""
    checked_at: float | None = None
    """When the service last confirmed it, on the wall clock."""
    model: str | None = None
    """The model whose map it is, also behind the name `live`. `None` if the service has never known the name."""


_NOT_FETCHED = CachedMap(NO_MAP)


class MapCache(ProcessLocal):
    """One thread in each process refreshes the maps that it uses, and reports the columns that its callers left out."""

    def __init__(self, transport: Transport, refresh_every: float) -> None:
        self._transport, self._refresh_every = transport, refresh_every
        self._maps: dict[str, CachedMap] = {}
        self._closed = False
        super().__init__()

    def _reset(self) -> None:
        """A child keeps its parent's maps, but checks each at its first use: that may be hours after the fork."""
        self._followed: set[str] = set()
        self._fetching: dict[str, threading.RLock] = {}
        self._missing: Counter[tuple[str, str]] = Counter()
        self._reported: Counter[tuple[str, str]] = Counter()
        self._lock, self._reporting, self._stop = threading.Lock(), threading.Lock(), threading.Event()

    def close(self) -> None:
        self._closed = True
        self._stop.set()
        exit_hooks.discard(self._report_missing)
        self._report_missing()

    def current(self, model: str) -> CachedMap:
        """Only the first call for a model waits for the network."""
        if model not in self._followed:
            with self._fetching.setdefault(model, threading.RLock()):
                if model not in self._followed:
                    self._start(model)
        return self._maps[model]

    def entries(self) -> dict[str, CachedMap]:
        return dict(self._maps)

    def restore(self, model: str, cached: CachedMap) -> None:
        """Follow a model from a saved copy of its map, without waiting for the network."""
        self._follow(model, cached)

    def refresh(self, model: str) -> CachedMap:
        with self._fetching.setdefault(model, threading.RLock()):
            known = self._maps.get(model, _NOT_FETCHED)
            headers = {"If-None-Match": known.etag} if known.etag else {}
            try:
                route = model_route(model, "map")
                answer = self._transport.call("GET", route, headers=headers, retry_for=0, timeout=_TIMEOUT)
            except NotFoundError as error:  # a new model is served before it has logged anything
                if model not in self._maps:
                    logger.info("%s Until it has a map, its scores are not calibrated.", error)
                return self._follow(model, known)
            if answer.status_code != 304:
                known = CachedMap(Calibrator.from_dict(answer.json()), answer.headers.get("etag", ""))
            real_name = unquote(answer.headers.get("clickcal-model", "")) or model
            return self._follow(model, known._replace(checked_at=time.time(), model=real_name))

    def count_missing(self, model: str, columns: Iterable[str] | Mapping[str, int]) -> None:
        """Note that one call lacked these columns of the model's map, or how many calls lacked each."""
        for column, calls in Counter(columns).items():
            with self._lock:
                is_first = (model, column) not in self._missing
                self._missing[model, column] += calls
            if is_first:
                exit_hooks.add(self._report_missing)
                logger.warning(
                    "The map of %s uses the column %r, which was not given, so its corrections are left out."
                    " Check the key's spelling, or pass None where the value is unknown.",
                    model,
                    column,
                )

    def missing(self) -> dict[tuple[str, str], int]:
        """By model and column, how many calls in this process lacked the column."""
        with self._lock:
            return dict(self._missing)

    def _start(self, model: str) -> None:
        try:
            self.refresh(model)
        except ClickcalError as error:
            if model in self._maps:
                logger.warning("%s The last map of %s stays in use.", error, model)
            elif isinstance(error, UnavailableError):
                logger.warning("%s Until a map of %s is fetched, its scores are not calibrated.", error, model)
            else:
                raise
            self._follow(model, self._maps.get(model, _NOT_FETCHED))

    def _follow(self, model: str, cached: CachedMap) -> CachedMap:
        with self._lock:
            self._maps[model] = cached
            if not self._followed and not self._closed:
                repeat_in_background(self._refresh_all, self._refresh_every, self._stop, "The last map stays in use.")
            self._followed.add(model)
        return cached

    def _refresh_all(self) -> None:
        failures = []
        for model in sorted(self._followed):
            try:
                self.refresh(model)
            except ClickcalError as error:  # one model's fault must not keep the others stale
                failures.append(error)
        self._report_missing()
        if failures:
            raise failures[0]

    def _report_missing(self) -> None:
        """What cannot be reported now is reported next time."""
        with self._reporting:
            due = Counter(self.missing()) - self._reported
            for model in {model for model, _ in due}:
                columns = {column: calls for (each, column), calls in due.items() if each == model}
                route = model_route(model, "missing-columns")
                try:
                    self._transport.call("POST", route, json={"columns": columns}, retry_for=0, timeout=_TIMEOUT)
                except ClickcalError as error:
                    logger.debug("The missing columns of %s were not reported: %s", model, error)
                else:
                    self._reported.update({(model, column): calls for column, calls in columns.items()})
