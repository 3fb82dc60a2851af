"""Data to experiment on: embedded sets, and their splits into training and test rows."""
