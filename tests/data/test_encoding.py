import json

import numpy as np
import pandas as pd
import pytest

from tuq.data.encoding import Encoding, learn_encoding
from tuq.data.tables import Table

RANDOM = np.random.default_rng(0)


def table(**columns):
    return Table(pd.DataFrame(columns))


@pytest.fixture
def messy():
    return table(
        user_id=np.arange(30) * 7,
        remark=[f"remark {row}" for row in range(30)],
        site=["north"] * 30,
        colour=["red", "blue", None] * 10,
        weight=["about 3", None, *map(str, range(28))],
        stamp=1.7e9 + np.arange(30),
        day=pd.date_range("2024-01-01", periods=30),
        y=[*["yes", "no"] * 14, "no", None],
    )


def test_each_column_is_planned_and_told(messy):
    encoding = learn_encoding(messy, " Y")
    x, y = encoding.examples(messy)
    features = dict(zip(encoding.feature_names, x.T.tolist(), strict=True))
    assert {name: values[:3] for name, values in features.items()} == {
        "colour = blue": [0, 1, 0],
        "colour = red": [1, 0, 0],
        "colour is missing": [0, 0, 1],
        "weight": [13, 13, 0],
        "weight is missing": [1, 1, 0],
        "stamp": [-14, -13, -12],
        "day": [-14, -13, -12],
    }
    assert [encoding.classes[code] for code in y] == list(messy.frame["y"][:29])
    for told in ("1 row without a target", "'user_id': looks like an ID", "free text", "constant", "'about 3'"):
        assert any(told in note for note in encoding.notes)


def test_json_round_trip_and_matching_by_name(messy):
    encoding = learn_encoding(messy, "y")
    loaded = Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))
    assert loaded == encoding
    shuffled = Table(messy.frame.iloc[:, ::-1].drop(columns="y").rename(columns=str.upper).assign(extra=1))
    np.testing.assert_array_equal(loaded.features(shuffled), encoding.features(messy))
    with pytest.raises(ValueError, match="no column 'stamp'"):
        loaded.features(Table(messy.frame.drop(columns="stamp")))


def test_new_cells_at_prediction():
    encoding = learn_encoding(table(doors=["2", "more", "4", "more"], x=[1, 2, 3, 9], y=[0.1, 0.2, 0.3, 0.4]), "y")
    assert encoding.features(table(doors=[4.0, 3.0], x=[np.nan, 1])).tolist() == [[0, 1, 0, 2.5], [0, 0, 0, 1]]
    with pytest.raises(ValueError, match=r"'x' must hold numbers, but has 1 cell \('big' in data row 1"):
        encoding.features(table(doors=["2"], x=["big"]))


def test_a_column_never_stands_in_for_its_twin():
    encoding = learn_encoding(table(a=[1, 2, 3], A=[4, 6, 5], y=[0.5, 1, 2]), "y")
    with pytest.raises(ValueError, match="no column 'A'"):
        encoding.features(table(a=[1]))


@pytest.mark.parametrize(("words", "kind"), [(10, "number"), (11, "category")])
def test_a_tenth_of_words_leaves_a_column_numbers(words, kind):
    cells = ["more"] * words + [str(row % 5) for row in range(100 - words)]
    assert learn_encoding(table(x=cells, y=np.linspace(0, 1, 100)), "y").columns[0].kind == kind


def test_the_most_common_labels_get_the_features():
    common, rare = [f"c{number:03}" for number in range(100)], [f"b{number}" for number in range(10)]
    encoding = learn_encoding(table(x=rare + common * 3, y=np.linspace(0, 1, 310)), "y")
    assert encoding.columns[0].categories == common


@pytest.mark.parametrize(
    ("first", "used"), [(np.arange(50) * 7919 % 1009 + 10**6, False), (np.arange(50) + 10**6, True)]
)
def test_long_codes_in_an_unnamed_first_column_are_ids_unless_they_rise(first, used):
    data = table(**{"1": first, "2": np.linspace(0, 1, 50), "3": np.linspace(1, 2, 50)})
    assert ("1" in learn_encoding(data, 3).feature_names) == used


def test_drop_and_keep(messy):
    encoding = learn_encoding(messy, "y", drop=["Colour", "weight", "day"], keep=["user_id"])
    assert encoding.feature_names == ["user_id", "stamp"]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (RANDOM.integers(0, 10, 500), "classification"),
        (RANDOM.choice([2, 4], 500), "classification"),
        (np.repeat([1, 2, 3, 5, 6, 7], [70, 76, 17, 13, 9, 29]), "classification"),
        (np.tile(np.arange(26), 20), "classification"),
        (np.repeat(np.arange(3, 9), [10, 53, 681, 638, 199, 18]), "regression"),
        (RANDOM.poisson(2, 500), "regression"),
        (RANDOM.integers(20, 90, 500), "regression"),
        (RANDOM.normal(size=500), "regression"),
        (np.ones(50), "regression"),
    ],
)
def test_task_is_inferred_and_can_be_set(y, task):
    data = table(x=np.linspace(0, 1, len(y)), y=y)
    encoding = learn_encoding(data, "y")
    assert encoding.task == task
    assert encoding.classes == (sorted(set(y)) if task == "classification" else [])
    np.testing.assert_array_equal(learn_encoding(data, "y", task="regression").examples(data)[1], y)


@pytest.mark.parametrize(
    ("columns", "task", "message"),
    [
        ({"x": [1, 2], "y": ["a", "b"]}, "regression", "regression needs numbers"),
        ({"x": [1, 2], "y": ["a", "a"]}, None, "only one class"),
        ({"x": [1, 2], "y": [None, None]}, None, "is empty"),
        ({"x": [1, 1], "y": [1, 2]}, None, "no column is left"),
    ],
)
def test_unusable_tables(columns, task, message):
    with pytest.raises(ValueError, match=message):
        learn_encoding(table(**columns), "y", task=task)
