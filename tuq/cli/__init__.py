"""The ``tuq`` command: parse, call, print."""
