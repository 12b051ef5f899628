import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, run
from zrt.framework import errors
from zrt.kernels.context import Context, Scope, Store
from zrt.proto.summary_pb2 import Summary


@pytest.mark.parametrize(
    "call",
    [
        case("Assert", True, [1], gives=()),
        case("Assert", False, [b"x is", [1, 2]], gives=r"assertion failed: \[x is\] \[1 2\]"),
        case("CheckNumerics", [1.0], message="loss", gives=[1]),
        case("CheckNumerics", [np.nan, np.inf], message="loss", gives="loss .* Inf and NaN"),
        case("HistogramSummary", b"h", [np.nan], gives="NaN"),
        case("MergeSummary", [b"\xff"], gives="not a serialized Summary"),
    ],
)
def test_op(call):
    check(call)


def test_print_stops_after_first_n(capsys):
    context = Context(Scope(Store(), Store()))
    for step in range(3):
        assert run("Print", 7, [step], message="step ", first_n=2, context=context) == [7]
    assert capsys.readouterr().err == "step [0]\nstep [1]\n"


def test_print_v2_writes_to_the_chosen_stream(capsys):
    context = Context(Scope(Store(), Store()))
    run("PrintV2", b"hello", output_stream="stdout", end="!", context=context)
    assert capsys.readouterr() == ("hello!", "")


def test_print_v2_writes_no_file(tmp_path):
    with pytest.raises(errors.UnimplementedError, match="output_stream"):
        run("PrintV2", b"hello", output_stream=f"file://{tmp_path}/log")
    assert not list(tmp_path.iterdir())


def test_summaries_merge():
    (scalar,) = run("ScalarSummary", b"loss", 0.5)
    (histogram,) = run("HistogramSummary", b"weights", [-1.0, 2.0, 2.0])
    (merged,) = run("MergeSummary", [scalar, histogram])
    loss, weights = Summary.FromString(merged.item()).value
    assert (loss.tag, loss.simple_value) == ("loss", 0.5)
    histo = weights.histo
    assert (histo.min, histo.max, histo.num, histo.sum, histo.sum_squares) == (-1, 2, 3, 3, 9)
    assert histo.bucket == [0, 1, 0, 2, 0]
    assert histo.bucket_limit[2] <= 2 < histo.bucket_limit[3] <= 2.2
    check(("MergeSummary", ([scalar, scalar],), {}, "'loss' is in the summaries 2 times"))
