"""What each default model costs: fitting, prediction with its decomposition, compilation and memory."""

import json
import sys
from typing import Any

import jax
import numpy as np

import tuq
from benchmarks.calls import timed, waiting
from benchmarks.harness import once, peak_mebibytes, print_table, run_module
from tuq.models.registry import MODELS, build

COLUMNS, CLASSES = 16, 10


def measure(name: str, rows: int) -> dict[str, object]:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, COLUMNS)).astype(np.float32)
    logits = 3 * np.tanh(x @ random.normal(size=(COLUMNS, 32)) / 2) @ random.normal(size=(32, CLASSES)) / 3
    y = (logits + random.gumbel(size=logits.shape)).argmax(-1)
    model, states = build([name], tuq.Classification(CLASSES))[name], []

    def fit() -> None:
        states.append(jax.block_until_ready(model.fit(jax.random.key(0), x, y)))

    def predict(state: Any, x: Any) -> Any:
        return tuq.decompose(model.predict(state, x))

    first, later = once(fit), once(fit)
    fitted = jax.jit(model.fit).lower(jax.random.key(0), x, y).compile()
    return {
        "model": name,
        "rows": rows,
        "compile, s": first - later,
        "eager fit, s": later,
        "jitted fit, s": once(waiting(fitted, jax.random.key(0), x, y)),
        "eager prediction, rows/s": rows / timed(predict, states[0], x),
        "jitted prediction, rows/s": rows / timed(jax.jit(predict), states[0], x),
        "peak MiB": peak_mebibytes(),
    }


def main() -> None:
    rows = [run_module(sys.executable, "benchmarks.models", name, rows) for rows in (1000, 100_000) for name in MODELS]
    print_table(f"Default models, {COLUMNS} columns and {CLASSES} classes", rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2])))) if sys.argv[1:] else main()
