"""The features that have no peer here: compile time, eager and jitted calls, and working memory, small and large."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import tuq
from benchmarks.entropy import timed
from benchmarks.harness import once, print_table

RANDOM = np.random.default_rng(0)


def members(rows: int) -> np.ndarray:
    return RANDOM.dirichlet(np.ones(10), (5, rows))


def normals(rows: int) -> np.ndarray:
    return RANDOM.normal(size=(5, rows))


def hull_entropies(members: jax.Array) -> Any:
    return tuq.decompose(tuq.CredalHull(members))


def nearest_point(members: jax.Array) -> Any:
    return tuq.projected_gradient(_squares, tuq.CredalSet.from_members(members))


def ranges(values: jax.Array) -> Any:
    return jax.vmap(lambda start: tuq.tight_range(_ripple, tuq.Interval(start, start + 3)).bounds)(values[0])


def contaminations(values: jax.Array) -> Any:
    return tuq.expectation(tuq.Contamination(dist.Normal(values[0]), tuq.Interval(-3, 3), epsilon=0.1), jnp.sin)


def conformal_intervals(values: jax.Array) -> Any:
    prediction = tuq.NormalMixture(values[1:], 1.0)
    return tuq.calibrate(prediction, values[0]).interval(prediction)


def auroc(values: jax.Array) -> Any:
    return tuq.metrics.auroc(values[0], values[1] > 0)


FEATURES: dict[str, tuple[Callable[..., Any], Callable[[int], np.ndarray], int]] = {
    "decompose, 5 members of 10 classes": (tuq.decompose, members, 1_000_000),
    "both entropies of their hull": (hull_entropies, members, 10_000),
    "projected_gradient": (nearest_point, members, 10_000),
    "tight_range": (ranges, normals, 100),
    "expectation of a contamination": (contaminations, normals, 100),
    "calibrate, then intervals": (conformal_intervals, normals, 1_000_000),
    "metrics.auroc": (auroc, normals, 1_000_000),
}


def measure(name: str, rows: int) -> dict[str, object]:
    function, draw, _ = FEATURES[name]
    values = jnp.asarray(draw(rows), float)
    compile_it = functools.cache(lambda: jax.jit(function).lower(values).compile())
    compiling, memory = once(compile_it), compile_it().memory_analysis()
    return {
        "feature": name,
        "rows": rows,
        "compile, s": compiling,
        "jitted, ms": 1e3 * timed(compile_it(), values),
        "eager, ms": 1e3 * timed(function, values),
        "working MiB": getattr(memory, "temp_size_in_bytes", np.nan) / 2**20,
    }


def main() -> None:
    print_table("Other features", [measure(name, rows) for name in FEATURES for rows in (20, FEATURES[name][2])])


def _squares(point: jax.Array) -> jax.Array:
    return ((point - 0.2) ** 2).sum()


def _ripple(x: jax.Array) -> jax.Array:
    return x * jnp.sin(3 * x)


if __name__ == "__main__":
    main()
