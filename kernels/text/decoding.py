"""Reading numbers, raw bytes, base64, CSV records and tensors out of strings."""

from __future__ import annotations

import base64
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from zrt.framework import tensor_proto
from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import BOOL, FLOAT32, STRING, Array, DType, name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import scalar, shape_of
from zrt.kernels.registry import kernel
from zrt.kernels.text.string_arrays import each, tensor_of
from zrt.proto.graph_pb2 import TensorProto


def _read_float(text: bytes) -> float:
    return float.fromhex(text.decode()) if b"x" in text or b"X" in text else float(text)


def number_reader(dtype: DType) -> Callable[[bytes], float]:
    parse = _read_float if dtype.kind == "f" else int
    limits = None if dtype.kind == "f" else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)

    def read(text: bytes) -> float:
        try:
            number = parse(text)
            if b"_" not in text and (limits is None or number in limits):
                return number
        except ValueError:
            pass
        raise InvalidArgumentError(f"{text!r:.80} is not a valid {name_of(dtype)}.")

    return read


@kernel("StringToNumber", inputs=["string_tensor: string"], outputs=["output: out_type"])
def string_to_number(value: Array, *, out_type: DType = FLOAT32) -> Array:
    return each(number_reader(out_type), value, out_type)


def _from_bytes(
    items: list[bytes], shape: Sequence[int], size: int, dtype: DType, little_endian: bool
) -> Array:
    """Read strings that are all `size` bytes long."""
    if dtype.hasobject or size % dtype.itemsize:
        raise InvalidArgumentError(f"{size} bytes do not hold a whole number of {name_of(dtype)}.")
    data = b"".join(items)
    numbers = np.frombuffer(data, np.uint8) != 0 if dtype == BOOL else np.frombuffer(data, dtype)
    return (numbers if little_endian else numbers.byteswap()).reshape(
        *shape, size // dtype.itemsize
    )


@kernel("DecodeRaw", inputs=["bytes: string"], outputs=["output: out_type"])
def decode_raw(value: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    items = value.ravel().tolist()
    lengths = set(map(len, items))
    if len(lengths) > 1:
        raise InvalidArgumentError(
            f"The strings must have one length, not {min(lengths)} to {max(lengths)} bytes."
        )
    return _from_bytes(items, value.shape, max(lengths, default=0), out_type, little_endian)


@kernel(
    "DecodePaddedRaw",
    inputs=["input_bytes: string", "fixed_length: int32"],
    outputs=["output: out_type"],
)
def decode_padded_raw(
    value: Array, fixed_length: Array, *, out_type: DType, little_endian: bool = True
) -> Array:
    size = scalar(fixed_length, "fixed_length")
    if size < 1:
        raise InvalidArgumentError(f"fixed_length must be positive, but is {size}.")
    items = [item[:size].ljust(size, b"\0") for item in value.flat]
    return _from_bytes(items, value.shape, size, out_type, little_endian)


@kernel("EncodeBase64", inputs=["input: string"], outputs=["output: string"])
def encode_base64(value: Array, *, pad: bool = False) -> Array:
    return each(lambda item: base64.urlsafe_b64encode(item).rstrip(b"" if pad else b"="), value)


def _decode_base64(text: bytes) -> bytes:
    digits = text.removesuffix(b"=").removesuffix(b"=") if len(text) % 4 == 0 else text
    if len(digits) % 4 == 1 or not re.fullmatch(rb"[\w-]*", digits):
        raise InvalidArgumentError(f"{text!r:.80} is not URL-safe base64.")
    return base64.urlsafe_b64decode(digits + b"==")


@kernel("DecodeBase64", inputs=["input: string"], outputs=["output: string"])
def decode_base64(value: Array) -> Array:
    return each(_decode_base64, value)


def _csv_fields(record: bytes, delimiter: bytes, quoting: bool) -> Iterator[bytes]:
    """The `csv` module would accept the stray quotes and line breaks that are errors here."""
    mark = re.escape(delimiter)
    quoted = rb'"((?:[^"]++|"")*+)"' if quoting else rb"((?!))"
    plain = rb"([^%s\r\n%s]*+)" % (mark, b'"' if quoting else b"")
    field = re.compile(rb"[\r\n]*+(?:%s|%s)(%s|\Z)" % (quoted, plain, mark))
    place, more = 0, bool(record)
    while more:
        match = field.match(record, place)
        if match is None:
            raise InvalidArgumentError(f"Record {record!r:.80} has a stray quote or line break.")
        yield match[2] if match[1] is None else match[1].replace(b'""', b'"')
        place, more = match.end(), bool(match[3])


def _csv_column(
    fields: Sequence[bytes], default: Array, missing: bytes, shape: Sequence[int], column: int
) -> Array:
    if default.ndim > 1 or default.size > 1:
        raise InvalidArgumentError(
            f"Field {column} may have one default at most, not {shape_of(default)}."
        )
    read = bytes if default.dtype == STRING else number_reader(default.dtype)
    absent = (b"", missing)
    if not default.size and any(field in absent for field in fields):
        raise InvalidArgumentError(f"Field {column} is required, but a record lacks it.")
    items = (default.item() if field in absent else read(field) for field in fields)
    return tensor_of(items, shape, default.dtype)


@kernel(
    "DecodeCSV",
    inputs=["records: string", "record_defaults: list(OUT_TYPE)"],
    outputs=["output: list(OUT_TYPE)"],
)
def decode_csv(
    records: Array,
    defaults: Sequence[Array],
    *,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] = (),
) -> list[Array]:
    delimiter = bytes_of(field_delim)
    if len(delimiter) != 1:
        raise InvalidArgumentError(f"Attr 'field_delim' must be one byte, not {field_delim!r}.")
    if any(before >= after for before, after in itertools.pairwise([-1, *select_cols])):
        raise InvalidArgumentError(f"Attr 'select_cols' must rise from 0 up, not {select_cols}.")
    rows = []
    for number, record in enumerate(records.flat):
        fields = _csv_fields(record, delimiter, use_quote_delim)
        row = list(itertools.islice(fields, select_cols[-1] + 1 if select_cols else None))
        if select_cols:
            row = [row[column] for column in select_cols if column < len(row)]
        if len(row) != len(defaults):
            raise InvalidArgumentError(
                f"Record {number} has {len(row)} fields, but {len(defaults)} are expected."
            )
        rows.append(row)
    missing = bytes_of(na_value)
    return [
        _csv_column([row[column] for row in rows], default, missing, records.shape, column)
        for column, default in enumerate(defaults)
    ]


@kernel("SerializeTensor", inputs=["tensor: T"], outputs=["serialized: string"])
def serialize_tensor(value: Array) -> bytes:
    return tensor_proto.from_array(value).SerializeToString()


@kernel("ParseTensor", inputs=["serialized: string"], outputs=["output: out_type"])
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    try:
        proto = TensorProto.FromString(scalar(serialized, "serialized"))
    except DecodeError:
        raise InvalidArgumentError("The string is not a serialized tensor.") from None
    value = tensor_proto.to_array(proto)
    if value.dtype != out_type:
        raise InvalidArgumentError(
            f"The serialized tensor is {name_of(value.dtype)}, not {name_of(out_type)}."
        )
    return value
