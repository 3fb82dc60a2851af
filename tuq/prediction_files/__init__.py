"""Files of predictions that other frameworks saved: reading them, and their uncertainty row by row."""
