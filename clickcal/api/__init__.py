"""The Python functions: read, compute, record. Commands and routes stay thin by calling these."""
