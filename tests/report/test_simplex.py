import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from tuq import CredalHull, CredalSet, RandomSet
from tuq.report.simplex import CORNERS, plot_simplex


def drawn(figure):
    """The vertices of each set's polygon, as rounded distributions."""
    to_distribution = np.linalg.inv(np.c_[CORNERS, np.ones(3)])
    outlines = [patch.get_xy() for patch in figure.axes[0].patches[1:]]
    return [{*map(tuple, (np.c_[xy, np.ones(len(xy))] @ to_distribution).round(3))} for xy in outlines]


def test_polygons_have_the_vertices_of_the_sets():
    members = [(0.6, 0.3, 0.1), (0.2, 0.1, 0.7), (0.1, 0.8, 0.1)]
    sets = {
        "loose": CredalSet([0.5, 0, 0], [1, 1, 0.2]),
        "hull": CredalHull([*members, (0.3, 0.4, 0.3)]),
        "random": RandomSet([[1, 0, 0], [0, 1, 1]], [0.4, 0.6]),
    }
    assert drawn(plot_simplex(sets)) == [
        {(1, 0, 0), (0.5, 0.5, 0), (0.5, 0.3, 0.2), (0.8, 0, 0.2)},
        set(members),
        {(0.4, 0.6, 0), (0.4, 0, 0.6)},
    ]


def test_a_batch_of_points_with_awkward_labels_goes_on_given_axes():
    figure, points = Figure(), [(0.2, 0.3, 0.5), (1, 0, 0)]
    assert plot_simplex({"_$\\x$": CredalSet(points, points)}, ["$\\a$", "b", "c"], figure.add_subplot()) is figure
    figure.savefig(io.BytesIO())
    assert drawn(figure) == [{point} for point in points]
    assert figure.axes[0].get_legend().get_texts()[0].get_text() == "_$\\x$"


def test_other_numbers_of_classes_are_refused():
    with pytest.raises(ValueError, match="3 classes"):
        plot_simplex(CredalSet([0, 0], [1, 1]))
