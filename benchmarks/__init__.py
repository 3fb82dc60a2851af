"""Benchmarks: tuq beside its peers, timed in the same run."""
