"""Each operation's float32 enclosure against its float64 values at points of the box."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import tuq

SHAPE, BOXES, POINTS = (3, 4), 24, 40
WEIGHTS = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)
MASK = np.array([True, False, True, True])


def boxes(seed, shape=SHAPE):
    """Boxes from single points to very wide ones, some with ends at whole numbers."""
    rng = np.random.default_rng(seed)
    centre = rng.normal(size=(BOXES, *shape)) * 2
    radius = (np.resize([0, 1e-6, 1e-3, 0.1, 1, 8], BOXES) * rng.random((*shape, BOXES))).T.reshape(BOXES, *shape)
    lower, upper = centre - radius, centre + radius
    lower[-6:], upper[-6:] = np.floor(lower[-6:]), np.ceil(upper[-6:])
    return tuq.Interval(lower, upper)


def assert_encloses(f, box):
    lower, upper = np.asarray(box.lower, float), np.asarray(box.upper, float)
    share = np.random.default_rng(0).uniform(-0.5, 1.5, (POINTS, *box.shape)).clip(0, 1)
    bounds = jax.vmap(tuq.propagate(f))(box)
    with jax.enable_x64():
        values = jax.jit(jax.vmap(jax.vmap(f)))((lower + share * (upper - lower)).clip(lower, upper))
        values = [np.asarray(value) for value in jax.tree.leaves(values)]
    found = jax.tree.leaves(bounds, is_leaf=lambda leaf: isinstance(leaf, tuq.Interval))
    for place, (bound, value) in enumerate(zip(found, values, strict=True)):
        inside = (np.asarray(bound.lower) <= value) & (value <= np.asarray(bound.upper))
        assert np.all(inside | ~np.isfinite(value)), f"result {place} escapes"
    return found


def each(*functions):
    return lambda x: [function(x) for function in functions]


def summed_gradient(f):
    return jax.grad(lambda x: jnp.sum(f(x) ** 2))


def loop(x):
    return lax.while_loop(lambda state: state[0] < 5, lambda state: (state[0] * 2, state[1] + 1), (jnp.abs(x) + 0.1, 0))


@jax.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (cube(x), x), lambda x, change: (3 * x * x * change,))

OPERATIONS = {
    "arithmetic": lambda x: [x[0] + x[1], x[0] - 0.1, x[0] * x[1], x[0] / x[1], x[0] % x[1], x[0] // 0.7, -abs(x)],
    "powers": lambda x: [x**2, x**3, x**-1, x**-2, x**0, x**2.0, x**1.5, 2**x, x[0] ** x[1], x[0] ** jnp.round(x[1])],
    "exponentials": each(jnp.exp, jnp.exp2, jnp.expm1, jnp.log, jnp.log1p, jnp.log2, jnp.sqrt, lax.rsqrt, jnp.cbrt),
    "circular": each(
        jnp.sin, jnp.cos, jnp.tan, jnp.asin, jnp.acos, jnp.atan, lambda x: jnp.atan2(x[0], x[1]), jnp.sinc
    ),
    "hyperbolic": each(jnp.sinh, jnp.cosh, jnp.tanh, jnp.asinh, jnp.acosh, jnp.atanh, lambda x: jnp.hypot(x[0], x[1])),
    "special": each(special.erf, special.erfc, special.erfinv, special.gammaln, special.digamma, special.ndtr),
    "steps": each(
        jnp.floor, jnp.ceil, jnp.round, jnp.sign, jnp.trunc, lambda x: x.astype(int) * 3 // 2, jnp.nan_to_num
    ),
    "activations": each(nn.relu, nn.relu6, nn.elu, nn.selu, nn.celu, nn.leaky_relu, nn.hard_tanh, nn.hard_sigmoid),
    "gates": each(nn.gelu, lambda x: nn.gelu(x, False), nn.silu, jax.nn.mish, nn.hard_silu, nn.glu, jax.nn.sparse_plus),
    "soft": each(nn.softplus, nn.log_sigmoid, nn.soft_sign, jax.nn.squareplus, lambda x: jnp.logaddexp(x[0], x[1])),
    "shares": lambda x: [
        x[0] / (x[0] + x[1]),
        x / jnp.sqrt(2 + x**2),
        x / x.sum(0)[None],
        abs(x) / abs(x).sum(0)[None],
    ],
    "softmax": lambda x: [nn.softmax(x, 0), nn.softmax(x, where=MASK), nn.log_softmax(x), x - nn.logsumexp(x, 0)[None]],
    "look-alikes": lambda x: [
        jnp.exp(x[:, :3]) / jnp.exp(x[:, :3]).sum(1)[None],
        nn.softmax(x - x[::-1]),
        (x[:, :3] - x[:, :3].mean(1)[None]) / x[:, :3].std(1, keepdims=True),
        x / jnp.sqrt(x.var(0, keepdims=True)),
        jax.jit(lambda x: -x, inline=False)(x) * nn.sigmoid(x),
    ],
    "normalisation": lambda x: [nn.standardize(x), x / jnp.linalg.norm(x), (x - x.mean()) / x.std(ddof=1)],
    "reductions": each(jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.var, jnp.median, jnp.argmax, jnp.argmin, jnp.ptp),
    "running": each(jnp.cumsum, lambda x: jnp.cumprod(x, 1), lax.cummax, lax.cumlogsumexp, jnp.diff),
    "order": lambda x: [jnp.sort(x), jnp.argsort(x), lax.top_k(x, 2), jnp.argsort(x, descending=True)],
    "logic": lambda x: [
        (x > 0) & (x < 1) | ~(x >= 2),
        (x > 0) ^ (x == 1),
        jnp.any(x > 3),
        (x > 0).astype(int) @ np.arange(4),
        x.clip(0, 1),
    ],
    "layout": lambda x: [x.T, x[::-1, 1:], jnp.pad(x, 1), jnp.tile(x, 2), jnp.stack(jnp.split(x, 2, 1)), jnp.tril(x)],
    "writing": lambda x: [
        x.at[1].set(x[0]),
        x.at[2].multiply(x[0]),
        x.at[np.array([0, 0])].add(x[1:]),
        x.at[0].max(x[1]),
        x.at[0].subtract(x[1]),
    ],
    "varying index": lambda x: [
        x[0][x[1].argmax()],
        x[x[0].astype(int), x[1].astype(int)],
        jnp.take(x[0], x[1].astype(int), fill_value=9),
        lax.dynamic_update_slice(x[0], x[1, :2], [x[2, 0].astype(int)]),
        x[0].at[x[1].argmax()].set(7),
        x[0].at[x[1].astype(int)].add(x[2]),
        jnp.interp(x[0], jnp.arange(4.0), WEIGHTS[0]),
    ],
    "products": lambda x: [x @ WEIGHTS, WEIGHTS @ x.T, x @ x.T, (lambda v: v @ v)(x[0]), jnp.convolve(x[0], x[1])],
    "control": lambda x: [
        lax.cond(x[0, 0] > 0, jnp.sin, lambda x: x * x, x),
        lax.switch(x[0, 0].astype(int), [jnp.sin, jnp.cos, jnp.abs], x),
        lax.scan(lambda state, row: (jnp.tanh(state @ WEIGHTS + row), state), jnp.zeros(4, x.dtype), x, reverse=True),
        lax.fori_loop(0, 3, lambda i, state: lax.cond(i > 0, jnp.sin, jnp.cos, state) + x[i], x[0]),
        loop(x[0, 0]),
        jax.checkpoint(jax.jit(cube))(x),
    ],
    "gradients": each(
        *map(summed_gradient, [cube, nn.relu, nn.softmax, jnp.max, jnp.sort, lambda x: jnp.maximum(x, 1)])
    ),
    "pooling": each(
        lambda x: nn.avg_pool(x[..., None], (2, 2)),
        summed_gradient(lambda x: nn.max_pool(x[..., None], (2, 2), padding="SAME")),
    ),
    "shared variable": lambda x: [
        x - 0.5 * x,
        x * jnp.exp(x),
        2 * x - jnp.sin(x),
        x**3 - x,
        x * jnp.floor(x),
        x + 1 / x,
    ],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_is_enclosed(name):
    assert_encloses(OPERATIONS[name], boxes(0))


UNARY = [jnp.sin, jnp.tanh, jnp.abs, jnp.square, nn.elu, nn.gelu, nn.softplus, nn.softmax, nn.standardize, jnp.sort]
UNARY += [lambda x: x @ WEIGHTS, lambda x: x * 0.3 + 1e3, lambda x: jnp.cumsum(x, 1), lambda x: jnp.exp(-abs(x))]
BINARY = [jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, lambda a, b: a / (1 + b * b)]
BINARY += [lambda a, b: jnp.where(a > 0.2, a, b)]


@pytest.mark.parametrize("seed", range(6))
def test_random_composition_is_enclosed(seed):
    def f(x):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(4):
            values.append(rng.choice(UNARY)(values[-1]))
            values.append(rng.choice(BINARY)(values[-1], values[rng.integers(len(values))]))
        return values[-1]

    (bound,) = assert_encloses(f, boxes(seed))
    assert not np.isnan(bound.lower).any() and not np.isnan(bound.upper).any()


def test_enclosures_of_points_are_narrow():
    f = each(*(OPERATIONS[name] for name in ("order", "gradients", "pooling")))
    x = np.random.default_rng(3).normal(size=SHAPE).astype(np.float32)
    ends = jax.tree.leaves(tuq.propagate(f)(tuq.Interval(x, x)))
    for lower, upper in zip(ends[::2], ends[1::2], strict=True):
        np.testing.assert_allclose(lower, upper, rtol=1e-4, atol=1e-4)
