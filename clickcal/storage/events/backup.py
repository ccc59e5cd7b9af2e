"""Backups, which do not stop the service, and restoring them."""

import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

from clickcal.errors import ClickcalError, ConflictError
from clickcal.settings import Settings
from clickcal.storage.events.database import EVENTS_FILE
from clickcal.storage.events.staging import staged_files
from clickcal.storage.events.store import EventStore
from clickcal.storage.registry.registry import Registry
from clickcal.storage.registry.schema import REGISTRY_FILE
from clickcal.storage.sql import literal, quote

_FILES = (REGISTRY_FILE, EVENTS_FILE)


def write_archive(events: EventStore, registry: Registry, folder: Path) -> Path:
    """A zip file in `folder` that holds both databases as they were at one moment."""
    alias = f"backup_{uuid4().hex}"
    with events.read() as cursor, ExitStack() as attached:
        [(source,)] = cursor.execute("SELECT current_database()").fetchall()
        cursor.execute(f"ATTACH {literal(str(folder / EVENTS_FILE))} AS {alias}")
        attached.callback(cursor.execute, f"DETACH {alias}")
        with events.read() as snapshot:
            with events.paused(), registry.transaction():
                snapshot.begin()
                snapshot.execute("FROM meta").fetchall()  # the first read fixes what the transaction sees
                registry.copy_to(folder / REGISTRY_FILE)
            snapshot.execute(f"COPY FROM DATABASE {quote(source)} TO {alias}")
            snapshot.commit()
        cursor.execute(f"CHECKPOINT {alias}")
    with zipfile.ZipFile(folder / "backup.zip", "w") as archive:
        for name in _FILES:
            archive.write(folder / name, name)
            (folder / name).unlink()
    return folder / "backup.zip"


def restore(backup: Path, settings: Settings) -> int:
    """Unpack a backup into a data folder that holds no data, and return its number of impressions."""
    folder = settings.data
    if any((folder / name).exists() for name in _FILES) or staged_files(folder):
        raise ConflictError(f"{folder} already holds data; restore into another folder with --data.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        try:
            with zipfile.ZipFile(backup) as archive:
                archive.extractall(staging, _FILES)
        except (zipfile.BadZipFile, KeyError, EOFError) as error:
            raise ClickcalError(f"{backup} is not a whole clickcal backup: {error.args[0]}.") from None
        with Registry(Path(staging)), EventStore(Path(staging)) as events:
            impressions = sum(map(events.rows, events.spans()))
        for name in _FILES:
            Path(staging, name).rename(folder / name)
    return impressions
