"""Each model's maps: the current one in memory, and every version in the registry."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from clickcal.calibration.maps import NO_MAP, Calibrator
from clickcal.storage.events.catalog import by_model
from clickcal.storage.registry.maps import MapChange, MapKind
from clickcal.storage.registry.registry import Registry


class MapCatalog:
    """Safe to share between threads. The current maps need no disk, so they outlast a full one."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._current = {name: self.stored(name, model.version) for name, model in registry.models().items()}

    def current(self, model: str) -> Calibrator:
        return self._current.get(model, NO_MAP)

    def stored(self, model: str, version: int) -> Calibrator:
        if version == 0:
            return NO_MAP
        return Calibrator.from_dict(self._registry.map_document(model, version)).replace(version=version)

    def publish(
        self,
        model: str,
        calibrator: Calibrator,
        reason: str,
        *,
        at: float | None,
        kind: MapKind = "refit",
        matters: bool = True,
        changes: Sequence[MapChange] = (),
    ) -> Calibrator:
        """Store a new version, which is returned. While a rollback holds, only an upload may do so.

        `at` is the model's event time. Inside a registry transaction, the map is served once that commits.
        """
        registry = self._registry
        with registry.transaction():
            registry.add_models([model])
            document = calibrator.to_dict()
            version = registry.add_map(model, document, reason, at=at, kind=kind, matters=matters, changes=changes)
            published = calibrator.replace(version=version)
            registry.after_commit(lambda: self._current.update({model: published}))
        return published

    def hold(self, model: str, version: int, *, at: float | None) -> None:
        """Serve an earlier version, and keep the jobs from replacing it until the registry releases the model."""
        with self._registry.transaction():
            calibrator = self.stored(model, version)
            self._registry.hold(model, version, at=at)
            self._registry.after_commit(lambda: self._current.update({model: calibrator}))

    def with_served(self, rows: pa.Table) -> pa.Table:
        """The impressions with `served`. Where the caller did not say what it served, assume the current map."""
        given = rows["served"].cast(pa.float64()) if "served" in rows.column_names else None
        if given is not None and not given.null_count:
            return rows
        served = rows["score"].to_numpy().astype(float)
        for model, own in by_model(rows):
            if (calibrator := self.current(model)) is not NO_MAP:
                places = slice(None) if own is rows else pc.equal(rows["model"], model).to_numpy()
                segments = {name: own[name] for name in calibrator.columns if name in own.column_names}
                served[places] = calibrator.apply_available(served[places], segments).scores
        if given is None:
            return rows.append_column("served", pa.array(served))
        return rows.drop_columns("served").append_column("served", pc.coalesce(given, served))
