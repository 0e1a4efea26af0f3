"""The Spark engine, and the adapters for features that only Spark has."""
