"""Translates an allowlist of Spark SQL to DuckDB SQL that gives the same values, nulls, types and errors.

Whatever is not on the allowlist raises `UnsupportedSqlError`, and so runs on Spark.
"""
