"""Iterators on workers. tests/recorded has the pipelines that are compared with TensorFlow's."""

import time

import numpy as np
import psutil
import pytest
from google.protobuf import text_format

import zrt
from tests.faults.harness import replace
from tests.graph_defs import const, device, graph_def, node, placeholder
from tests.kernels.data.support import i64
from zrt import errors
from zrt.framework.dtypes import INT64, STRING
from zrt.framework.graph import FunctionRef
from zrt.framework.shapes import Shape

SCALARS = {"output_types": (INT64,), "output_shapes": (Shape(()),)}
FUNCTIONS = """
function {
  signature {
    name: "is_wanted"
    input_arg { name: "n" type: DT_INT64 }
    input_arg { name: "limit" type: DT_RESOURCE }
    output_arg { name: "verdict" type: DT_BOOL }
  }
  node_def {
    name: "read" op: "ReadVariableOp" input: "limit" attr { key: "dtype" value { type: DT_INT64 } }
  }
  node_def { name: "less" op: "Less" input: "n" input: "read:value:0" }
  ret { key: "verdict" value: "less:z:0" }
}
function {
  signature { name: "three_numbers" output_arg { name: "dataset" type: DT_VARIANT } }
  node_def {
    name: "numbers" op: "Const"
    attr {
      key: "value"
      value { tensor { dtype: DT_INT64 tensor_shape { dim { size: 3 } } int64_val: [5, 6, 7] } }
    }
  }
  node_def { name: "slices" op: "TensorSliceDataset" input: "numbers:output:0" }
  ret { key: "dataset" value: "slices:handle:0" }
}
"""


def pipelines(task=1):
    """`next` gives the fed numbers that are under `limit`, for ever; `once` gives 5, 6 and 7."""
    here = device(task)
    variable = {"dtype": INT64, "shape": Shape(()), "shared_name": "limit"}
    graph = graph_def(
        placeholder("numbers", i64),
        placeholder("new_limit", i64),
        placeholder("handle", STRING),
        const("endless", -1, i64),
        node("limit", "VarHandleOp", device=here, **variable),
        node("set_limit", "AssignVariableOp", "limit", "new_limit"),
        node("slices", "TensorSliceDataset", "numbers"),
        node("repeated", "RepeatDataset", "slices", "endless"),
        node("wanted", "FilterDataset", "repeated", "limit", predicate=FunctionRef("is_wanted")),
        node("ahead", "PrefetchDataset", "wanted", "endless"),
        node("iterator", "IteratorV2", **SCALARS),
        node("start", "MakeIterator", "ahead", "iterator"),
        node("next", "IteratorGetNext", "iterator", **SCALARS),
        node(
            "one_shot", "OneShotIterator", device=here, dataset_factory=FunctionRef("three_numbers")
        ),
        node("once", "IteratorGetNext", "one_shot", **SCALARS),
        *(
            node(f"{name}/name", "IteratorToStringHandle", name)
            for name in ("iterator", "one_shot")
        ),
        node("chosen", "IteratorFromStringHandleV2", "handle", device=here),
        node("either", "IteratorGetNext", "chosen", **SCALARS),
    )
    text_format.Parse(FUNCTIONS, graph.library)
    return graph


def start(session, numbers, limit):
    session.run("set_limit", {"new_limit:0": limit})
    session.run("start", {"numbers:0": numbers})


def is_busy(cluster):
    worker = psutil.Process(cluster.pids["/job:localhost/replica:0/task:1"])
    time.sleep(0.1)
    return worker.cpu_percent(0.2) > 5


def test_a_string_handle_chooses_the_iterator(cluster):
    with zrt.Session(cluster.target, pipelines()) as session:
        start(session, [1, 9, 2], 5)
        first, second = session.run(["iterator/name:0", "one_shot/name:0"])
        handles = [first, second, second, first, first]
        assert [session.run("either:0", {"handle:0": h}) for h in handles] == [1, 5, 6, 2, 1]
        with pytest.raises(errors.InvalidArgumentError, match="not an iterator's string handle"):
            session.run("either:0", {"handle:0": b"train"})


def test_each_session_has_its_own_iterators(cluster):
    for _ in range(2):
        with zrt.Session(cluster.target, pipelines()) as session:
            assert session.run("once:0") == 5
            with pytest.raises(errors.FailedPreconditionError, match="Run its initializer"):
                session.run("next:0")
            start(session, [1], 5)


def test_a_dataset_keeps_its_own_copy_of_a_feed(cluster):
    numbers = zrt.shared_empty([1 << 16], i64)
    numbers[:] = 3
    with zrt.Session(cluster.target, pipelines()) as session:
        start(session, numbers, 5)
        numbers[:] = 4
        assert session.run("next:0") == 3


def test_a_functions_error_names_its_node(cluster):
    with zrt.Session(cluster.target, pipelines()) as session:
        session.run("start", {"numbers:0": [1]})
        with pytest.raises(errors.FailedPreconditionError, match=r"'is_wanted/read'.*task:1"):
            session.run("next:0")


def test_a_deadline_stops_the_work_and_the_iterator_goes_on(cluster):
    with zrt.Session(cluster.target, pipelines()) as session:
        start(session, [7], 5)
        with pytest.raises(errors.DeadlineExceededError, match="'next'"):
            session.run("next:0", timeout=0.3)
        assert not is_busy(cluster)
        session.run("set_limit", {"new_limit:0": 8})
        assert session.run("next:0") == 7


def test_the_work_ends_with_the_session(cluster):
    with zrt.Session(cluster.target, pipelines()) as session:
        start(session, np.arange(1 << 20), 1)
        assert session.run("next:0") == 0
        assert is_busy(cluster)
    assert not is_busy(cluster)


@pytest.mark.slow
def test_an_iterator_on_a_replaced_worker_is_lost():
    with zrt.LocalCluster(2) as cluster, zrt.Session(cluster.target, pipelines()) as session:
        start(session, [1, 2], 5)
        assert session.run(["next:0", "once:0"]) == [1, 5]
        replace(cluster, 1)
        for fetch in ("next:0", "once:0"):
            with pytest.raises(errors.FailedPreconditionError, match="was lost with its worker"):
                session.run(fetch)
        start(session, [3], 5)
        assert session.run("next:0") == 3
