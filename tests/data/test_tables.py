import numpy as np
import pandas as pd
import pytest

from tuq.data import tables
from tuq.data.tables import read_table

CLEAN = "size,kind,y\n1.5,red fox,10\n2.25,owl,20\n,owl,30\n1234.5,red fox,40\n"
EXPECTED = {"size": [1.5, 2.25, np.nan, 1234.5], "kind": ["red fox", "owl", "owl", "red fox"], "y": [10, 20, 30, 40]}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, **options)

    return read


def assert_clean(table):
    pd.testing.assert_frame_equal(table.frame, pd.DataFrame(EXPECTED), check_dtype=False)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n,", "\n?,"),
        CLEAN.replace("\n,", "\nNA,").replace("red fox", '"red fox"').replace(",", "   "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Animals seen, by size\n\n" + CLEAN,
        "Report,,\nRows,4,\n,,\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("20\n", "20\n\n,,\n  \n"),
        CLEAN.replace("y\n", "y\nmm,,kg\n"),
        CLEAN + "Total,,100\n",
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, text):
    assert_clean(read(text))


def test_what_is_passed_over_is_said(read):
    notes = read("Animals\n" + CLEAN.replace("20\n", "twenty\n\n")).notes
    assert [part in " ".join(notes) for part in ("'Animals'", "1 empty row", "'twenty' in data row 2")] == [True] * 3


def test_a_last_row_stays_if_its_label_is_one_of_the_columns(read):
    assert read("eclipse,y\ntotal,1\npartial,2\ntotal,3\n").frame.y.tolist() == [1, 2, 3]


def test_a_row_of_missing_marks_is_a_row(read):
    assert len(read(CLEAN + "NA,NA,NA\n").frame) == 5


def test_columns_without_a_header_are_numbered(read):
    assert read(" 1.5 2  7\n3 4 ?\n5 6 1\n").frame.fillna(0).to_dict("list") == {
        "1": [1.5, 3, 5],
        "2": [2, 4, 6],
        "3": [7, 0, 1],
    }
    assert read("a,x\nb,x\na,z\n").frame.shape == (3, 2)
    assert read("p,q\nb,x\na,z\n").frame.shape == (2, 2)


def test_names_match_loosely_unless_they_differ_only_in_case(read):
    table = read("Mass,mass, Wing Span ,x,x\n1,2,3,4,5\n")
    assert [table.frame[table.find(name)][0] for name in ("Mass", "mass", "wing_span", "x", "x (2)")] == [1, 2, 3, 4, 5]
    with pytest.raises(ValueError, match="spell it exactly"):
        table.find("MASS")
    with pytest.raises(ValueError, match="no column 'wingspam'; the nearest are 'Wing Span'"):
        table.find("wingspam")


@pytest.mark.parametrize(
    ("text", "flag", "options", "first"),
    [
        ("a;b\n1,234;1\n2,500;2\n", "--decimal", {"decimal": ","}, 1.234),
        ("a;b\n1,234;1\n2,500;2\n", "--decimal", {"decimal": "."}, 1234),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "--day-first", {"day_first": True}, pd.Timestamp("2024-02-01")),
        ("0,1,2\n5.5,3,1\n2.5,8,0\n", "--no-header", {"header": True}, 5.5),
    ],
)
def test_doubt_names_the_flag_that_settles_it(read, text, flag, options, first):
    with pytest.raises(ValueError, match=flag):
        read(text)
    assert read(text, **options).frame.iloc[0, 0] == first


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"])
def test_dates(read, form):
    dates = pd.to_datetime(["2024-02-01", "2024-01-31"])
    assert list(read("day,y\n" + "".join(f"{date:{form}},1\n" for date in dates)).frame["day"]) == list(dates)


def test_workbooks_and_parquet(tmp_path):
    frame = pd.DataFrame(EXPECTED)
    frame.to_parquet(tmp_path / "a.parquet")
    assert_clean(read_table(tmp_path / "a.parquet"))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.head(1).to_excel(book, sheet_name="Old")
        frame.to_excel(book, sheet_name="New", index=False, startrow=2, startcol=1)
    with pytest.raises(ValueError, match=r"--sheet with one of \['Old', 'New'\]"):
        read_table(tmp_path / "a.xlsx")
    assert_clean(read_table(tmp_path / "a.xlsx", sheet="new"))
    assert_clean(read_table(tmp_path / "a.xlsx", sheet=2))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("a,b\n", "a.csv", "no data rows"),
        ("a,é\n1,2\n".encode("latin-1"), "a.csv", "not UTF-8"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "a.csv", "data row 3 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "5,6,7\n", "a.csv", "line 302"),
        (CLEAN, "a.xlsx", "not an .xlsx"),
        (CLEAN, "a.parquet", "not a whole Parquet"),
    ],
    ids=range(7),
)
def test_bad_files_get_one_line(read, text, name, message):
    with pytest.raises(ValueError, match=message) as error:
        read(text, name)
    assert "\n" not in str(error.value)


def test_missing_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"absent\.csv: no such file"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="up to 2 GiB"):
        read(CLEAN)


def test_full_width_digits_and_a_lone_unit(tmp_path):
    (tmp_path / "table.csv").write_text("a,b,c\n,-,\n１．５,2,x²\n3,4,y\n5,6,y\n", encoding="utf-8")
    table = read_table(tmp_path / "table.csv")
    assert table.frame.to_dict("list") == {"a": [1.5, 3, 5], "b": [2, 4, 6], "c": ["x²", "y", "y"]}
    assert "row of units" in table.notes[0]
