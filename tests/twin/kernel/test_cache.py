import random
import tempfile

import numba
import numpy as np
import pytest

from twin.kernel.compiled import Entry, compiled

DAMAGE = {
    "empty": lambda whole: b"",
    "truncated": lambda whole: whole[: len(whole) // 2],
    "zeroed": lambda whole: bytes(len(whole)),
    "garbage": lambda whole: random.Random(0).randbytes(len(whole)),
    "zeroed within the machine code": lambda whole: whole[:300] + bytes(200) + whole[500:],
}


def add(first, second):
    return first + second


def first_of(values):
    return values[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def loaded_from_disk():
    code = Entry(add)._code
    assert code.ctypes(2, 3) == 5
    return bool(code.cache_hits)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    assert not loaded_from_disk()
    (file,) = folder.iterdir()
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [loaded_from_disk(), loaded_from_disk()] == [False, True]


def test_each_signature_is_kept_apart(folder):
    for hits in (0, 2):
        function = compiled(first_of)
        assert [function(np.array([value])) for value in (2, 2.5)] == [2, 2.5]
        assert sum(function.stats.cache_hits.values()) == hits


def test_a_cache_that_cannot_be_written_leaves_nothing_elsewhere(folder, tmp_path, monkeypatch):
    folder.touch()  # not even root can make a folder here
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert [loaded_from_disk(), loaded_from_disk()] == [False, False]
    assert list(tmp_path.iterdir()) == [folder]
