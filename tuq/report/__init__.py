"""The page, its style, the folder that an experiment publishes, and the public plots."""
