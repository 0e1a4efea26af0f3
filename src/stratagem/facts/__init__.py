"""Captures sources as immutable facts, and reads the facts as they were known at any instant."""
