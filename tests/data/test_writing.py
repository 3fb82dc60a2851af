import numpy as np
import openpyxl
import pandas as pd
import pytest

from tuq.data.writing import require_format_for, write_results

LABELS = ["=1+1", 'a, "b"\nc', "-1"]
RESULTS = pd.DataFrame({"prediction": pd.Categorical(LABELS), "upper": [1.7e9 + 0.125, np.nan, np.inf]})
READERS = {
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    "csv.bz2": pd.read_csv,
    "tsv.gz": lambda path: pd.read_csv(path, sep="\t"),
    "csv.zip": pd.read_csv,
    "feather": pd.read_feather,
    "parquet": pd.read_parquet,
    "npz": lambda path: pd.DataFrame(dict(np.load(path))),
}


@pytest.mark.parametrize(("suffix", "long"), [*((suffix, 3) for suffix in READERS), ("csv", 2), ("tsv.gz", 2)])
def test_each_format_keeps_labels_and_numbers(suffix, long, tmp_path, monkeypatch):
    monkeypatch.setattr("tuq.data.writing._LONG", long)
    write_results(RESULTS, tmp_path / f"out.{suffix}")
    found = READERS[suffix](tmp_path / f"out.{suffix}")
    assert found.prediction.tolist() == ["'=1+1" if "sv" in suffix else "=1+1", *LABELS[1:]]
    np.testing.assert_array_equal(found.upper.astype(float), RESULTS.upper)


def test_a_workbook_holds_no_formula(tmp_path):
    write_results(RESULTS, tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].data_type == "s"


def test_too_many_rows_for_a_sheet(tmp_path):
    with pytest.raises(ValueError, match="a sheet holds 1,048,575 rows"):
        require_format_for(tmp_path / "out.xlsx", 2**20)


@pytest.mark.parametrize("name", ["out.json", "out.pkl", "out.csv.zst", "out.parquet.gz", "out.ODS"])
def test_a_name_that_promises_another_format_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="not written as"):
        require_format_for(tmp_path / name, 1)
