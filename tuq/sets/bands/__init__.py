"""The bands between two CDFs that p-boxes are made of, and the numerical work on them."""
