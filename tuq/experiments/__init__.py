"""The experiments: one module or folder each, under its command's name.

Each has a frozen ``Settings`` and a ``run(settings)`` that publishes a report and returns its findings. The first line
of its docstring is its summary in ``tuq --help``, and the rest ends its own help. ``uci`` is the one to copy.
"""
