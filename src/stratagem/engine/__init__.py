"""Execution: the Spark session, Arrow functions over partitions, and partitioned data sets."""
