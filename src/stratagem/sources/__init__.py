"""Reads the rows of users' files, database tables and queries."""
