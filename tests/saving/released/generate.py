"""Write models that every later version must open, with what they predict: run this file with each new format.

``tests/cli/saved`` has a trained kind of every model. These are the other kinds, and those with several targets.
"""

from pathlib import Path

import jax
import numpy as np

import tuq
from tuq.models.posterior_box import PosteriorINN

HERE = Path(__file__).parent
ROWS = [[0.0, 0.5], [-1.5, 1.0], [40.0, -300.0]]


def summarise(model, state, calibration):
    prediction = model.predict(state, np.array(ROWS))
    parts, columns = tuq.decompose(prediction), [prediction.mean]
    if calibration is not None:
        interval = calibration.interval(prediction, 0.8)
        columns += [interval.lower, interval.upper]
    # An interval network's file holds its squared half-width.
    width = prediction.imprecision**2 if hasattr(prediction, "imprecision") else parts.epistemic
    return np.column_stack([*columns, parts.aleatoric, width])


def main(suffix):
    random = np.random.default_rng(0)
    x = random.normal(size=(100, 2))
    y = x + random.normal(size=x.shape)
    small = {"backbone": tuq.MLP((4,)), "training": tuq.Training(steps=100)}
    chains = {"inference": "nuts", "draws": 4, "chains": 2, "warmup": 10, "samples": 10, "tree_depth": 3}
    brief = {"draws": 3, "chains": 2, "training": tuq.Training(steps=600)}
    interval = PosteriorINN(tuq.Classification(3), waves=8, **brief)
    models = {
        "langevin": (tuq.bnn(tuq.Regression(), inference="langevin", **brief), y),
        "contnn": (tuq.contnn(interval.base, interval), y[:, 0] > 0),
        "nuts": (tuq.bnn(tuq.Classification(2), **chains, **small), y[:, 0] > 0),
        "covering": (tuq.inn(tuq.Regression(), design="covering", **small), y),
        "linear": (tuq.bayesian_linear(), y[:, 0]),
    }
    for name, (model, targets) in models.items():
        state = model.fit(jax.random.key(0), x[:50], targets[:50])
        calibration = None if targets.dtype == bool else tuq.calibrate(model.predict(state, x[50:]), targets[50:])
        tuq.save(HERE / f"{name}-{suffix}.tuq", model, state, calibration)
        np.savetxt(HERE / f"{name}-{suffix}.txt", summarise(model, state, calibration), "%.7g")


if __name__ == "__main__":
    from tuq.saving.archive import FORMAT

    main(FORMAT)
