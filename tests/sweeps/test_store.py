import errno
import os

import jax
import numpy as np
import pytest

from tuq.sweeps.runner import Runner
from tuq.sweeps.store import Store, stored_scores

CELLS = np.arange(7.0)


def runner(power=2, offset=1.0, cells=CELLS):
    def function(key, offset, cell):
        return {"a/b%2F é": {"value": cell**power + offset, "pair": cell * np.ones(2)}, "a": {"b": -cell}}

    return Runner(function, (jax.random.key(0), offset), cells, block=2)


def values(runner, out):
    return stored_scores(runner, out, "test")["a/b%2F é"]["value"]


def test_a_full_disk_loses_no_finished_block_and_the_rest_follow_later(tmp_path, monkeypatch):
    room = iter(range(3))  # The record, and two blocks.

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"cannot write .*No space left"):
        patch.setattr(os, "fsync", fsync)
        values(runner(), tmp_path)
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("sweeps/*/cells-*")}
    assert len(kept) == 2
    np.testing.assert_array_equal(values(runner(), tmp_path), CELLS**2 + 1)
    assert {path: path.stat().st_mtime_ns for path in kept} == kept


def test_other_code_inputs_and_cells_are_never_mixed_in(tmp_path):
    for power, offset, cells in ((2, 1.0, CELLS), (3, 1.0, CELLS), (2, 5.0, CELLS), (2, 1.0, CELLS[::-1])):
        np.testing.assert_array_equal(values(runner(power, offset, cells), tmp_path), cells**power + offset)
    assert len(list(tmp_path.glob("sweeps/*"))) == 4


def test_scores_are_found_by_name_whatever_order_a_block_has_them_in(tmp_path):
    expected = stored_scores(runner(), tmp_path, "test")
    assert expected.keys() == {"a/b%2F é", "a"} and expected["a/b%2F é"]["pair"].shape == (7, 2)
    for path in sorted(tmp_path.glob("sweeps/*/cells-*"))[1:]:
        with np.load(path) as block:
            backwards = dict(reversed(dict(block).items()))
        np.savez(path, **backwards)
    jax.tree.map(np.testing.assert_array_equal, stored_scores(runner(), tmp_path, "test"), expected)
    path.write_bytes(b"PK")
    with pytest.raises(ValueError, match="is damaged: delete it"):
        values(runner(), tmp_path)


def test_whichever_byte_of_a_block_is_damaged_the_scores_are_right_or_refused(tmp_path):
    store = Store.create(tmp_path, "test", own := runner(cells=CELLS[:4]), {})
    store.fill(own)
    expected, path = store.scores(), next(store.folder.glob("cells-*"))
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for place in range(0, len(whole), 3):
        path.write_bytes(np.where(np.arange(len(whole)) == place, ~whole, whole).tobytes())
        try:
            jax.tree.map(np.testing.assert_array_equal, store.scores(), expected)
        except ValueError as error:
            assert str(error).startswith(f"{path} is damaged")
            refused += 1
    assert refused > len(whole) / 6


def test_blocks_that_interleave_are_put_in_order(tmp_path):
    store = Store.create(tmp_path, "test", runner(), {})
    for cells in ([0, 5, 6], [1, 2, 3, 4, 5]):  # As runs with other sizes of block leave them.
        np.savez(store.folder / f"cells-{cells[0]:07d}", cells=cells, example_cells=[], **{"scores/a": CELLS[cells]})
    np.testing.assert_array_equal(store.scores()["a"], CELLS)
