"""Benchmarks of Stratagem against comparable tools. Run all with `make bench`, or `python -m benchmarks NAME...`."""
