"""ORC and Arrow files, and Delta and Iceberg tables at their current snapshot. Each is read by its own library."""

import re
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa

from clickcal.errors import ClickcalError
from clickcal.locations import accessing, missing_extra, parse_url, read_bytes, s3_options
from clickcal.storage.logs.arrow_tables import decoding, gathered, load_parts
from clickcal.storage.logs.listing import LogFile, names_in
from clickcal.storage.logs.local_files import LocalFile
from clickcal.storage.logs.parts import Headings, SourcePart
from clickcal.storage.sql import Connection

ARROW_FILE = b"ARROW1\0\0"
"""An Arrow file is a stream with this before it and an index after it."""

_S3_NAMES = {
    "Delta": ("aws_endpoint_url", "aws_region", "aws_access_key_id", "aws_secret_access_key"),
    "Iceberg": ("s3.endpoint", "s3.region", "s3.access-key-id", "s3.secret-access-key"),
}


def _used(names: list[str], headings: Headings) -> list[str]:
    """At least one column, so that the rows are counted."""
    return [name for name in names if headings.uses(name)] or names[:1]


def orc_parts(connection: Connection, file: LocalFile, headings: Headings) -> list[SourcePart]:
    from pyarrow import orc

    with decoding(file.name, "ORC"):
        content = orc.ORCFile(str(file.path))
        names = content.schema.names
        stripes = (content.read_stripe(stripe, _used(names, headings)) for stripe in range(content.nstripes))
        return load_parts(connection, file.name, gathered(stripes, content.schema), headings, "orc", names)


def arrow_parts(connection: Connection, file: LocalFile, headings: Headings) -> list[SourcePart]:
    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = batch.select([place for place, name in enumerate(names) if name in used])
        batch.validate(full=True)
        return batch

    with decoding(file.name, "Arrow"), pa.memory_map(str(file.path)) as content:
        if content.read(len(ARROW_FILE)) == ARROW_FILE:
            reader = pa.ipc.open_file(content)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            content.seek(0)
            batches = reader = pa.ipc.open_stream(content)
        names = reader.schema.names
        used = _used(names, headings)
        return load_parts(
            connection, file.name, gathered(map(checked, batches), reader.schema), headings, "arrow", names
        )


def table_parts(connection: Connection, table: LogFile, headings: Headings) -> tuple[list[SourcePart], int]:
    """A table's rows, and the number of its live data files."""
    if table.table not in _S3_NAMES:
        raise ClickcalError(f"{table.name} is a {table.table} table, which is not read; export it as Parquet.")
    if find_spec({"Delta": "deltalake", "Iceberg": "pyiceberg"}[table.table]) is None:
        raise missing_extra(f"The {table.table} table {table.name}", table.table.lower())
    with accessing(table.location, f"read as a{'n' * (table.table == 'Iceberg')} {table.table} table"):
        names, files, batches = (_delta if table.table == "Delta" else _iceberg)(table, headings)
        return load_parts(connection, table.name, gathered(batches, batches.schema), headings, "table", names), files


def _address(location: str) -> str:
    return repr(url) if (url := parse_url(location)) else str(Path(location).absolute())


def _store_options(table: LogFile) -> dict[str, str]:
    url = parse_url(table.location)
    if url is None or not url.scheme.startswith("s3"):
        return {}
    given = map(s3_options(url).get, ("endpoint_override", "region", "access_key", "secret_key"))
    return {name: value for name, value in zip(_S3_NAMES[str(table.table)], given, strict=True) if value}


def _delta(table: LogFile, headings: Headings) -> tuple[list[str], int, pa.RecordBatchReader]:
    from deltalake import DeltaTable

    options = _store_options(table)
    if options.get("aws_endpoint_url", "").startswith("http://"):
        options["allow_http"] = "true"
    delta = DeltaTable(_address(table.location), storage_options=options)
    names = [field.name for field in delta.schema().fields]
    # One partition, so that two reads give the rows in one order.
    rows = delta.scan(_used(names, headings), session_config={"datafusion.execution.target_partitions": "1"})
    return names, len(delta.file_uris()), pa.RecordBatchReader.from_stream(rows)


def _iceberg(table: LogFile, headings: Headings) -> tuple[list[str], int, pa.RecordBatchReader]:
    from pyiceberg.table import StaticTable

    iceberg = StaticTable.from_metadata(_address(_current_metadata(table)), _store_options(table))
    names = [field.name for field in iceberg.schema().fields]
    scan = iceberg.scan(selected_fields=tuple(_used(names, headings)))
    return names, len(list(scan.plan_files())), scan.to_arrow_batch_reader()


def _current_metadata(table: LogFile) -> str:
    """The file that was named, or else the one that `version-hint.text` names, or else the highest version."""
    if ".metadata.json" in Path(table.name).name:
        return table.location
    url = parse_url(table.location)
    folder = f"{(url.path if url else table.location).rstrip('/')}/metadata"
    at = url.at if url else str
    files = {name: at(f"{folder}/{name}") for name in names_in(at(folder))}
    numbered = (re.fullmatch(r"v?(\d+)\b.*\.metadata\.json(\.gz)?", name) for name in files)
    versions = [(int(found[1]), found[0]) for found in numbered if found]
    current = max(versions, default=(0, ""))[0]
    if "version-hint.text" in files and (hint := read_bytes(files["version-hint.text"]).strip()).isdigit():
        current = int(hint)
    names = [name for version, name in versions if version == current]
    if len(names) != 1:  # A commit that lost a race leaves a second file of its version.
        raise ClickcalError(
            f"{table.name} is an Iceberg table whose current version is unclear; name its metadata file."
        )
    return files[names[0]]
