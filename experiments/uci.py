"""The regression models on the standard 20 splits, beside the published figures."""

import sys

from tuq.cli.main import main
from tuq.datasets.source import Source
from tuq.experiments.uci import Settings

settings = Settings(
    data=Source(embedded=("diabetes", "wave")),  # Or Source("folder/of/tables").
    models=("ensemble", "bnn", "inn", "contnn"),
    splits=None,  # All 20.
    seed=0,
    out="results/uci",
)

if __name__ == "__main__":
    sys.exit(main(["uci", *sys.argv[1:]], settings))
