"""Translates Spark SQL queries. The DuckDB text is built from typed parts, so it reads only the given tables."""
