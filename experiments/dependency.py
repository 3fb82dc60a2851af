"""How aleatoric and epistemic uncertainty respond to added noise and to removed data."""

import sys

from tuq.cli.main import main
from tuq.datasets.source import Source
from tuq.experiments.dependency import Settings

settings = Settings(
    data=Source(embedded=("wave",)),  # Or Source("houses.csv", target="price").
    models=("ensemble", "bnn", "inn", "contnn"),  # Or {"mine": tuq.Model(fit, predict)}.
    noise=(0.0, 0.125, 0.25, 0.375, 0.5),
    removed=(0.0, 0.5, 0.75, 0.9, 0.95),
    seeds=10,
    noise_mean=0.0,
    block=None,  # The most cells that a device runs at once: by its memory.
    seed=0,
    out="results/dependency",
)

if __name__ == "__main__":
    sys.exit(main(["dependency", *sys.argv[1:]], settings))
