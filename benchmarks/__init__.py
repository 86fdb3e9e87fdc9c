"""Benchmarks of whole processes against other libraries: `make bench`, or `make bench ONLY=NAME`."""
