"""Metadata in SQLite or PostgreSQL: which files of the store exist, and what they hold."""
