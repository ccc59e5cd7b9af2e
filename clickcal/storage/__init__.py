"""Log readers, events and rollups in DuckDB, and the SQLAlchemy registry."""
