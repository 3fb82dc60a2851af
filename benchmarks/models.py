"""What each default model costs: fitting, prediction with its decomposition, compilation and memory."""

import json
import sys

import jax
import numpy as np

import tuq
from benchmarks.harness import once, peak_mebibytes, print_table, run_module, seconds
from tuq.cli.options import MODELS
from tuq.models.catalogue import named_models

COLUMNS, CLASSES = 16, 10


def measure(name: str, rows: int) -> dict[str, object]:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, COLUMNS)).astype(np.float32)
    logits = 3 * np.tanh(x @ random.normal(size=(COLUMNS, 32)) / 2) @ random.normal(size=(32, CLASSES)) / 3
    y = (logits + random.gumbel(size=logits.shape)).argmax(-1)
    model, states = named_models([name], tuq.Classification(CLASSES))[name], []

    def fit() -> None:
        states.append(jax.block_until_ready(model.fit(jax.random.key(0), x, y)))

    first, later = once(fit), once(fit)
    predicting = seconds(lambda: jax.block_until_ready(tuq.decompose(model.predict(states[0], x))))
    return {
        "model": name,
        "rows": rows,
        "compile, s": first - later,
        "fit, s": later,
        "predict and decompose, rows/s": rows / predicting,
        "peak MiB": peak_mebibytes(),
    }


def main() -> None:
    rows = [run_module(sys.executable, "benchmarks.models", name, rows) for rows in (1000, 100_000) for name in MODELS]
    print_table(f"Default models, eager calls, {COLUMNS} columns and {CLASSES} classes", rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2])))) if sys.argv[1:] else main()
