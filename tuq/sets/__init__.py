"""Sets of distributions: credal sets, random sets, p-boxes and contaminations."""
