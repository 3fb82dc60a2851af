"""Distributions with Bounds for parameters, each a band that holds all of their CDFs."""
