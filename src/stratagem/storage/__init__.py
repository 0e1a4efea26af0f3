"""The store of immutable Parquet files: locations, reads, writes and staging."""
