import json
from typing import NamedTuple

import pytest

from tuq.core.files import atomic, json_bytes, write_all


def test_a_failure_leaves_the_earlier_file_and_no_draft(tmp_path):
    (tmp_path / "out").write_bytes(b"earlier")
    with pytest.raises(KeyError), atomic(tmp_path / "out") as file:
        file.write(b"half")
        raise KeyError
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"earlier"}


def test_no_file_of_several_is_replaced_unless_all_are(tmp_path):
    write_all(tmp_path, {"a": b"1", "b": b"1"})
    with pytest.raises(OSError, match="cannot write"):
        write_all(tmp_path, {"a": b"2", "b/c": b"2"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"1", "b": b"1"}


def test_json_is_strict_and_keeps_the_names_of_fields():
    class Slope(NamedTuple):
        value: float
        ends: tuple

    written = json_bytes({"é": [Slope(0.5, (float("nan"), float("inf")))]})
    assert json.loads(written) == {"é": [{"value": 0.5, "ends": [None, None]}]}


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    write_all(tmp_path, {"link": b"new"})
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600
