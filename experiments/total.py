"""Which definition of total uncertainty gives the best intervals and sets."""

import sys

from tuq.cli.main import main
from tuq.datasets.source import Source
from tuq.experiments.total import Settings

settings = Settings(
    data=Source(embedded=("wave", "diabetes", "digits")),  # Or Source("houses.csv", target="price"), or a folder.
    models=("ensemble", "bnn", "inn", "contnn", "crednn"),
    splits=None,  # 20, or 4 of embedded data.
    coverage=0.9,
    noise=(0.0, 0.25),
    removed=(0.0, 0.75),
    seed=0,
    out="results/total",
)

if __name__ == "__main__":
    sys.exit(main(["total", *sys.argv[1:]], settings))
