"""The embedded engine: DuckDB and Arrow in the calling process."""
