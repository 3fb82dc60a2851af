"""One module or folder for each experiment, under the name of its command: its settings, run and report."""
