"""What is read and written does not depend on the format, on where a file is cut, or on Arrow."""

import contextlib
import csv
import gzip
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import zrt
from tests.cli.graphs import named, saved_as
from zrt.cli import arrow, cells
from zrt.cli.inputs import records
from zrt.cli.inputs.feeds import Feeds, Settings
from zrt.cli.inputs.parsing import read_records
from zrt.cli.model import Model
from zrt.cli.outputs import csv_text
from zrt.framework.errors import OpError

seeded = settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def limits(piece_bytes=records.PIECE_BYTES, uses_arrow=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "PIECE_BYTES", piece_bytes)
        patch.setattr(arrow, "MIN_CELLS", 1 if uses_arrow else sys.maxsize)
        yield


def model_with(**inputs):
    with saved_as("g.pb"):
        for name, (dtype, shape) in inputs.items():
            named(f"{name}_out", zrt.placeholder(dtype, shape, name=name))
    return Model("g.pb", None, ())


def rows_of(file, model, keep=()):
    """For each record, its line, and then its values and kept cells, or else its cause."""
    found = []
    with contextlib.ExitStack() as stack:
        [source] = Feeds(model, [file], Settings(keep), stack).sources
        source.is_costly = False  # threads start sooner than processes
        for chunk in read_records(source, stack):
            kept = [cells.texts_of(column) for column in chunk.kept.values()]
            for row, place in enumerate(chunk.places):
                if row in chunk.bad:
                    found.append((place, chunk.bad[row].cause))
                    continue
                values = [np.asarray(column[row]).tolist() for column in chunk.values.values()]
                found.append((place, *values, *(column[row] for column in kept)))
    return found


def read(text, shape=(None, 2), dtype=float, file="in.csv", keep=()):
    """The same in every way of reading."""
    Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
    model, outcomes = model_with(x=(dtype, shape)), []
    for size, uses_arrow in [(1 << 20, False), (1 << 20, True), (5, False), (11, True)]:
        with limits(size, uses_arrow):
            outcomes.append(rows_of(file, model, keep))
    assert [repr(outcome) for outcome in outcomes] == [repr(outcomes[0])] * 4
    return outcomes[0]


def missing(column):
    return f"in column {column}, the value is missing."


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_empty_row_is_a_record_unless_only_such_rows_follow(end):
    text = "Title,\n,\na,b\n,\n1,2\n\n,\n3,4\n,\n\n , \n".replace("\n", end)
    assert read(text) == [(4, missing(1)), (5, [1, 2]), (7, missing(1)), (8, [3, 4])]
    assert read(",\n1,2\n".replace("\n", end)) == [(1, missing(1)), (2, [1, 2])]
    column = "\nx\n\n1\n\n2\n\n\n".replace("\n", end)
    assert read(column, (None,)) == [(3, missing(1)), (4, 1), (5, missing(1)), (6, 2)]
    assert read(column, (None,), object) == [(3, ""), (4, "1"), (5, ""), (6, "2")]


def test_a_first_record_with_no_number_is_not_taken_for_the_header():
    bad = "in column 1, 'oops' is not a number."
    assert read("Sales\n2nd half\na,b\noops,oops\n1,2\n") == [(4, bad), (5, [1, 2])]
    assert read("Sales\n\nprice\noops\n1\n", (None,)) == [(4, bad), (5, 1)]
    assert read(",a,b\nfirst,,\nsecond,1,2\n") == [(2, missing(2)), (3, [1, 2])]


def test_a_bad_row_takes_no_other_with_it():
    rows = [
        '"open,1,2',
        "a,1,2",
        '"b\n,",3,4',
        '5" disk,5,6',
        "c,7",
        "d,1,2,3",
        "\udce9,1,2",
        "e,8,9",
    ]
    text = "\n".join(["id,p,q", *rows]).encode(errors="surrogateescape")
    assert read(text, keep=["id"]) == [
        (2, "a quoted cell does not end at a delimiter. Check its quotes."),
        (3, [1, 2], "a"),
        (4, [3, 4], "b\n,"),
        (6, [5, 6], '5" disk'),
        (7, "it has 2 cells, but line 1 has 3."),
        (8, "it has 4 cells, but line 1 has 3."),
        (9, "it is not UTF-8. Save the file as CSV UTF-8."),
        (10, [8, 9], "e"),
    ]


def test_a_late_cell_settles_the_decimal_mark():
    early = "a;b\n" + "1,234;5\n" * 250
    assert read(early + "1,5;2\n")[::250] == [(2, [1.234, 5]), (252, [1.5, 2])]
    for late in ("", "1,5;2\n1.5;2\n"):
        with pytest.raises(OpError, match="line 2: in column 1, '1,234' is not clearly"):
            read(early + late)


def test_a_mark_between_thousands_costs_only_its_record():
    first, second = read("a;b\n1,5;2\n1.000,5;2.000,5\n")
    assert first == (2, [1.5, 2]) and "'1.000,5' is not clearly a number" in second[1]


def test_a_heading_above_one_decimal_comma_is_not_two_numbers():
    with pytest.raises(OpError, match="may be a decimal mark"):
        read("price\n0,125\n", (None,))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("in.csv", "7e4,1\n1,inf"),
        ("in.jsonl", '{"a": 7e4, "b": 1}\n{"a": 1, "b": "inf"}'),
        ("in.jsonl", "[70000, 1]\n[1, Infinity]"),
    ],
)
def test_a_number_does_not_become_infinite(file, text):
    (_, cause), good = read(text, dtype=np.float16, file=file)
    assert cause.endswith("70000 is too large for float16.") and good == (2, [1, np.inf])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_read_by_its_mark(encoding):
    text = "\ufeffid\ta\tb\r\n\N{GRINNING FACE}é\t1\t2\r\n007\t3\t4\r\n".encode(encoding)
    expected = [(2, [1, 2], "\N{GRINNING FACE}é"), (3, [3, 4], "007")]
    assert read(text, keep=["id"]) == read(gzip.compress(text), keep=["id"]) == expected
    with pytest.raises(OpError, match="damaged or truncated"):
        read(text[:-1], keep=["id"])


SPELLINGS = ["1", "-2", " 3 ", "+4", "0x1F", "1e3", "2.0", ".5", "5.", "nan", "-inf", "nan(1)", ""]
SPELLINGS += ["TRUE", "1_0", "1,5", "5,", "1,234", "300", str(2**63), "\N{MINUS SIGN}1", "1e", "1d"]


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64, bool])
@pytest.mark.parametrize("usual", ["1", "1.5", "1,5"])
def test_arrow_reads_a_number_as_python_does(dtype, usual):
    pytest.importorskip("pyarrow")
    from zrt.cli.inputs.numbers import Notation, parse_column

    notation = Notation().decided_by([usual])
    for text in SPELLINGS:
        ours, theirs = (
            parse_column(make([text, "1"]), np.dtype(dtype), notation)
            for make in (list, arrow.from_texts)
        )
        assert repr(ours[:2]) == repr(theirs[:2]), text


TEXTS = st.text(' ,;"\r\n\\é=a0', max_size=5)
ROWS = st.lists(st.tuples(TEXTS, st.floats(allow_nan=False), st.integers(-9, 9)), min_size=1)


@pytest.mark.slow
@seeded
@given(ROWS, st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_a_table_is_the_same_in_each_format(rows, quoting):
    labels, text = ["id", "a", "b"], io.StringIO()
    csv.writer(text, quoting=quoting).writerows([labels, *rows])
    objects = [dict(zip(labels, row, strict=True)) for row in rows]
    lines = "\ufeff" + "\r\n".join(map(json.dumps, objects))
    files = {"in.csv": text.getvalue(), "in.json": json.dumps(objects), "in.jsonl": lines}
    files["in.csv.gz"] = gzip.compress(text.getvalue().encode("utf-8-sig"))
    for file, content in files.items():
        found = read(content, file=file, keep=["id"])
        assert [row[1:] for row in found] == [([a, b], name) for name, a, b in rows], file


def test_json_records_go_to_the_inputs_as_columns_do():
    model = model_with(age=(np.int32, (None, 1)), city=(object, (None,)))
    Path("in.csv").write_text("id,City,age\n1,Oslo,30\n2,,4\n3,7,\n")
    objects = [{"id": 1, "City": "Oslo", "age": 30}, {"age": "4", "City": None}, {"City": 7}]
    Path("in.json").write_text(json.dumps(objects))
    for file, column in (("in.csv", 3), ("in.json", "'age'")):
        found = [row[1:] for row in rows_of(file, model)]
        assert found == [([30], "Oslo"), ([4], ""), (missing(column),)]


def test_each_bad_line_of_json_gets_its_cause():
    lines = ['{"x": [1, NaN]}', "", '{"x": [1', '{"x": [1, null]}', '{"x": [1], "x": [2]}', "{}"]
    found = read("\n".join([*lines, '{"x": [3, "4"], "at": "12:00"}']), file="in.jsonl")
    assert repr([(int(place), rest) for place, rest in found]) == repr(
        [
            (1, [1.0, np.nan]),
            (3, "it is not valid JSON: Expecting ',' delimiter."),
            (4, "in column 'x', no tensor can hold a null."),
            (5, "it is not valid JSON: an object has the same key twice."),
            (6, missing("'x'")),
            (7, [3.0, 4.0]),
        ]
    )
    twice = '{"a": 1, "b": 2, "at": "1:2"}\n{"a": 1, "b": 2, "a": 3, "at": ""}\n'
    assert "twice" in read(twice, file="in.jsonl", keep=["at"])[1][1]
    assert read("[1, 2]\n[3, 4]\n", file="in.jsonl") == [(1, [1, 2]), (2, [3, 4])]


def test_parquet_has_typed_columns_lists_and_an_index():
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    model = model_with(x=(np.int32, (None, 2)))
    table = {"id": ["007", "b", None], "p": [1.0, 2.5, 3.0], "q": ["4", "5", None]}
    pandas.DataFrame(table, index=[5, 9, 6]).astype({"id": "category"}).to_parquet("in.parquet")
    assert rows_of("in.parquet", model, ["id"]) == [
        (1, [1, 4], "007"),
        (2, "in column 'p', '2.5' is not a whole number with all its digits."),
        (3, missing("'q'")),
    ]
    pandas.DataFrame({"other": [1, 2], "x": [[1, 2], [3, 4]]}).to_parquet("in.parquet")
    assert rows_of("in.parquet", model) == [(1, [1, 2]), (2, [3, 4])]


@pytest.mark.parametrize("file", ["in.csv.gz", "in.parquet"])
def test_a_truncated_file_is_an_error(file):
    pytest.importorskip("pyarrow")
    with pytest.raises(OpError, match=r"damaged or truncated|cannot be read as Parquet"):
        read(gzip.compress(b"1,2\n" * 1000)[:-9], file=file)


def test_parquet_without_arrow_names_the_extra(monkeypatch):
    monkeypatch.setattr(arrow, "load", lambda: None)
    with pytest.raises(OpError, match=r"pip install 'zrt-runtime\[arrow\]'"):
        read("", file="in.parquet")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint8, bool])
def test_arrow_writes_the_same_text_as_python(dtype):
    pytest.importorskip("pyarrow")
    generator = np.random.default_rng(0)
    edges = np.outer(10.0 ** np.arange(-12, 18), [1, -1, 0.99999999, 1.5]).ravel()
    values = generator.normal(size=2000) * 10.0 ** generator.integers(-14, 18, 2000)
    with np.errstate(all="ignore"):
        table = np.r_[0, -0.0, np.nan, np.inf, edges, values].astype(dtype).reshape(-1, 2)
    kept = {"id": arrow.from_texts([f"0{row}" for row in range(len(table))])}
    kept["note"] = arrow.from_texts(['=1+"é"', None] * (len(table) // 2))
    with limits(uses_arrow=True):
        theirs = csv_text.rows_of(kept, {"y": table})
    with limits(uses_arrow=False):
        assert theirs.splitlines() == csv_text.rows_of(kept, {"y": table}).splitlines()


def test_only_a_formula_is_escaped_in_a_kept_column():
    harmless = ["007", "-5", "+1.5e3", "-1,5", "-", "TRUE", "1-2", "'=1", "2024-01-02", "a=b", ""]
    assert list(map(cells.escape_formula, harmless)) == harmless
    for text in ["=1+1", " =A1", "\t@SUM(1)", "+1-555-0100", "-2+3", "-A1", "-1\n=2"]:
        assert cells.escape_formula(text) == f"'{text}"
