import os

import numpy as np
import pytest

from tests.kernels.nn.support import run
from zrt import errors


def text(value):
    return np.array(os.fsencode(value), object)


def test_a_written_file_reads_back(tmp_path):
    path = text(tmp_path / "new" / "file")
    run("WriteFile", path, text(b"\0\xff\r\n"))
    assert run("ReadFile", path).item() == b"\0\xff\r\n"


def test_what_cannot_be_read_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(errors.NotFoundError, match="absent"):
        run("ReadFile", text(tmp_path / "absent"))
    with pytest.raises(errors.InvalidArgumentError, match="not a regular file"):
        run("ReadFile", text(tmp_path / "pipe"))
    with pytest.raises(errors.UnimplementedError, match="local files, not gs://"):
        run("ReadFile", text("gs://bucket/file"))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.txt", ["./.h.txt", "./b*.txt", "./x.txt"]),
        ("x.txt", ["x.txt"]),
        ("a/*", ["a/y.txt"]),
        ("*/*.txt", ["./a/y.txt"]),
        (r"b\*.txt", ["./b*.txt"]),
        ("[^x.b]*", ["./a"]),
        ("absent/*", []),
    ],
)
def test_patterns_match_as_in_tensorflow(tmp_path, monkeypatch, pattern, expected):
    monkeypatch.chdir(tmp_path)
    os.mkdir("a")
    for name in ("x.txt", ".h.txt", "a/y.txt", "b*.txt"):
        (tmp_path / name).touch()
    assert [name.decode() for name in run("MatchingFiles", text(pattern))] == expected
