"""An enclosure for each JAX primitive. Importing a module registers its rules."""

from tuq.intervals.rules import arithmetic, elementary, incomplete, indexing, integers, logic, sums  # noqa: F401
