import numpy as np
import pandas as pd

import tuq
from tuq.datasets.source import Splits
from tuq.experiments.uci import Settings, report


def test_beating_every_published_method_takes_beating_the_best():
    data = [tuq.Dataset(name, "y", tuq.Regression(), np.zeros(9), np.zeros(9)) for name in ("energy", "yacht")]
    suite = [Splits(own, np.zeros((20, 8)), np.zeros((20, 1)), standard=True) for own in data]
    scores = {"dataset": ["energy", "yacht"], "nll": [0.5, 0.5], "rmse": 1, "nll_unrepeated": 1, "repeated": 0}
    (found,) = report(Settings(), suite, pd.DataFrame({"model": "own", **scores})).findings
    assert found.endswith(
        "Deep Ensembles on 2 of 2 sets, and than every published method here on 1 of 2 sets (energy)."
    )
