"""Networks that say how unsure they are. Each is a pair of pure functions, ``fit`` and ``predict``."""
