"""Running one op on plain Python values, and tables of such calls."""

import numpy as np
import pytest

from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.kernels import OPS
from zrt.kernels.invoke import invoke


def tensor(value, dtype=None):
    """A read-only tensor. Python's ints become int32, its floats float32, its bytes strings."""
    if dtype is None:
        guess = np.asarray(value).dtype
        plain = {"i": np.int32, "f": np.float32, "S": object}
        dtype = guess if hasattr(value, "dtype") else plain.get(guess.kind, guess)
    array = np.array(value, dtype)
    array.flags.writeable = False
    return array


def int64(value):
    return tensor(value, np.int64)


def run(op, *operands, context=None, **attrs):
    """The op's outputs, which must have their declared types. A list input is one operand."""
    definition, flat = OPS[op], []
    for arg, operand in zip(definition.inputs, operands, strict=True):
        items = [tensor(item, arg.fixed_type) for item in (operand if arg.is_list else [operand])]
        if arg.is_mixed_list:
            attrs[arg.type_attr] = tuple(item.dtype for item in items)
        elif arg.is_list:
            attrs[arg.count_attr] = len(items)
        flat += items
    attrs = definition.complete(attrs, [item.dtype for item in flat])
    outputs = invoke(Node("n", op, attrs=attrs), flat, context)
    assert tuple(output.dtype for output in outputs) == definition.output_types(attrs)
    return outputs


def case(op, *operands, gives, **attrs):
    """`gives` is the one output, a tuple of them, or words from an InvalidArgumentError."""
    return pytest.param((op, operands, attrs, gives), id=op)


def check(call):
    op, operands, attrs, gives = call
    if isinstance(gives, str):
        with pytest.raises(errors.InvalidArgumentError, match=gives):
            run(op, *operands, **attrs)
        return
    expected = gives if isinstance(gives, tuple) else (gives,)
    for output, value in zip(run(op, *operands, **attrs), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(output), tensor(value, output.dtype), strict=True)
