"""The ops that parse `Example` and `SequenceExample` messages.

The older forms differ from the V2 ones only in how they are told the keys.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from zrt.framework.attrs import text_of
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.kernels.indexing import check_rank
from zrt.kernels.registry import kernel
from zrt.kernels.text import example_features as read

# One entry an output of the op, each a list with one tensor a feature.
Outputs: TypeAlias = tuple[Sequence[Array], ...]
# One entry a feature: its key, then the other arguments of the function that reads it.
Specs: TypeAlias = list[tuple[Any, ...]]


def _sparse_outputs(prefix: str, count: str) -> list[str]:
    return [
        f"{prefix}sparse_indices: {count} * int64",
        f"{prefix}sparse_values: list({prefix}sparse_types)",
        f"{prefix}sparse_shapes: {count} * int64",
    ]


_DENSE_OUTPUT = "dense_values: list(Tdense)"
_CONTEXT_OUTPUTS = [
    *_sparse_outputs("context_", "Ncontext_sparse"),
    "context_dense_values: list(Tcontext_dense)",
]
_LIST_OUTPUTS = [
    *_sparse_outputs("feature_list_", "Nfeature_list_sparse"),
    "feature_list_dense_values: list(feature_list_dense_types)",
]
_LENGTHS_OUTPUT = "feature_list_dense_lengths: Nfeature_list_dense * int64"


def _keys(*tensors: Array) -> list[str]:
    return [text_of(key) for tensor in tensors for key in tensor.flat]


def _by_output(features: Iterable[Sequence[Array]], count: int) -> Outputs:
    return tuple(zip(*features, strict=True)) or ((),) * count


def _specs(keys: Sequence[str], *details: Sequence[Any]) -> Specs:
    if any(len(items) != len(keys) for items in details):
        raise InvalidArgumentError(
            f"Features {list(keys)} need one each of their types, shapes and defaults, "
            f"but have {[len(items) for items in details]}."
        )
    return list(zip(keys, *details, strict=True))


def _sparse(features: Iterable[tuple[Array, Array, Array]], batched: bool) -> Outputs:
    if not batched:
        features = ((indices[:, 1:], values, shape[1:]) for indices, values, shape in features)
    return _by_output(features, 3)


def _dense(features: Iterable[Array], batched: bool) -> list[Array]:
    return [feature if batched else feature[0, ...] for feature in features]


def _parse_features(batch: read.Features, batched: bool, sparse: Specs, dense: Specs) -> Outputs:
    return (
        *_sparse((read.sparse_feature(batch, *spec) for spec in sparse), batched),
        _dense((read.dense_feature(batch, *spec) for spec in dense), batched),
    )


def _parse_ragged_features(batch: read.Features, ragged: Specs) -> Outputs:
    return _by_output((read.ragged_feature(batch, *spec) for spec in ragged), 2)


def _parse_lists(batch: read.FeatureLists, batched: bool, sparse: Specs, dense: Specs) -> Outputs:
    values, lengths = _by_output((read.dense_feature_list(batch, *spec) for spec in dense), 2)
    return (
        *_sparse((read.sparse_feature_list(batch, *spec) for spec in sparse), batched),
        _dense(values, batched),
        _dense(lengths, batched),
    )


def _examples(serialized: Array) -> read.Features:
    from zrt.proto.example_pb2 import Example

    return [record.features.feature for record in read.parse_records(Example, serialized)]


def _sequence_examples(serialized: Array) -> tuple[read.Features, read.FeatureLists]:
    from zrt.proto.example_pb2 import SequenceExample

    records = read.parse_records(SequenceExample, serialized)
    return (
        [record.context.feature for record in records],
        [record.feature_lists.feature_list for record in records],
    )


@kernel(
    "ParseExampleV2",
    inputs=[
        "serialized: string",
        "names: string",
        "sparse_keys: string",
        "dense_keys: string",
        "ragged_keys: string",
        "dense_defaults: list(Tdense)",
    ],
    outputs=[
        *_sparse_outputs("", "num_sparse"),
        _DENSE_OUTPUT,
        "ragged_values: list(ragged_value_types)",
        "ragged_row_splits: list(ragged_split_types)",
    ],
)
def parse_example_v2(
    serialized: Array,
    _names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: Sequence[Array],
    *,
    sparse_types: Sequence[DType],
    ragged_value_types: Sequence[DType],
    ragged_split_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
) -> Outputs:
    batch = _examples(serialized)
    sparse = _specs(_keys(sparse_keys), sparse_types)
    dense = _specs(_keys(dense_keys), dense_shapes, defaults)
    ragged = _specs(_keys(ragged_keys), ragged_value_types, ragged_split_types)
    return (
        *_parse_features(batch, serialized.ndim > 0, sparse, dense),
        *_parse_ragged_features(batch, ragged),
    )


@kernel(
    "ParseExample",
    inputs=[
        "serialized: string",
        "names: string",
        "sparse_keys: Nsparse * string",
        "dense_keys: Ndense * string",
        "dense_defaults: list(Tdense)",
    ],
    outputs=[*_sparse_outputs("", "Nsparse"), _DENSE_OUTPUT],
)
def parse_example(
    serialized: Array,
    _names: Array,
    sparse_keys: Sequence[Array],
    dense_keys: Sequence[Array],
    defaults: Sequence[Array],
    *,
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
) -> Outputs:
    check_rank(serialized, 1, "serialized")
    sparse = _specs(_keys(*sparse_keys), sparse_types)
    dense = _specs(_keys(*dense_keys), dense_shapes, defaults)
    return _parse_features(_examples(serialized), True, sparse, dense)


@kernel(
    "ParseSingleExample",
    inputs=["serialized: string", "dense_defaults: list(Tdense)"],
    outputs=[*_sparse_outputs("", "num_sparse"), _DENSE_OUTPUT],
)
def parse_single_example(
    serialized: Array,
    defaults: Sequence[Array],
    *,
    sparse_keys: Sequence[str],
    dense_keys: Sequence[str],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
) -> Outputs:
    check_rank(serialized, 0, "serialized")
    sparse = _specs(sparse_keys, sparse_types)
    dense = _specs(dense_keys, dense_shapes, defaults)
    return _parse_features(_examples(serialized), False, sparse, dense)


@kernel(
    "ParseSequenceExampleV2",
    inputs=[
        "serialized: string",
        "debug_name: string",
        "context_sparse_keys: string",
        "context_dense_keys: string",
        "context_ragged_keys: string",
        "feature_list_sparse_keys: string",
        "feature_list_dense_keys: string",
        "feature_list_ragged_keys: string",
        "feature_list_dense_missing_assumed_empty: bool",
        "context_dense_defaults: list(Tcontext_dense)",
    ],
    outputs=[
        *_CONTEXT_OUTPUTS,
        "context_ragged_values: list(context_ragged_value_types)",
        "context_ragged_row_splits: list(context_ragged_split_types)",
        *_LIST_OUTPUTS,
        _LENGTHS_OUTPUT,
        "feature_list_ragged_values: list(feature_list_ragged_value_types)",
        "feature_list_ragged_outer_splits: list(feature_list_ragged_split_types)",
        "feature_list_ragged_inner_splits: list(feature_list_ragged_split_types)",
    ],
)
def parse_sequence_example_v2(
    serialized: Array,
    _names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    sparse_list_keys: Array,
    dense_list_keys: Array,
    ragged_list_keys: Array,
    may_be_missing: Array,
    defaults: Sequence[Array],
    *,
    Ncontext_sparse: int = 0,
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    context_sparse_types: Sequence[DType] = (),
    context_ragged_value_types: Sequence[DType] = (),
    context_ragged_split_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Shape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_ragged_value_types: Sequence[DType] = (),
    feature_list_ragged_split_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Shape] = (),
) -> Outputs:
    contexts, lists = _sequence_examples(serialized)
    batched = serialized.ndim > 0
    sparse = _specs(_keys(sparse_keys), context_sparse_types)
    dense = _specs(_keys(dense_keys), context_dense_shapes, defaults)
    ragged = _specs(_keys(ragged_keys), context_ragged_value_types, context_ragged_split_types)
    sparse_lists = _specs(_keys(sparse_list_keys), feature_list_sparse_types)
    dense_lists = _specs(
        _keys(dense_list_keys),
        feature_list_dense_types,
        feature_list_dense_shapes,
        may_be_missing.ravel().tolist(),
    )
    ragged_lists = _specs(
        _keys(ragged_list_keys), feature_list_ragged_value_types, feature_list_ragged_split_types
    )
    return (
        *_parse_features(contexts, batched, sparse, dense),
        *_parse_ragged_features(contexts, ragged),
        *_parse_lists(lists, batched, sparse_lists, dense_lists),
        *_by_output((read.ragged_feature_list(lists, *spec) for spec in ragged_lists), 3),
    )


@kernel(
    "ParseSequenceExample",
    inputs=[
        "serialized: string",
        "debug_name: string",
        "context_dense_defaults: list(Tcontext_dense)",
    ],
    outputs=[*_CONTEXT_OUTPUTS, *_LIST_OUTPUTS, _LENGTHS_OUTPUT],
)
def parse_sequence_example(
    serialized: Array,
    _names: Array,
    defaults: Sequence[Array],
    *,
    feature_list_dense_missing_assumed_empty: Sequence[str],
    context_sparse_keys: Sequence[str],
    context_dense_keys: Sequence[str],
    feature_list_sparse_keys: Sequence[str],
    feature_list_dense_keys: Sequence[str],
    Ncontext_sparse: int = 0,
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    context_sparse_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Shape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Shape] = (),
) -> Outputs:
    contexts, lists = _sequence_examples(serialized)
    batched = serialized.ndim > 0
    sparse = _specs(context_sparse_keys, context_sparse_types)
    dense = _specs(context_dense_keys, context_dense_shapes, defaults)
    sparse_lists = _specs(feature_list_sparse_keys, feature_list_sparse_types)
    optional = [key in feature_list_dense_missing_assumed_empty for key in feature_list_dense_keys]
    dense_lists = _specs(
        feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes, optional
    )
    return (
        *_parse_features(contexts, batched, sparse, dense),
        *_parse_lists(lists, batched, sparse_lists, dense_lists),
    )


@kernel(
    "ParseSingleSequenceExample",
    inputs=[
        "serialized: string",
        "feature_list_dense_missing_assumed_empty: string",
        "context_sparse_keys: Ncontext_sparse * string",
        "context_dense_keys: Ncontext_dense * string",
        "feature_list_sparse_keys: Nfeature_list_sparse * string",
        "feature_list_dense_keys: Nfeature_list_dense * string",
        "context_dense_defaults: list(Tcontext_dense)",
        "debug_name: string",
    ],
    outputs=[*_CONTEXT_OUTPUTS, *_LIST_OUTPUTS],
)
def parse_single_sequence_example(
    serialized: Array,
    optional_keys: Array,
    sparse_keys: Sequence[Array],
    dense_keys: Sequence[Array],
    sparse_list_keys: Sequence[Array],
    dense_list_keys: Sequence[Array],
    defaults: Sequence[Array],
    name: Array,
    *,
    context_sparse_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Shape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Shape] = (),
) -> Outputs:
    check_rank(optional_keys, 1, "feature_list_dense_missing_assumed_empty")
    for text in (serialized, name, *sparse_keys, *dense_keys, *sparse_list_keys, *dense_list_keys):
        check_rank(text, 0, "serialized, debug_name and each key")
    return parse_sequence_example(
        serialized,
        name,
        defaults,
        feature_list_dense_missing_assumed_empty=_keys(optional_keys),
        context_sparse_keys=_keys(*sparse_keys),
        context_dense_keys=_keys(*dense_keys),
        feature_list_sparse_keys=_keys(*sparse_list_keys),
        feature_list_dense_keys=_keys(*dense_list_keys),
        context_sparse_types=context_sparse_types,
        context_dense_shapes=context_dense_shapes,
        feature_list_dense_types=feature_list_dense_types,
        feature_list_sparse_types=feature_list_sparse_types,
        feature_list_dense_shapes=feature_list_dense_shapes,
    )[:-1]
