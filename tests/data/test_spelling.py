"""Cells as people write them, and later files that are read as the fitted one was."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from tuq.data.encoding import Encoding, learn_encoding
from tuq.data.tables import Table, read_table


@pytest.fixture
def read(tmp_path):
    """A file with these ``cells`` in its column x, and a column y."""
    names = (tmp_path / f"{number}.csv" for number in itertools.count())

    def read(cells, y="{}.5", name="x", **options):
        path = next(names)
        path.write_text(f"{name};y\n" + "".join(f"{cell};{y.format(row)}\n" for row, cell in enumerate(cells)), "utf-8")
        return read_table(path, **options)

    return read


def stored(table, target="y", **options):
    return Encoding.from_json(json.loads(json.dumps(learn_encoding(table, target, **options).to_json())))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["39.1 mm", "40 mm", "-2.5mm"], [39.1, 40, -2.5]),
        (["1 year", "2 years", "1e1 years"], [1, 2, 10]),
        (["1.5%", "20 %", "-0.7%"], [0.015, 0.2, -0.007]),
        (["$1,200.50", "-$3", "($4.25)"], [1200.5, -3, -4.25]),
        (["−1.5", "(2)", "3-", "4"], [-1.5, -2, -3, 4]),
        (["1", "-", "--", ".", "n.a.", "2"], [1, *[np.nan] * 4, 2]),
        (["1:30", "00:00:01.5", "1 days 00:00:00"], [5400, 1.5, 86400]),
    ],
)
def test_numbers_with_units_signs_and_placeholders(read, cells, values):
    np.testing.assert_array_equal(read(cells).frame.x, values)


@pytest.mark.parametrize(
    "cells", [["2A", "3A", "2A"], ["+", "-", "+"], ["12-34-56", "77-88-99"], ["1st", "2nd", "3rd"]]
)
def test_codes_stay_text(read, cells):
    assert read(cells).frame.x.tolist() == cells


def test_many_numbers_beside_one_common_word_are_numbers_in_later_files_too(read):
    encoding = stored(read([*np.arange(30) + 0.5, *["unknown"] * 20]))
    assert encoding.features(read(["unknown"])).tolist() == [[15, 1]]


def test_the_fitted_decimal_mark_settles_doubt_but_yields_to_proof(read):
    encoding = stored(read(["180.500", "95.000", "1.200.000"], y="{},5"))
    assert encoding.features(read(["180.500", "1.000"], y="")).tolist() == [[180500], [1000]]
    assert encoding.features(read(["1,500"], y="", like=encoding.spellings)).tolist() == [[1.5]]
    assert encoding.features(read(["180.500", "0.25"], y="")).tolist() == [[180.5], [0.25]]


def test_another_unit_than_the_fitted_one_is_refused(read):
    encoding = stored(read(["39.5 mm", "50 mm"]))
    assert encoding.features(read(["41"])).tolist() == [[41]]
    with pytest.raises(ValueError, match="fitted in mm, but here it is in cm"):
        encoding.features(read(["4.1 cm"]))


@pytest.mark.parametrize(
    ("cells", "options", "dates"),
    [
        (["25/03/40", "01/02/71", "13/12/99"], {}, ["1940-03-25", "1971-02-01", "1999-12-13"]),
        (["3/25/98", "2/1/03 6:30 PM"], {}, ["1998-03-25", "2003-02-01 18:30"]),
        (["25-Mar-24", "01-Feb-25"], {}, ["2024-03-25", "2025-02-01"]),
        (["99-03-04", "01-12-25"], {}, ["1999-03-04", "2001-12-25"]),
        (["13-03-04", "13-03-05"], {"year_first": True}, ["2013-03-04", "2013-03-05"]),
        (["13-03-04", "13-03-05"], {"day_first": True}, ["2004-03-13", "2005-03-13"]),
        (["1949-01", "1960-12"], {}, ["1949-01-01", "1960-12-01"]),
        (["Jan 1949", "12/1960"], {}, ["1949-01-01", "1960-12-01"]),
    ],
)
def test_dates_follow_a_fixed_rule(read, cells, options, dates):
    assert read(cells, **options).frame.x.tolist() == list(map(pd.Timestamp, dates))


def test_dates_are_asked_about_once_and_then_read_as_fitted(read):
    with pytest.raises(ValueError, match="--day-first or --year-first"):
        read(["13-03-04", "13-03-05"])
    encoding = stored(read(["25/03/40", "01/02/71", "13/12/99"]))
    assert read(["03/02/45"], like=encoding.spellings).frame.x[0] == pd.Timestamp("1945-02-03")
    assert read(["45061.5"], like=encoding.spellings).frame.x[0] == pd.Timestamp("2023-05-15 12:00")
    assert (
        encoding.features(read(["31/01/41"])).item() == (pd.Timestamp("1941-01-31") - pd.Timestamp("1971-02-01")).days
    )


def test_labels_stay_as_typed_even_where_all_look_like_numbers(read):
    labels = ["1.1", "1.10", "007", "1E3", "A.1"]
    assert sorted(stored(read(labels * 4), "x").classes) == sorted(labels)
    assert stored(read(labels[:4] * 4), "x", task="classification").classes == ["1.1", "1.10", "007", "1E3"]
    encoding = stored(read(labels * 4))
    assert [encoding.feature_names[place] for place in encoding.features(read(labels[:4])).argmax(1)] == [
        f"x = {label}" for label in labels[:4]
    ]


@pytest.mark.parametrize(
    ("cells", "classes", "codes"),
    [
        (["Male", "male", "male.", "Male", "FEMALE"], ["FEMALE", "Male"], [1, 1, 1, 1, 0]),
        (["AA", "Aa", "aa", "Aa"], ["AA", "Aa", "aa"], [0, 1, 2, 1]),
        (["2", "2.0", "10", "2"], [2, 10], [0, 0, 1, 0]),
    ],
)
def test_like_spellings_are_one_label_with_a_note(read, cells, classes, codes):
    encoding = stored(table := read(cells), "x")
    assert (encoding.classes, encoding.examples(table)[1].tolist()) == (classes, codes)
    assert repr(cells[1]) in encoding.notes[0]


def test_a_code_for_missing_is_pointed_out_and_can_be_declared(read):
    cells = [-200, -200, *range(100, 1500, 20)]
    assert "give --missing=-200" in stored(read(cells)).notes[-1]
    encoding = stored(read(cells, missing=[-200]))
    assert encoding.features(read(["-200.0", "5"])).tolist() == [[790, 1], [5, 0]]


@pytest.mark.parametrize(("name", "used"), [("No", False), ("Sample Nr.", False), ("day", True)])
def test_a_row_number_is_left_out_even_if_some_rows_have_no_target(name, used):
    frame = pd.DataFrame({name: np.arange(1, 31), "x": np.linspace(0, 1, 30), "y": [np.nan] * 3 + [0.5, 1, 2] * 9})
    assert (name in learn_encoding(Table(frame), "y").feature_names) == used


def test_declared_categories_are_labels_though_they_look_like_numbers(tmp_path):
    rows = "".join(f"{row % 3},{row % 2}.{row % 5}\n" for row in range(10))
    classes = ",".join(line[2:] for line in rows.split())
    (tmp_path / "a.arff").write_text(f"@relation r\n@attribute x {{0,1,2}}\n@attribute y {{{classes}}}\n@data\n{rows}")
    encoding = stored(read_table(tmp_path / "a.arff"))
    assert (encoding.feature_names, len(encoding.classes)) == (["x = 0", "x = 1", "x = 2"], 10)


def test_a_duration_is_its_seconds():
    table = Table(pd.DataFrame({"x": pd.to_timedelta([1, 2, 5], "min"), "y": [0.5, 1, 2]}))
    assert learn_encoding(table, "y").features(table).tolist() == [[60], [120], [300]]


def test_rows_far_outside_are_counted_whatever_wild_cell_was_fitted(read):
    encoding = stored(read([99999, *np.random.default_rng(0).normal(size=200)]))
    assert "far from the other values in 1 cell ('99999.0' in data row 1)" in encoding.notes[1]
    assert encoding.remarks(read([0, -3, 3])) == []
    assert "2 rows of 4 far outside the fitted data, first data row 2" in encoding.remarks(read([0, 10, 2, -10]))[0]
