import bz2
import gzip
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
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
    pd.testing.assert_frame_equal(table.frame.astype({"kind": "str"}), pd.DataFrame(EXPECTED), check_dtype=False)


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
        CLEAN.encode("utf-16"),
        CLEAN.replace("red fox", "'red fox'"),
        CLEAN.replace("owl,30\n", "owl,30\nsize,kind,y\n"),
        CLEAN.replace("\n,", "\n-,").replace("5,", "5 mm,"),
        CLEAN.replace("\n,", "\n#DIV/0!,").replace("1234.5", '"$1,234.50"').replace("2.25", "$2.25"),
        "# a, b, c, d\n" * 190 + CLEAN,
        CLEAN.replace("owl,30\n", "owl,30\n# Spring\n") + "\nSource: the park's own count\n",
        "# From a script\n# " + CLEAN,
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, text):
    assert_clean(read(text))


def test_what_is_passed_over_is_said(read):
    notes = read("Animals\n" + CLEAN.replace("20\n", "twenty\n\n")).notes
    assert [part in " ".join(notes) for part in ("'Animals'", "1 empty row", "'twenty' in data row 2")] == [True] * 3


def test_a_last_row_stays_if_its_label_is_one_of_the_columns(read):
    assert read("eclipse,y\ntotal,1\npartial,2\ntotal,3\n").frame.y.tolist() == [1, 2, 3]


def test_a_first_row_without_numbers_is_no_row_of_units_if_its_label_comes_again(read):
    assert len(read("a,b,c\n-,-,red\n1,2,blue\n3,4,red\n").frame) == 3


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
        (bytes(range(256)), "a.csv", "not text"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "a.csv", "data row 3 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "5,6,7\n", "a.csv", "line 302"),
        (CLEAN, "a.xlsx", "not a workbook"),
        (gzip.compress(CLEAN.encode())[:-12], "a.csv.gz", "cannot be unpacked"),
        (CLEAN, "a.arff", "not valid ARFF"),
        ("[]", "a.json", "not read from .json"),
        (
            'a,b,c\n"1,5","x,3\n' + "1,2,3\n" * 5 + '1,12",3\n',
            "a.csv",
            "a quote in line 2 takes in the rows up to line 8",
        ),
        (CLEAN, "a.parquet", "not a whole Parquet"),
    ],
    ids=range(11),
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


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("last", [150, 250, None])
def test_a_stray_quote_loses_no_row(read, separator, last):
    notes = ['"big' if row == 50 else '12"' if row == last else "pipe" for row in range(300)]
    table = read(f"x{separator}note\n" + "".join(f"{row}{separator}{note}\n" for row, note in enumerate(notes)))
    assert table.frame.to_dict("list") == {"x": list(range(300)), "note": notes}
    assert "line 52" in table.notes[0]


def test_quotes_that_are_meant_still_hold_separators_and_line_breaks(read):
    assert read('x,note\n1,"a, b\nc"\n2,"d ""e"""\n').frame.note.tolist() == ["a, b c", 'd "e"']
    assert read("x,note\n1,'a, b'\n2,c\n").frame.note.tolist() == ["a, b", "c"]


def test_any_number_of_rows_can_be_skipped(read):
    assert_clean(read('Some "words\n' * 250 + CLEAN, skip=250))


def test_encodings(read):
    text = "x,city\n1,Köln\n2,São Paulo – €\n"
    for encoding in ("cp1252", "utf-16", "utf-8-sig", "utf-32"):
        assert read(text.encode(encoding)).frame.city.tolist() == ["Köln", "São Paulo – €"]
    assert read("x,city\n1,Омск\n".encode("cp1251"), encoding="cp1251").frame.city[0] == "Омск"


def test_packed_files_and_other_formats(read, tmp_path):
    assert_clean(read(gzip.compress(CLEAN.encode()), "a.csv.gz"))
    assert_clean(read(bz2.compress(CLEAN.encode()), "a.CSV.BZ2"))
    pd.DataFrame(EXPECTED).to_feather(tmp_path / "a.feather")
    assert_clean(read_table(tmp_path / "a.feather"))
    header = (
        "% a, b, c\n@RELATION r\n@ATTRIBUTE size REAL\n@attribute kind {owl,'red fox'}\n@attribute 'y' numeric\n@DATA\n"
    )
    assert_clean(
        read(header + "1.5,'red fox',10\n2.25,owl,20\n?,owl,30\n{0 1234.5,1 'red fox',2 40}\n% end\n", "a.arff")
    )


def test_an_opendocument_sheet(tmp_path):
    def cell(text):
        kind = f'"float" office:value="{text}"' if text[:1].isdigit() else '"string"'
        return f"<table:table-cell office:value-type={kind}><text:p>{text}</text:p></table:table-cell>"

    rows = "".join(
        f"<table:table-row>{''.join(map(cell, line.split(',')))}</table:table-row>" for line in CLEAN.splitlines()
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Animals">{rows}</table:table>')
    assert_clean(read_table(tmp_path / "a.ods"))


def test_a_workbook_that_is_damaged_inside_gets_one_line(tmp_path):
    pd.DataFrame(EXPECTED).to_excel(tmp_path / "whole.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "whole.xlsx") as whole, zipfile.ZipFile(tmp_path / "cut.xlsx", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: -200 if "sheet1" in name else None])
    with pytest.raises(ValueError, match="damaged"):
        read_table(tmp_path / "cut.xlsx")


def test_parquet_from_arrow_backed_pandas(tmp_path):
    frame = pd.DataFrame(EXPECTED).convert_dtypes(dtype_backend="pyarrow")
    frame["kind"] = frame.kind.astype(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())))
    frame.set_axis([3, 1, 2, 0]).to_parquet(tmp_path / "a.parquet")
    assert_clean(read_table(tmp_path / "a.parquet"))
