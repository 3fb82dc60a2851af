"""Cells on devices, the sweep over noise and removal, and the one store that resumes every experiment."""
