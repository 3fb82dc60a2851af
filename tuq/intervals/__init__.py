"""Intervals, their propagation through JAX functions, and tight ranges."""
