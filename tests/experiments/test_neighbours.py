import numpy as np
from scipy.spatial import KDTree

from tuq.experiments._neighbours import nearest


def test_the_nearest_kept_rows_are_those_of_a_tree():
    random = np.random.default_rng(0)
    rows, among, kept = random.normal(size=(700, 4)), random.normal(size=(5000, 4)), random.random(5000) < 0.5
    squares, places = nearest(rows, among, kept, 3)
    np.testing.assert_allclose(squares, KDTree(among[kept]).query(rows, 3)[0] ** 2, atol=1e-4)
    np.testing.assert_allclose(squares, ((rows[:, None] - among[places]) ** 2).sum(-1), atol=1e-4)
