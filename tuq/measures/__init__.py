"""Aleatoric, epistemic and total uncertainty, and the scores that judge them."""
