"""Reads users' Parquet and JSON Lines files without Spark, and gives the columns, types and values that Spark does."""
