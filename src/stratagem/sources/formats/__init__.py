"""The readers of CSV, Excel, Parquet and JSON Lines files.

To add a format:

1. Add its name and extensions to `sources.listing`.
2. Write a `FileReader` in a new module here. If its cells are untyped text, write only a function that yields its
   rows, as `excel` does, and call that from `text_table`.
3. Add the reader to `registry.READERS`.
4. If the engines read the files themselves, add a method to `Engine`, and cases to `test_engine_parity.py`.
"""
