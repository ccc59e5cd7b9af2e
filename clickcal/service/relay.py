"""The relay: the serving routes of a service, answered from copies of its maps. It loads no database."""

import hashlib
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import orjson
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from clickcal.calibration.maps import NO_MAP, Calibrator
from clickcal.client.map_cache import CachedMap, MapCache
from clickcal.client.processes import repeat_in_background
from clickcal.client.transport import DeniedError, Transport
from clickcal.errors import ClickcalError, NotFoundError, UnavailableError
from clickcal.locations import write_bytes
from clickcal.service.base_app import Probe, base_app
from clickcal.service.listening import listening, served
from clickcal.service.responses import Json, download
from clickcal.service.routes.serving import ServedMap, unknown_model
from clickcal.service.routing import Router
from clickcal.settings import Settings

logger = logging.getLogger("clickcal")

_TIMEOUT = 5


class SavedMaps:
    """One service's last maps on disk, a file each. Any number of relays may share the folder."""

    def __init__(self, data: Path, url: str) -> None:
        self._folder = data / "relay" / _digest(url)
        self._saved: dict[str, CachedMap] = {}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ClickcalError(f"The relay cannot keep its maps in {data}: {error.strerror}. Set --data.") from None

    def load(self) -> dict[str, CachedMap]:
        for path in self._folder.glob("*.json"):
            try:
                saved = orjson.loads(path.read_bytes())
                calibrator, confirmed = Calibrator.from_dict(saved["map"]), path.stat().st_mtime
                self._saved[saved["name"]] = CachedMap(calibrator, saved["etag"], confirmed, saved["model"])
            except (OSError, ValueError, LookupError, TypeError) as error:
                logger.warning("The saved map %s is skipped, because it cannot be read: %s", path, error)
        return dict(self._saved)

    def save(self, name: str, cached: CachedMap) -> None:
        """A file's modification time says when the service last confirmed its map."""
        path, saved = self._folder / f"{_digest(name)}.json", self._saved.get(name)
        if cached.checked_at is None or saved == cached:
            return
        if not saved or (saved.etag, saved.model) != (cached.etag, cached.model) or not path.exists():
            document = {"name": name, "model": cached.model, "etag": cached.etag, "map": cached.calibrator.to_dict()}
            write_bytes(path, orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))
        os.utime(path, (cached.checked_at, cached.checked_at))
        self._saved[name] = cached


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class _NotifyingCache(MapCache):
    def __init__(self, transport: Transport, refresh_every: float, notify: Callable[[str, CachedMap], None]) -> None:
        super().__init__(transport, refresh_every)
        self._notify = notify

    def refresh(self, model: str) -> CachedMap:
        self._notify(model, cached := super().refresh(model))
        return cached


class RelayMaps:
    """Every map of a service, followed in the background, so that no request waits for the network."""

    def __init__(self, transport: Transport, data: Path, refresh_every: float) -> None:
        self._transport, self._files = transport, SavedMaps(data, transport.url)
        self._cache = _NotifyingCache(transport, refresh_every, self._adopt)
        self._maps, self._fetched = self._files.load(), set[str]()
        for name, cached in dict(self._maps).items():
            self._cache.restore(name, cached)
        self._not_reached = f"The relay has not reached {transport.url} yet"
        self.is_ready = bool(self._maps)
        """Whether it has had the service's maps, in this run or an earlier one."""

    def close(self) -> None:
        self._cache.close()

    def follow_new_models(self) -> None:
        state = self._transport.call("GET", "/v1/models", retry_for=0, timeout=_TIMEOUT).json()
        names = {each["model"] for each in state["models"]} | {f"live:{outcome}" for outcome in state["live_models"]}
        names |= {"live"} if names else set()
        for name in sorted(names - self._fetched):
            self._cache.refresh(name)
            self._fetched.add(name)
        self.is_ready = True

    def _adopt(self, name: str, cached: CachedMap) -> None:
        """A map is saved before it is served, so that a restart never goes back to an older one."""
        try:
            self._files.save(name, cached)
        except (ClickcalError, OSError) as error:
            logger.warning("The map of %s is served, but not saved for a restart: %s", name, error)
        self._maps[name] = cached

    def current(self, name: str) -> ServedMap:
        cached = self._maps.get(name)
        if cached is None or cached.model is None:
            return ServedMap(name, NO_MAP, unknown_model(name) if self.is_ready else self._not_reached)
        return ServedMap(cached.model, cached.calibrator)

    def find(self, name: str, version: int | None) -> ServedMap:
        self.require_ready()
        found = self.current(name)
        if found.unknown:
            raise NotFoundError(f"{found.unknown}.")
        if version not in (None, found.calibrator.version):
            raise NotFoundError(f"A relay has only the current map; ask {self._transport.url} for version {version}.")
        return found

    def count_missing(self, model: str, calls: Mapping[str, int]) -> None:
        self._cache.count_missing(model, calls)

    def require_ready(self) -> None:
        if not self.is_ready:
            raise UnavailableError(f"{self._not_reached}, so it has no maps.")

    def collect(self) -> Iterator[Metric]:
        age = GaugeMetricFamily(
            "clickcal_relay_map_age_seconds", "Time since the service last confirmed the map.", labels=["model"]
        )
        version = GaugeMetricFamily("clickcal_relay_map_version", "The version that is served.", labels=["model"])
        missing = CounterMetricFamily(
            "clickcal_relay_missing_column_calls", "Calls that lacked a column of the map.", labels=["model", "column"]
        )
        for name, cached in dict(self._maps).items():
            if cached.checked_at is not None:
                age.add_metric([name], time.time() - cached.checked_at)
                version.add_metric([name], cached.calibrator.version or 0)
        for labels, calls in self._cache.missing().items():
            missing.add_metric(labels, calls)
        ready = GaugeMetricFamily("clickcal_relay_ready", "1 once it has had the service's maps.", self.is_ready)
        yield from (ready, age, version, missing)


_router = Router()


@_router.get("/readyz", response_model=Probe)
async def ready(request: Request) -> Json:
    """The relay has the service's maps, however old they are."""
    request.app.state.maps.require_ready()
    return Json(Probe(status="ready"))


@_router.get("/metrics", response_class=Response, responses=download("text/plain"))
async def metrics(request: Request) -> Response:
    """Prometheus's text format."""
    return Response(generate_latest(request.app.state.maps), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def create_relay(settings: Settings, maps: RelayMaps) -> FastAPI:
    # In a relay, `url` is the service that it follows, and not the address of the relay itself.
    own = Settings(token=settings.token, ingest_token=settings.ingest_token, read_token=settings.read_token)
    app = base_app(own, maps, Counter(), title="clickcal relay")
    app.include_router(_router)
    return app


@contextmanager
def relaying(settings: Settings, refresh_every: float) -> Iterator[str]:
    """A relay in a background thread; yields its address. It starts whether or not the service is up."""
    consequence = "The relay answers from the maps that it has."
    with ExitStack() as stack:
        listener = stack.enter_context(listening(settings))
        transport = stack.enter_context(closing(Transport(settings.url, None, retry_for=0)))
        maps = stack.enter_context(closing(RelayMaps(transport, settings.data, refresh_every)))
        try:
            maps.follow_new_models()
        except (UnavailableError, DeniedError) as error:
            if isinstance(error, DeniedError) and not maps.is_ready:
                raise
            logger.warning("%s %s", error, consequence)
        stack.callback((stop := threading.Event()).set)
        repeat_in_background(maps.follow_new_models, refresh_every, stop, consequence)
        yield stack.enter_context(served(create_relay(settings, maps), listener))
