import numpy as np
import pytest
from google.protobuf import text_format

from zrt.framework import dtypes, errors, varint
from zrt.framework.tensor_proto import from_array, to_array
from zrt.proto.graph_pb2 import TensorProto

NUMERIC = [d for d in dtypes.BY_NAME.values() if not d.hasobject]


def tensor(dtype, shape, fields=""):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return text_format.Parse(f"dtype: DT_{dtype} tensor_shape {{ {dims} }} {fields}", TensorProto())


@pytest.mark.parametrize("dtype", NUMERIC, ids=dtypes.name_of)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_round_trip(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    np.testing.assert_array_equal(to_array(from_array(array)), array, strict=True)


def test_big_endian_and_text_arrays_are_converted():
    assert to_array(from_array(np.array([1, 2], ">i4"))).tolist() == [1, 2]
    assert to_array(from_array(np.array(["é", ""]))).tolist() == ["é".encode(), b""]


@pytest.mark.parametrize(
    ("proto", "expected"),
    [
        (tensor("FLOAT", [4], "float_val: [1, 2]"), [1, 2, 2, 2]),
        (tensor("INT64", [2], "int64_val: [1, 2, 3]"), [1, 2]),
        (tensor("DOUBLE", [2]), [0, 0]),
        (tensor("STRING", [2]), [b"", b""]),
        (tensor("STRING", [3], r'string_val: ["a", "b\000"]'), [b"a", b"b\0", b"b\0"]),
        (tensor("STRING", [2], r'tensor_content: "\001\002abc"'), [b"a", b"bc"]),
        (tensor("HALF", [], "half_val: 0x3e00"), 1.5),
        (tensor("BFLOAT16", [], "half_val: 0xbfc0"), -1.5),
        (tensor("UINT8", [1], "int_val: 200"), [200]),
        (tensor("INT16", [1], "int_val: -3"), [-3]),
        (tensor("UINT64", [1], f"uint64_val: {2**64 - 1}"), [2**64 - 1]),
        (tensor("COMPLEX64", [3], "scomplex_val: [1, 2, 3, 4]"), [1 + 2j, 3 + 4j, 3 + 4j]),
        (tensor("INT8", [1], r'tensor_content: "\007" int_val: 1'), [7]),
    ],
)
def test_values(proto, expected):
    array = to_array(proto)
    assert array.tolist() == expected
    assert not array.flags.writeable


def test_a_large_splat_takes_no_memory():
    array = to_array(tensor("FLOAT", [50_000, 5_000], "float_val: 3"))
    assert array.strides == (0, 0)
    assert array[-1, -1] == 3


@pytest.mark.parametrize(
    ("proto", "error", "message"),
    [
        (tensor("FLOAT", [10**6, 10**6]), errors.ResourceExhaustedError, "limit is 34,359"),
        (
            tensor("FLOAT", [10**9], "float_val: [1, 2]"),
            errors.ResourceExhaustedError,
            "limit is 2,147",
        ),
        (tensor("FLOAT", [2**62, 2**62, 0]), errors.InvalidArgumentError, "too many elements"),
        (tensor("FLOAT", [1] * 65), errors.InvalidArgumentError, "65 axes"),
        (tensor("FLOAT", [-1]), errors.InvalidArgumentError, "fully known"),
        (
            tensor("FLOAT", [2], 'tensor_content: "abcd"'),
            errors.InvalidArgumentError,
            "takes 8 bytes",
        ),
        (
            tensor("STRING", [10**12], 'tensor_content: "a"'),
            errors.InvalidArgumentError,
            "lengths are malformed",
        ),
        (
            tensor("STRING", [1], r'tensor_content: "\005a"'),
            errors.InvalidArgumentError,
            "do not add up",
        ),
        (
            tensor("COMPLEX64", [1], "scomplex_val: 1"),
            errors.InvalidArgumentError,
            "no imaginary part",
        ),
        (tensor("INVALID", []), errors.InvalidArgumentError, "no dtype"),
        (tensor("VARIANT", []), errors.UnimplementedError, "type variant"),
        (tensor("INT4", []), errors.UnimplementedError, "DataType 29"),
    ],
)
def test_refusals(proto, error, message):
    with pytest.raises(error, match=message):
        to_array(proto)


def test_varints():
    numbers = [0, 127, 128, 300, 2**64 - 1]
    data = b"".join(map(varint.encode, numbers))
    assert data[:6] == b"\x00\x7f\x80\x01\xac\x02"
    assert varint.read_many(data + b"rest", 0, 5) == (numbers, len(data))
    with pytest.raises(ValueError, match="too long"):
        varint.read_many(b"\xff" * 11 + b"\0", 0, 1)
