"""Synthetic problems and users' files."""
