"""How far each model's aleatoric and epistemic uncertainty lie from what they should equal."""

import sys

from tuq.cli.main import main
from tuq.experiments.truth import Settings

settings = Settings(
    models=("bnn", "contnn", "ensemble"),  # Or {"mine": lambda task: tuq.Model(fit, predict)}.
    tuning=False,  # True for the problems that tuq's defaults were tuned on.
    problems=(),  # Or some names, or {"mine": tuq.KnownProblem(...)}.
    task=None,  # Both.
    rows=(100, 400, 1600),
    noise=(),  # 0.1 and 0.5 in regression, 0.2 and 0.7 in classification.
    seeds=2,
    seed=0,
    out="results/truth",
)

if __name__ == "__main__":
    sys.exit(main(["truth", *sys.argv[1:]], settings))
