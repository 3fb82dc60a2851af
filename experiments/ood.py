"""How well epistemic uncertainty finds classes that were left out of training."""

import sys

from tuq.cli.main import main
from tuq.datasets.source import Source
from tuq.experiments.ood import Settings

settings = Settings(
    data=Source(embedded=("digits",)),  # Or Source("birds.csv", target="species"), or a folder of IDX images.
    models=("ensemble", "bnn", "contnn", "crednn", "rsnn"),
    classes=10,
    noise=(0.0, 0.3),
    steps=None,  # The most training steps: by the rows.
    seed=0,
    out="results/ood",
)

if __name__ == "__main__":
    sys.exit(main(["ood", *sys.argv[1:]], settings))
