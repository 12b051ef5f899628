import codecs
import gzip
import zlib

import numpy as np
import pytest

from tests.kernels.data.support import i64, read_all, text
from zrt import errors
from zrt.kernels.data import records

# What tf.io.TFRecordWriter writes for RECORDS.
RECORDS = [b"one", b"", b"\0\xff\n"]
TF_RECORDS = bytes.fromhex(
    "0300000000000000b099490e6f6e65014055080000000000000000"
    "29039807d8ea82a20300000000000000b099490e00ff0aa33b0602"
)
COMPRESSORS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}


@pytest.fixture
def files(tmp_path):
    def write(*contents):
        for index, data in enumerate(contents):
            (tmp_path / str(index)).write_bytes(data)
        return np.array([bytes(tmp_path / str(index)) for index in range(len(contents))], object)

    return write


def tf_records(names, compression="", offsets=None):
    return read_all(records.tf_records(names, text(compression), i64(0), offsets))


def csv(names, defaults, header=False, delimiter=",", missing="", select=(), exclude=()):
    defaults = [np.array(*default) for default in defaults]
    settings = np.bool_(header), text(delimiter), np.True_, text(missing)
    columns = np.array(select, i64), defaults, np.array(exclude, i64)
    return read_all(records.csv_records(names, text(""), i64(0), *settings, *columns))


def assert_error(item, kind, words):
    assert type(item) is kind and words in item.message, item


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_each_kind_of_file_reads_plain_or_compressed(files, compression):
    compress, name = COMPRESSORS[compression], text(compression)
    assert tf_records(files(compress(TF_RECORDS), compress(b"")), compression) == RECORDS
    long = b"x" * 200_000
    names = files(compress(b"a\r\n\n" + long) + compress(b"\nlast"), compress(b"b\n"))
    assert read_all(records.text_lines(names, name, i64(0))) == [b"a", b"", long, b"last", b"b"]
    sizes = i64(1), i64(2), i64(3), i64(0)
    fixed = records.fixed_length_records(files(compress(b"<a\0cd>>>")), *sizes, name)
    assert read_all(fixed) == [b"a\0", b"cd"]


def test_tf_records_start_at_their_offsets(files):
    assert tf_records(files(TF_RECORDS), offsets=np.array([19])) == RECORDS[1:]


def test_any_damage_to_a_tf_record_is_an_error_and_the_next_file_is_read(files):
    ends = [19, 35]
    for place in range(len(TF_RECORDS)):
        changed = TF_RECORDS[:place] + bytes([TF_RECORDS[place] ^ 1]) + TF_RECORDS[place + 1 :]
        whole = sum(end <= place for end in ends)
        for data in [changed] + [TF_RECORDS[:place]] * (place not in (0, *ends)):
            found = tf_records(files(data, TF_RECORDS))
            assert_error(found.pop(whole), errors.DataLossError, f"at byte {[0, *ends][whole]}")
            assert found == RECORDS[:whole] + RECORDS


def test_the_wrong_compression_is_named(files):
    packed = gzip.compress(TF_RECORDS)
    assert_error(*tf_records(files(packed)), errors.DataLossError, "compression_type='GZIP'")
    assert_error(*tf_records(files(TF_RECORDS), "GZIP"), errors.DataLossError, "is not GZIP")
    assert_error(tf_records(files(packed[:-3]), "GZIP")[-1], errors.DataLossError, "cut short")
    assert_error(*tf_records(text("/no/such/file")), errors.NotFoundError, "/no/such/file")


def test_a_file_that_is_not_whole_records_is_refused(files):
    dataset = records.fixed_length_records(files(b"abcde"), i64(0), i64(2), i64(0), i64(0))
    assert_error(*read_all(dataset), errors.InvalidArgumentError, "whole records of 2")


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_byte_order_mark_and_line_ends_change_nothing(files, start, end):
    names = files(start + end.join([b"1,\xc3\xa9", b'2,"a,""b"""', b"NA,", b""]))
    found = csv(names, [([-1], np.int32), ([b"none"], object)], missing="NA")
    assert found == [[1, b"\xc3\xa9"], [2, b'a,"b"'], [-1, b"none"]]
    assert read_all(records.text_lines(names, text(""), i64(0)))[::2] == [b"1,\xc3\xa9", b"NA,"]


def test_csv_columns_are_chosen_and_a_field_may_span_lines(files):
    names = files(b'a;b;c\n"x\ny";skipped;0.5\n')
    defaults = [([], object), ([], np.float32)]
    for columns in ({"select": [0, 2]}, {"exclude": [1]}):
        assert csv(names, defaults, True, ";", **columns) == [[b"x\ny", 0.5]]


def test_a_bad_csv_record_names_its_line_and_the_rest_are_read(files):
    found = csv(files(b'1;2\n\n,2\nx,2\n"1"1,2\n3,4'), [([], np.int32)] * 2)
    causes = ["has 1 fields", "is empty", "is required", "not a valid int32", "quote"]
    for line, cause in enumerate(causes, 1):
        assert_error(found[line - 1], errors.InvalidArgumentError, cause)
        assert found[line - 1].message.startswith(f"Line {line} of")
    assert found[5:] == [[3, 4]]
