"""An enclosure for each JAX primitive. Importing a module registers its rules."""

from tuq.intervals.rules import arithmetic, elementary, indexing, logic, sums  # noqa: F401
