"""The files that `--feed` reads and `--out` writes."""

import contextlib
import csv
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import zrt
from tests.cli.graphs import named, saved_as
from zrt.cli.inputs.feeds import Feeds, Settings
from zrt.cli.model import Model
from zrt.cli.outputs.writers import writing
from zrt.client.feeds import to_tensor
from zrt.framework import dtypes
from zrt.framework.errors import OpError

TABLE = [[1.5, -2], [3, 4.25]]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fed(*options, **inputs):
    """What these options feed to a graph whose inputs have these dtypes and shapes."""
    with saved_as("g.pb"):
        for name, (dtype, shape) in inputs.items():
            named(f"{name}_out", zrt.placeholder(dtype, shape, name=name))
    model = Model("g.pb", None, ())
    with contextlib.ExitStack() as stack:
        opened = Feeds(model, options, Settings(), stack)
        for source in opened.sources:
            opened.read_now(source)
    feeds = opened.constants().items()
    return {key.node: to_tensor(value, model.dtype_of(key)).tolist() for key, value in feeds}


def read(text, dtype=np.float64, shape=(None, 2), file="in.csv"):
    Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return fed(f"x={file}", x=(dtype, shape))["x"]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4.25",
        "\ufeffa,b\r\n1.5,-2\r\n3,4.25\r\n",
        "a;b\n1,5;-2\n3;4,25\n",
        "sep=;\n1.5;-2\n3;4.25\n",
        "1.5\t-2\r3\t4.25\r",
        "Sales; 2024\n\nx,y\n1.5, -2\n\n3,4.25\n \n,\n",
        "Report,,\na,b,\n1.5,-2,\n3,4.25,\n",
        '"a","b"\n"1,5","-2"\n"3","4,25"\n',
        ",0,1\n0,1.5,-2\n1,3,4.25\n",
        "id,x[1],x[0]\n7,-2,1.5\n8,4.25,3\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert read(text) == TABLE


@pytest.mark.parametrize(
    ("text", "dtype", "shape", "expected"),
    [
        ("0,1,2\n", np.int32, (None,), [0, 1, 2]),
        ("n\n1\n2.0\n", np.int32, None, [1, 2]),
        ("1,2,3,4\n", np.int8, (None, 2, 2), [[[1, 2], [3, 4]]]),
        ("TRUE\n0\n", bool, (None, 1), [[True], [False]]),
        ("nan\n", np.float32, (), pytest.approx(np.nan, nan_ok=True)),
        ("id,X\nfirst,9007199254740993\n", np.int64, (None,), [2**53 + 1]),
        ('id,x\n1,"a; b\nc"\n2,007\n', object, (None,), [b"a; b\nc", b"007"]),
        ("id,x\n1,  indented\n", object, (None,), [b"  indented"]),
        ('id, x\n1, "a,b"\n2, c\n', object, (None,), [b"a,b", b"c"]),
    ],
)
def test_csv_takes_the_inputs_type_and_rank(text, dtype, shape, expected):
    assert read(text, dtype, shape) == expected


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("\n,\n", float, "is empty"),
        ("a,b\n", float, "no row of numbers"),
        ("a,b\n1,2\n3\n", float, "line 3: it has 1 cells, but line 1 has 2"),
        ("1,2\n3,\n", float, "line 2: in column 2, the value is missing"),
        ("N/A,N/A\n1,2\n", float, "line 1: in column 1, 'N/A' is not a number"),
        ("1,2\nTotal,2\n", float, "line 2: in column 1, 'Total' is not a number"),
        ("1,2\n2024_01,2\n", float, "'2024_01' is not a number"),
        ("1,234;5\n", float, "'1,234' is not clearly a number"),
        ("1.234;5\n", float, "'1.234' is not clearly a number"),
        ("1,5;2.5\n", float, "'1,5' is not clearly a number"),
        ("0,1\n0.5,0.25\n", float, "header that pandas gives"),
        ("1.2E+15,1\n", np.int64, "not a whole number with all its digits"),
        ('1,"2\n', float, "Check its quotes"),
        ("x[0],x[2]\n1,2\n", float, "missing or repeated"),
        ("review\ngood\n", object, "must name the column 'x'"),
        ("x[0],x[1]\ncafé,a\n".encode("cp1252"), object, "line 2: it is not UTF-8"),
    ],
)
def test_csv_that_is_wrong_or_unclear_gets_its_cause(text, dtype, message):
    with pytest.raises(OpError, match=message):
        read(text, dtype)


@pytest.mark.parametrize("shape", [None, (None,)])
def test_one_column_with_bare_decimal_commas_is_not_taken_for_two(shape):
    with pytest.raises(OpError, match="line 2: its comma may be a decimal mark"):
        read("price\n1,5\n2,25\n", shape=shape)


def test_columns_and_keys_go_to_the_inputs_that_they_name():
    inputs = {"age": (np.int32, (None, 1)), "city": (object, (None,))}
    expected = {"age": [[30], [4]], "city": [b"Oslo", b"Lima"]}
    Path("in.csv").write_text("city,other,age\nOslo,,30\nLima,,4\n")
    Path("in.json").write_text('{"age": [[30], [4]], "city": ["Oslo", "Lima"]}', "utf-8-sig")
    Path("rows.json").write_text('[{"age": [30], "city": "Oslo"}, {"age": [4], "city": "Lima"}]')
    for file in ("in.csv", "in.json", "rows.json"):
        assert fed(file, **inputs) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1,", "not valid JSON"),
        ("[" * 5000, "not valid JSON"),
        ('{"x": 1, "x": 2}', "same key twice"),
        ("[[1], [1, 2]]", "unequal length"),
        ("[1, null]", "a null"),
        ('["one"]', "'one' is not a number"),
        ('[{"x": [1, 2]}, {"y": 1}]', "record 2: in column 'x', the value is missing"),
    ],
    ids=lambda value: value[:20],
)
def test_json_that_is_wrong_gets_its_cause(text, message):
    with pytest.raises(OpError, match=message):
        read(text, file="in.json")


def test_a_default_savez_file_feeds_the_only_input():
    np.savez("in.npz", TABLE)
    assert fed("in.npz", x=(float, None)) == {"x": TABLE}
    with pytest.raises(OpError, match="have no names"):
        fed("in.npz", x=(float, None), y=(float, None))


def test_an_image_gives_its_bytes_or_its_pixels():
    pixels = np.arange(90, dtype=np.uint8).reshape(5, 6, 3)
    Image.fromarray(pixels).save("a.PNG")
    Image.fromarray(pixels[..., 0]).save("grey.png")
    data = Path("a.PNG").read_bytes()
    for option in ("x=a.PNG", "x=@a.PNG", "a.PNG", "@a.PNG"):
        assert fed(option, x=(object, (None,))) == {"x": [data]}
        assert fed(option, x=(np.float32, (None, 5, 6, 3))) == {"x": [pixels.tolist()]}
    assert fed("grey.png", x=(np.uint8, (None, 5, 6))) == {"x": [pixels[..., 0].tolist()]}
    Path("cut.png").write_bytes(data[:40])
    with pytest.raises(OpError, match=r"cut\.png.*damaged"):
        fed("cut.png", x=(np.uint8, None))


def test_text_and_file_names_are_never_taken_for_each_other():
    Path("note").write_bytes(b"hi\0")
    assert fed("x=@note", x=(object, ())) == {"x": b"hi\0"}
    assert fed("x=@note", x=(np.uint8, (None,))) == {"x": [104, 105, 0]}
    assert fed('x="note"', x=(object, (None,))) == {"x": [b"note"]}
    with pytest.raises(OpError, match=r"ambiguous.*x=@note.*x=\"note\""):
        fed("x=note", x=(object, ()))
    for option in ("x=@nobody", "x=typo.csv"):
        with pytest.raises(OpError, match=r"No such file.*for the text itself"):
            fed(option, x=(object, ()))
    with pytest.raises(OpError, match="cannot take the raw bytes"):
        fed("x=@note", x=(float, None))


def write(file, **arrays):
    with writing(file, Path(file), list(arrays)) as writer:
        writer.add({}, arrays)
        writer.finish()


TEXTS = ["=1+1", " @x", "-5", "007", "TRUE", "'=1", "'tis", "a;=b", 'é,"\r\n', "", " a ", "nul\0"]


@pytest.mark.parametrize("file", ["out.npz", "out.csv", "out.json", "out.jsonl"])
@pytest.mark.parametrize(
    "array",
    [
        np.array([text.encode() for text in TEXTS], object),
        np.array([[[0.1, np.inf], [-np.inf, 1e-30]]], np.float32),
        np.array([[1.234], [5.678]]),
        np.array([2**64 - 1, 1], np.uint64),
        np.array([True, False]),
        np.array([1 + 2j]),
        np.array([0.1], ml_dtypes.bfloat16),
        np.array(7, np.int8),
    ],
    ids=lambda array: dtypes.name_of(array.dtype),
)
def test_results_can_be_fed_again(file, array):
    write(file, x=array)
    assert fed(file, x=(array.dtype, array.shape)) == {"x": array.tolist()}


def test_text_stays_text_in_a_spreadsheet():
    write("out.csv", **{"=y": np.array([text.encode() for text in TEXTS[:8]], object)})
    assert Path("out.csv").read_text().splitlines() == [
        f'"{text}"'
        for text in ["'=y", "'=1+1", "' @x", "'-5", "'007", "'TRUE", "''=1", "'tis", "a;=b"]
    ]


@pytest.mark.parametrize(
    ("file", "arrays", "message"),
    [
        ("out.csv", {"a": np.ones(2), "b": np.ones(3)}, "same number of rows"),
        ("out.json", {"a": np.array([b"\xff"], object)}, "not text"),
        ("out.npy", {"a": np.array([b"a\0"], object)}, "would drop the last NULs"),
        ("out.txt", {"a": np.ones(2)}, "ending must be one of"),
        ("csv", {"a": np.ones(2)}, "ending must be one of"),
    ],
)
def test_what_a_format_cannot_hold_is_not_written(file, arrays, message):
    with pytest.raises(OpError, match=message):
        write(file, **arrays)
    assert list(Path().iterdir()) == []


def test_a_run_reads_and_writes_them(command):
    with saved_as("g.pb"):
        x = zrt.placeholder(np.float32, (None, 2), name="x")
        named("y", x / 10), named("top", x.argmax(1))
    Path("in.csv").write_text("a;b\n1;2\n4;nan\n")
    assert command("run", "g.pb", "--feed", "in.csv", "--out", "o.CSV") == (0, "", "")
    with open("o.CSV", newline="") as file:
        rows = [["y[0]", "y[1]", "top"], ["0.1", "0.2", "1"], ["0.4", "nan", "1"]]
        assert list(csv.reader(file)) == rows
    write("o.json", y=np.array([0.5, np.nan]), n=np.array(1))
    assert json.loads(Path("o.json").read_text()) == {"y": [0.5, "NaN"], "n": 1}


@pytest.mark.parametrize("text", ["MARCH1", "Sep 2", "#N/A", "€5"])
def test_text_that_looks_like_a_date_an_error_or_money_stays_text(text):
    write("out.csv", x=np.array([text.encode()], object))
    assert Path("out.csv").read_text("utf-8-sig").splitlines()[1] == f'"\'{text}"'
    assert fed("x=out.csv", x=(object, (None,))) == {"x": [text.encode()]}
