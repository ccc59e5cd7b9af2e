"""Saved runs of the auction simulator, the reference models and A/B decisions."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clickcal.settings import load_settings


def checksum_of(arrays: Iterable[ArrayLike]) -> str:
    """SHA-256 of the numbers that a run worked on, so that it does not depend on the file's format."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<f8"))
    return digest.hexdigest()


def save_run(
    kind: str,
    *,
    settings: dict[str, Any],
    seed: int,
    checksum: str,
    result: dict[str, Any],
    data: str | Path | None = None,
) -> int:
    """Add a record to the registry in the data folder, and return its id. No earlier record is touched."""
    from clickcal.storage.registry import Registry

    with Registry(load_settings(data=data).data) as registry:
        return registry.save_record(kind, settings=settings, seed=seed, checksum=checksum, result=result)


def save_report(kind: str, record: int, html: str, data: str | Path | None = None) -> Path:
    """Write a run's report beside the registry, under its record's id."""
    path = load_settings(data=data).data / "reports" / f"{kind}-{record}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(html, encoding="utf-8")
    return path
