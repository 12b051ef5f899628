import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, int64, run
from zrt.framework.dtypes import INT32, INT64, STRING

WORD = "héé".encode()
NGRAMS = {"separator": " ", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": True}
UINT16 = np.dtype(np.uint16)

STRINGS = [
    case("StringJoin", [[b"a", b"b"], b"c\0"], separator="-", gives=[b"a-c\0", b"b-c\0"]),
    case("StringJoin", [[b"a", b"b"], [b"c"]], gives="of one shape"),
    case("ReduceJoin", [[b"a", b"b"], [b"c", b"d"]], [0, 1], gives=b"acbd"),
    case("ReduceJoin", [[b"a", b"b"]], [-1], keep_dims=True, separator=",", gives=[[b"a,b"]]),
    case("UnsortedSegmentJoin", [b"a", b"b", b"c"], [2, 0, 2], 3, gives=[b"b", b"", b"ac"]),
    case("StringLength", WORD, gives=5),
    case("StringLength", WORD, unit="UTF8_CHAR", gives=3),
    case("Substr", b"hello", [1, -2], [2, 9], gives=[b"el", b"lo"]),
    case("Substr", WORD, -2, 1, unit="UTF8_CHAR", gives="é".encode()),
    case("Substr", b"ab", 3, 1, gives="out of range"),
    case("StringStrip", b" a b\n", gives=b"a b"),
    case("StringUpper", WORD, gives="Héé".encode()),
    case("StringLower", "É".encode(), encoding="utf-8", gives="é".encode()),
    case("StringSplit", [b"a,;b", b""], b",;", gives=([[0, 0], [0, 1]], [b"a", b"b"], [2, 2])),
    case("StringSplit", [b"ab"], b"", gives=([[0, 0], [0, 1]], [b"a", b"b"], [1, 2])),
    case("StringSplitV2", [b"<>a"], b"<>", gives=([[0, 0], [0, 1]], [b"", b"a"], [1, 2])),
    case(
        "StringSplitV2",
        [b" a b c"],
        b"",
        maxsplit=1,
        gives=([[0, 0], [0, 1]], [b"a", b"b c"], [1, 2]),
    ),
    case(
        "StringNGrams",
        [b"a", b"b"],
        [0, 2],
        ngram_widths=(2,),
        pad_width=-1,
        **NGRAMS,
        gives=([b"< a", b"a b", b"b >"], [0, 3]),
    ),
    case(
        "StringNGrams",
        [b"a"],
        [0, 0, 1],
        ngram_widths=(3,),
        pad_width=0,
        **NGRAMS,
        gives=([b"a"], [0, 0, 1]),
    ),
    case(
        "UnicodeDecodeWithOffsets",
        [b"\xc3\xa9\xe2\x82a"],
        input_encoding="UTF-8",
        gives=([0, 3], [0xE9, 0xFFFD, 0x61], [0, 2, 4]),
    ),
    case("UnicodeDecode", b"\xff", input_encoding="UTF-8", errors="strict", gives="decode"),
    case(
        "UnicodeEncode",
        [0xE9, -1, 0x61],
        [0, 2, 3],
        output_encoding="UTF-8",
        errors="ignore",
        gives=["é".encode(), b"a"],
    ),
]

REGEXES = [
    case("StaticRegexReplace", b"a, b!", pattern="[[:punct:]]", rewrite="", gives=b"a b"),
    case("StaticRegexReplace", b"baac", pattern="a*", rewrite="-", gives=b"-b-c-"),
    case("RegexReplace", b"abab", b"(a)(x)?", rb"\1\2\\", replace_global=False, gives=rb"a\bab"),
    case("RegexReplace", b"a", b"(", b"", gives="Invalid pattern"),
    case("RegexFullMatch", [WORD, b"h1"], rb"\pL+", gives=[True, False]),
    # A backtracking engine would never finish this one.
    case("StaticRegexFullMatch", b"a" * 10_000, pattern="(a+)+b", gives=False),
]

FORMATS = [
    case("AsString", [1.5, np.inf], width=6, precision=2, fill="0", gives=[b"001.50", b"   inf"]),
    case("AsString", 1234.5, scientific=True, precision=1, gives=b"1.2e+03"),
    case("AsString", [True], gives=[b"true"]),
    case("AsString", 1, precision=2, gives="do not apply"),
    case(
        "StringFormat",
        [np.arange(9), 0.1],
        template="%s, %s",
        summarize=2,
        gives=b"[0 1 ... 7 8], 0.1",
    ),
    case("StringFormat", [[[b"a\n"], [b"b"]]], gives=b'[["a\\n"]\n ["b"]]'),
    case("StringFormat", [1, 2], gives="1 placeholders"),
    case("StringFormat", [np.ones((2, 2), np.complex64)], gives=b"[? ? ?...]"),
]

DECODINGS = [
    case("StringToNumber", [b" 1.5 ", b"-inf", b"0x10"], gives=[1.5, -np.inf, 16]),
    case("StringToNumber", b"1_0", gives="not a valid float32"),
    case("StringToNumber", b"2147483648", out_type=INT32, gives="not a valid int32"),
    case("DecodeRaw", [b"\1\0"], out_type=UINT16, little_endian=False, gives=[[256]]),
    case("DecodeRaw", [b"ab", b"abcd"], out_type=UINT16, gives="one length"),
    case("DecodeRaw", b"abc", out_type=UINT16, gives="whole number"),
    case("DecodePaddedRaw", [b"\1", b"\1\1\1"], 2, out_type=UINT16, gives=[[1], [257]]),
    case("EncodeBase64", b"\xfb\xff", gives=b"-_8"),
    case("DecodeBase64", [b"-_8", b"-_8="], gives=[b"\xfb\xff"] * 2),
    case("DecodeBase64", b"+/8=", gives="URL-safe"),
    case("DecodeCSV", [b'1,"a,""b",'], [[0], [b""], [2.5]], gives=([1], [b'a,"b'], [2.5])),
    case("DecodeCSV", b"x;NA;y", [7], field_delim=";", na_value="NA", select_cols=(1,), gives=7),
    case("DecodeCSV", b"1,", [[0], int64([])], gives="Field 1 is required"),
    case("DecodeCSV", b"1,2", [[0]], gives="has 2 fields"),
    case("DecodeCSV", b'a"b', [[b""]], gives="stray quote"),
    case("ParseTensor", b"\xff", out_type=INT32, gives="not a serialized tensor"),
]

# What TensorFlow gives, for lengths that reach each branch of the hashes.
HASHED = [bytes(range(size)) for size in (0, 3, 7, 16, 32, 64, 65, 200)]
FEATURES = [[[0, 0], [0, 1]]], [[b"a", b"b"]], [[2, 2]], [int64([[1], [2]])]
CROSSED = [[0, 0], [0, 1]]
HASHES = [
    case(
        "StringToHashBucketFast",
        HASHED,
        num_buckets=999_983,
        gives=[402619, 36626, 596295, 470853, 962726, 847377, 586031, 258920],
    ),
    case(
        "StringToHashBucket",
        HASHED,
        num_buckets=999_983,
        gives=[671311, 732182, 760267, 551736, 965352, 816301, 594851, 860958],
    ),
    case("StringToHashBucketStrong", b"a", num_buckets=999_983, key=(1, -2), gives=494139),
    case(
        "SparseCross",
        *FEATURES,
        num_buckets=1000,
        hash_key=7,
        out_type=INT64,
        gives=(CROSSED, [477, 852], [2, 2]),
    ),
    case(
        "SparseCross",
        *FEATURES,
        num_buckets=0,
        hash_key=0,
        out_type=STRING,
        gives=(CROSSED, [b"a_X_1", b"b_X_1"], [2, 2]),
    ),
]


@pytest.mark.parametrize("call", [*STRINGS, *REGEXES, *FORMATS, *DECODINGS, *HASHES])
def test_op(call):
    check(call)


def test_a_serialized_tensor_parses_back():
    (serialized,) = run("SerializeTensor", [[1, 2]])
    check(("ParseTensor", (serialized,), {"out_type": INT32}, [[1, 2]]))
    check(("ParseTensor", (serialized,), {"out_type": INT64}, "is int32, not int64"))
