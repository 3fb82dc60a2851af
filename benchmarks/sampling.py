"""How long the default fit takes, and how soon it reaches the test NLL of NumPyro's NUTS on the same NumPyro model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS

import tuq
from benchmarks.harness import once, print_table
from tuq.datasets.truths import TRUTHS
from tuq.models.langevin import Chains
from tuq.models.sampled import SampledBNN

TEST_ROWS = 5000


@dataclasses.dataclass(frozen=True)
class WithNuts(SampledBNN):
    """The default network under one chain of NUTS, with NumPyro's defaults but for its length."""

    chains: int = 1
    iterations: int = 250

    def sample(self, key: Any, program: Any, starts: Any, unravel: Any, steps: Any, rows: Any) -> Chains:
        sampler = MCMC(NUTS(program), num_warmup=self.iterations, num_samples=self.iterations, progress_bar=False)
        start = unravel(starts[0])
        sampler.run(key, init_params=start)
        samples = sampler.get_samples()
        kept = jnp.linspace(0, self.iterations - 1, self.draws).astype(int)
        positions = jax.vmap(lambda sites: ravel_pytree(sites)[0])({name: samples[name][kept] for name in start})
        return Chains(positions[None], jnp.zeros((1, self.draws)), jnp.zeros((1, self.draws), bool))


def measure(name: str, rows: int, method: str, make: Any) -> dict[str, object]:
    problem, states = TRUTHS[name], []
    train, test = (problem.sample(seed, count, problem.levels[1]) for seed, count in enumerate((rows, TEST_ROWS)))
    model = make(problem.task)
    arguments = jax.random.key(0), jnp.asarray(train.x), jnp.asarray(train.y)
    compiling = once(lambda: states.append(jax.jit(model.fit).lower(*arguments).compile()))
    fitting = once(lambda: states.append(jax.block_until_ready(states[0](*arguments))))
    loss = -model.predict(states[1], test.x).log_prob(test.y).mean()
    about = {"problem": name, "rows": rows, "method": method}
    return about | {"compile, s": compiling, "fit, s": fitting, "test NLL": f"{loss:.4f}"}


def main() -> None:
    sizes = [(name, rows) for name in ("kinks", "swirl") for rows in (1000, 100_000)]
    models = {"bnn": tuq.bnn, "ensemble": tuq.ensemble}
    print_table("The default fit", [measure(*size, *model) for size in sizes for model in models.items()])
    methods = {
        "NUTS, 64 + 64 iterations": lambda task: WithNuts(task, iterations=64),
        "NUTS, 250 + 250 iterations": WithNuts,
        "tuq, 1,000 steps": lambda task: tuq.bnn(task, inference="langevin", training=tuq.Training(steps=1000)),
    }
    print_table("Against NUTS", [measure(*size, *method) for size in sizes[::2] for method in methods.items()])


if __name__ == "__main__":
    main()
