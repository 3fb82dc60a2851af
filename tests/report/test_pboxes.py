import io

import numpy as np
import numpyro.distributions as dist
import pytest
from matplotlib.figure import Figure

from tuq import PBox
from tuq.report.pboxes import plot_pbox, plot_slices


def uniforms():
    return PBox.from_distributions(lower_cdf=dist.Uniform(1.0, 3.0), upper_cdf=dist.Uniform(0.0, 2.0))


def test_the_curves_are_the_bounds_and_the_label_is_literal():
    figure = Figure()
    assert plot_pbox(uniforms(), figure.subplots(), label=r"$\nonsense$") is figure
    for line, start in zip(figure.axes[0].lines, (0, 1), strict=True):
        x, y = line.get_data()
        np.testing.assert_allclose(y, np.clip((x - start) / 2, 0, 1), atol=1e-5)
    figure.savefig(io.BytesIO(), format="png")


def test_the_slices_are_drawn_at_their_ends():
    left, right = plot_slices(uniforms(), 4).axes[0].collections[-2:]
    places = [[segment[0, 0] for segment in lines.get_segments()] for lines in (left, right)]
    np.testing.assert_allclose(places, [[0, 0.5, 1, 1.5], [1.5, 2, 2.5, 3]], atol=1e-5)


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match="one p-box"):
        plot_pbox(PBox.from_samples(np.ones((2, 3))))
