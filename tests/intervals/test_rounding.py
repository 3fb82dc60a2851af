"""The enclosures hold in real arithmetic, whatever the compiler and its routines do."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

from tuq import Interval, propagate
from tuq.intervals.rules.elementary import MONOTONE

matmul = propagate(jnp.matmul)
TRUTH = {
    name: getattr(np, name, None) or getattr(special, name, None) for name in [*MONOTONE, "sin", "cos", "tan", "cosh"]
}
TRUTH |= {"rsqrt": lambda x: 1 / np.sqrt(x), "logistic": special.expit, "erf_inv": special.erfinv}
TRUTH |= {"lgamma": special.gammaln, "digamma": special.digamma}


@pytest.mark.parametrize(("dtype", "wider"), [(np.float32, np.float64), (np.float64, np.longdouble)])
def test_padding_covers_the_error_of_every_routine(dtype, wider):
    rng, count = np.random.default_rng(0), 4000
    sizes = [10 ** rng.uniform(-37, 38, count), rng.uniform(0, 100, count), rng.uniform(0, 3, count)]
    x = np.concatenate([*sizes, 1 - 10 ** rng.uniform(-7, 0, count)])
    x = (x * rng.choice([-1, 1], x.shape)).astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        bounds = propagate(lambda x: {name: getattr(lax, name)(x) for name in TRUTH})(x)
    for name, truth in TRUTH.items():
        with np.errstate(all="ignore"):
            value = truth(
                x.astype(np.float64 if getattr(special, getattr(truth, "__name__", ""), 0) is truth else wider)
            )
        inside = (np.asarray(bounds[name].lower) <= value) & (value <= np.asarray(bounds[name].upper))
        assert np.all(inside | np.isnan(value)), (name, x[~inside & ~np.isnan(value)][:3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_cube_root_taken_as_a_power_is_within_its_padding(dtype):
    limits = np.finfo(dtype)
    x = np.geomspace(limits.tiny, limits.max / 2, 1000, dtype=dtype)
    with jax.enable_x64(dtype == np.float64):
        allowed = np.asarray(MONOTONE["cbrt"].error(x)) * limits.eps
    assert np.all(abs(x ** dtype(1 / 3) / np.cbrt(x.astype(np.longdouble)) - 1) < allowed)


@pytest.mark.parametrize(
    ("f", "x", "truth"),
    [
        (lambda x: (x + 1e8) - 1e8, Interval(1, 2), [1, 2]),
        (lambda x: (x + 1e8) - 1e8, np.float32(1.5), 1.5),
        (lambda x: x + ((jnp.ones(()) + 1e8) - 1e8), Interval(0, 0), 1),
        (lambda x: x - 0.1, np.float32(0.1), float(np.float32(0.1)) - 0.1),
        (lambda x: x - 0.125, 0.125 + 1e-12, 1e-12),
        (lambda x: x * x * 1e30, np.float32(1e-25), 1e-20),
        (lambda x: x * x / 1e30, np.float32(1e25), 1e20),
        (lambda x: x.sum(), np.full(100_000, 0.1, np.float32), 1e5 * float(np.float32(0.1))),
    ],
)
def test_the_real_result_survives_cancellation_underflow_and_overflow(f, x, truth):
    assert jax.jit(lambda: propagate(f)(x))().contains(truth).all()
    assert propagate(f)(x).contains(truth).all()


@pytest.mark.parametrize("boxed", [(False, False), (True, False), (False, True), (True, True)])
def test_long_products_contain_the_float64_result(boxed):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float32) for shape in [(64, 784), (784, 8)])
    box = matmul(*(Interval(x, x) if wrap else x for x, wrap in zip((a, b), boxed, strict=True)))
    assert box.contains(a.astype(float) @ b.astype(float)).all() and box.width.max() < 0.1


def test_products_of_unbounded_intervals_are_not_nan():
    box = matmul(
        Interval([[0, -np.inf], [3e38, 3e38]], [[0, np.inf], [3e38, 3e38]]),
        Interval([[2, 0], [-2, 0]], [[2, 0], [-2, 0]]),
    )
    assert box.contains(0).all()


def test_half_precision_layers_are_enclosed():
    layer, x = nn.Dense(3, dtype=jnp.bfloat16), np.linspace(-1, 1, 8, dtype=np.float32)
    kernel = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    box = propagate(layer.apply)({"params": {"kernel": kernel, "bias": np.zeros(3, np.float32)}}, Interval(x, x))
    assert box.contains(x.astype(float) @ kernel).all() and box.width.max() < 0.2


@pytest.mark.parametrize(("varied", "products"), [(False, 2), (True, 3)])
def test_a_layer_costs_few_products_and_little_memory(varied, products):
    x, weights = jnp.ones((128, 128)), jnp.ones((128, 128))
    lowered = jax.jit(propagate(jnp.matmul)).lower(Interval(x, x), Interval(weights, weights) if varied else weights)
    assert lowered.as_text().count("precision = [HIGHEST, HIGHEST]") == products
    assert lowered.compile().memory_analysis().temp_size_in_bytes <= 10 * x.nbytes
