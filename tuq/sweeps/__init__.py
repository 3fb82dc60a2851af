"""Sweeps over noise and removal, and the dependence that they reveal."""
