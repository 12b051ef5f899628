import os

import pytest
from google.protobuf import text_format

from tests.formats import samples
from zrt.formats.graph_file import read_graph
from zrt.framework import errors

META = samples.meta_graph()
BINARY = META.graph_def.SerializeToString()
TEXT = text_format.MessageToString(META.graph_def)


@pytest.fixture
def read(tmp_path):
    def read(data):
        path = tmp_path / "model.bin"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_graph(path)[0]

    return read


ENCODINGS = {
    "binary": BINARY,
    "binary meta graph": META.SerializeToString(),
    "text": TEXT,
    "text meta graph": text_format.MessageToString(META),
    "one line": text_format.MessageToString(META, as_one_line=True, pointy_brackets=True),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "comments": f"# once a graph_def {{ isn't\n{TEXT}",
    "unknown fields": TEXT.replace("op:", "added { later: 1 } op:") + "newer: [1, 2]",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_content_decides_the_format(read, encoding):
    assert read(ENCODINGS[encoding]) == META.graph_def


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        (b"", errors.DataLossError, "is empty"),
        (BINARY[:-3], errors.DataLossError, "truncated"),
        (TEXT[:-3], errors.InvalidArgumentError, "truncated"),
        ("hello", errors.DataLossError, "no readable graph"),
        ("node { name: 3 }", errors.InvalidArgumentError, "1:14"),
        (TEXT.replace("string_val", "strng_val"), errors.InvalidArgumentError, "'string_val'"),
        (TEXT.replace("input:", "inputs:"), errors.InvalidArgumentError, "mean 'input'"),
        ("node {" + "a {" * 5000 + "}" * 5001, errors.InvalidArgumentError, "nested"),
        ("version https://git-lfs.github.com/spec/v1\n", errors.InvalidArgumentError, "lfs pull"),
        (b"\x89HDF\r\n\x1a\n", errors.InvalidArgumentError, r"\.h5.*model.export"),
        (b"PK\x03\x04" + bytes(26) + b"metadata.json", errors.InvalidArgumentError, "Keras"),
        (b"\x1c\0\0\0TFL3", errors.InvalidArgumentError, "tflite"),
        (b"\x08\x07\x12\x07pytorch:\x00", errors.InvalidArgumentError, "ONNX"),
        ("\n<!DOCTYPE html>", errors.InvalidArgumentError, "web page"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_content_is_named(read, data, error, words):
    with pytest.raises(error, match=rf"model\.bin.*{words}"):
        read(data)


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("absent.pb", errors.NotFoundError, "absent.pb"),
        (".", errors.InvalidArgumentError, "load_saved_model"),
        ("saved_model.pb", errors.InvalidArgumentError, "load_saved_model"),
        ("variables", errors.InvalidArgumentError, "is a folder"),
        ("variables/variables", errors.InvalidArgumentError, "checkpoint"),
        ("variables/variables.index", errors.InvalidArgumentError, "checkpoint"),
        ("variables/variables.data-00000-of-00001", errors.InvalidArgumentError, "checkpoint"),
        ("pipe", errors.InvalidArgumentError, "not a regular file"),
        ("huge", errors.ResourceExhaustedError, "2 GiB"),
    ],
)
def test_wrong_paths_are_named(tmp_path, name, error, words):
    samples.write_saved_model(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**31)
    with pytest.raises(error, match=words):
        read_graph(tmp_path / name)
