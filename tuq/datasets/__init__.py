"""Data to experiment on: embedded sets, problems with a known truth, and splits into training and test rows."""
