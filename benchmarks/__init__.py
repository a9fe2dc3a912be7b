"""Benchmarks. Each is run by a `make bench-*` target; docs/benchmarks.md has their results."""
