import functools
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import zrt
from zrt.framework import errors


def test_closures_partials_and_several_results(session):
    offset, x = np.arange(3), zrt.placeholder(np.int64)
    total, words = zrt.py_func(lambda a: (a + offset, ["é", b"b"]), [x], [np.float32, str])
    scaled = zrt.py_func(functools.partial(np.multiply, 2), [total], np.float32)
    assert session.run(scaled, {x: 1}).tolist() == [2, 4, 6]
    assert session.run(words, {x: 1}).tolist() == ["é".encode(), b"b"]
    assert session.run(zrt.py_func(lambda: 5, [], [])) is None


def test_methods_of_one_object_share_its_state(session):
    class Tally:
        def __init__(self):
            self.seen = np.zeros(1 << 14)

        def __call__(self, x):
            self.seen += x
            return self.seen

        def total(self):
            return self.seen[0]

    tally = Tally()
    with zrt.device("/task:1"):
        add, total = zrt.py_func(tally, [2], float), zrt.py_func(tally.total, [], float)
    results = [session.run(add) for _ in range(3)]
    assert [result[0] for result in results] == [2, 4, 6]
    assert session.run(total) == 6
    assert not tally.seen.any()


def test_an_exception_arrives_with_its_traceback(session):
    def inner():
        raise KeyError("no such thing")

    failing = zrt.py_func(lambda: inner(), [], float)
    with pytest.raises(errors.UnknownError, match="KeyError: 'no such thing'") as caught:
        session.run(failing)
    assert f'File "{__file__}"' in caught.value.message and "raise KeyError" in caught.value.message
    assert "kernels" not in caught.value.message
    assert caught.value.node == failing.op.name


def test_a_function_that_cannot_be_sent_fails_in_the_caller(graph):
    locks = [threading.Lock()]

    def guarded():
        return locks[0].locked()

    with pytest.raises(errors.InvalidArgumentError, match=r"guarded' cannot be sent.*lock"):
        zrt.py_func(guarded, [], bool)
    x = zrt.placeholder(float)
    with pytest.raises(errors.InvalidArgumentError, match="one of the inputs"):
        zrt.py_func(lambda: x, [], float)


def test_a_graph_def_carries_no_code(cluster, graph):
    y = zrt.py_func(lambda: 1, [], int)
    with (
        zrt.Session(cluster.target, graph.as_graph_def()) as session,
        pytest.raises(errors.NotFoundError, match="holds no code"),
    ):
        session.run(y.name)


SCRIPT = """
import sys
import numpy as np
import zrt
import beside

def from_script(x):
    return beside.scale(x) + float(open("offset.txt").read())

x = zrt.placeholder(np.float64)
y = zrt.py_func(beside.scale, [zrt.py_func(from_script, [x], np.float64)], np.float64)
with zrt.Session(sys.argv[1], x.graph) as session:
    print(session.run(y, {x: 1}))
"""


def test_functions_from_an_unguarded_script_and_a_module_beside_it(cluster, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    (tmp_path / "code/beside.py").write_text("def scale(x): return 10 * x")
    (tmp_path / "offset.txt").write_text("2")
    done = subprocess.run(
        [sys.executable, "code/script.py", cluster.target],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(zrt.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "120.0\n", done.stderr


@pytest.mark.parametrize("option", ["replicas", "concurrency"])
@pytest.mark.parametrize("count", [0, 1.5, 10**6])
def test_counts_are_checked(graph, option, count):
    with pytest.raises(errors.InvalidArgumentError, match=f"{option} must be a whole number"):
        zrt.py_func(print, [], **{option: count})
