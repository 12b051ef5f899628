"""Invalid graphs and runs, errors on workers, and deadlines."""

import os
import signal

import numpy as np
import pytest

import zrt
from tests.graph_defs import LONG_MICROS, const, device, graph_def, node, placeholder
from zrt import errors


def failure(cluster, fetches, *nodes, kind=errors.InternalError, feeds=None, **arguments):
    with zrt.Session(cluster.target, graph_def(*nodes)) as session, pytest.raises(kind) as caught:
        session.run(fetches, feeds, **arguments)
    return caught.value


def assert_only_root(error):
    assert "fantasia!" in error.message
    assert "ancel" not in error.message
    assert "bort" not in error.message


def slow(name, source, where):
    return node(name, "Delay", source, micros=LONG_MICROS, device=where)


def fail(name, source, where, message="fantasia!", **attrs):
    return node(name, "Error", source, message=message, device=where, **attrs)


def crossed_exchange(**error):
    """Each of two workers waits for the other; one is slow, and the other fails."""
    return [
        const("a", [], device=device(0)),
        fail("bad", "a", device(0), **error),
        node("after_bad", "Add", "a", "bad", device=device(1)),
        slow("late", "a", device(1)),
        node("after_late", "Add", "a", "late", device=device(0)),
    ]


def test_an_error_names_its_node_and_device_and_waits_for_no_slow_op(cluster):
    error = failure(cluster, ["after_bad:0", "after_late:0"], *crossed_exchange())
    assert_only_root(error)
    assert (error.node, error.code.name) == ("bad", "INTERNAL")
    assert f"'bad' (Error) failed on {device(0)}" in error.message


def test_an_error_brings_the_recent_warnings_of_its_worker(cluster):
    error = failure(cluster, ["after_bad:0", "after_late:0"], *crossed_exchange(log_error=True))
    assert "ErrorOp: fantasia!" in error.message


def test_a_mebibyte_of_message_keeps_its_end(cluster):
    message = "x" * (1 << 20) + "fantasia!"
    error = failure(cluster, ["after_bad:0", "after_late:0"], *crossed_exchange(message=message))
    assert message in error.message


def test_two_roots_on_two_workers_are_both_listed(cluster):
    nodes = (
        const("a", 1),
        fail("one", "a", device(0), "first!"),
        fail("two", "a", device(1), "second!"),
    )
    with zrt.Session(cluster.target, graph_def(*nodes)) as session:
        seen = []
        while not seen or ("2 root errors" not in seen[-1] and len(seen) < 20):  # a loaded machine
            with pytest.raises(errors.InternalError) as caught:
                session.run(["one:0", "two:0"])
            seen.append(caught.value.message)
    assert "first!" in seen[-1]
    assert "second!" in seen[-1]


def failing_beside_a_slow_op():
    return [
        const("a", 1),
        fail("bad", "a", device(0)),
        slow("late", "a", device(0, 1)),
        node("b", "Add", "a", "bad", device=device(1)),
    ]


def test_the_root_wins_over_a_worker_that_waits_for_it(cluster):
    assert_only_root(failure(cluster, ["bad:0", "b:0", "late"], *failing_beside_a_slow_op()))


def test_the_root_wins_over_a_third_worker_that_is_slow_on_its_own(cluster):
    nodes = *failing_beside_a_slow_op(), slow("c", "a", device(2))
    assert_only_root(failure(cluster, ["bad:0", "b:0", "c:0", "late"], *nodes))


def test_the_root_wins_over_a_third_worker_that_waits_for_the_second(cluster):
    nodes = *failing_beside_a_slow_op(), node("c", "Add", "a", "b", device=device(2))
    assert_only_root(failure(cluster, ["bad:0", "c:0", "late"], *nodes))


@pytest.mark.parametrize("name", ["a:b", "a:0", "_a", "", "a b", "a\n"])
def test_an_illegal_node_name_is_refused_before_its_op_is_looked_up(cluster, name):
    with pytest.raises(errors.InvalidArgumentError, match="Illegal op name"):
        zrt.Session(cluster.target, graph_def(node(name, "const")))


@pytest.mark.parametrize("source", ["a:first", "_a", "_a:0", "a:01", "^a:0", "a:-1"])
def test_an_illegal_input_name_is_refused(cluster, source):
    with pytest.raises(errors.InvalidArgumentError, match="Illegal op input name"):
        zrt.Session(cluster.target, graph_def(node("a", "const"), node("b", "MatMul", source, "a")))


def test_an_extension_is_all_or_nothing(cluster):
    with zrt.Session(cluster.target, graph_def(const("a", 2))) as session:
        with pytest.raises(errors.InvalidArgumentError, match="Illegal op input name"):
            session.extend(graph_def(node("b", "Neg", "a"), node("c", "Neg", "a:first")))
        session.extend(graph_def(node("b", "Square", "a")))
        with pytest.raises(
            errors.InvalidArgumentError, match="'b', which was created by a previous"
        ):
            session.extend(graph_def(node("d", "Neg", "a"), node("b", "Neg", "a")))
        assert session.run("b:0") == 4
        with pytest.raises(errors.NotFoundError, match="'d"):
            session.run("d:0")


def test_an_extension_that_timed_out_leaves_no_trace():
    with zrt.LocalCluster(1) as cluster, zrt.Session(cluster.target, graph_def()) as session:
        master = cluster.pids["master"]
        os.kill(master, signal.SIGSTOP)
        with pytest.raises(errors.DeadlineExceededError, match="the master"):
            session.extend(graph_def(const("a", 1)), zrt.RunOptions(timeout_in_ms=50))
        os.kill(master, signal.SIGCONT)
        session.extend(graph_def(const("a", 2)))
        assert session.run("a:0") == 2


@pytest.mark.parametrize(
    ("nodes", "text"),
    [
        ([node("a", "Neg", "b"), node("b", "Neg", "a")], "cycle: . -> . -> ."),
        ([node("b", "Neg", "gone")], "'gone', which is not in the graph"),
        ([const("a", 1), node("b", "Neg", "a:1")], "has 1 outputs"),
        ([const("a", 1), const("i", 1, np.int32), node("b", "Add", "a", "i")], "type int32"),
        ([const("a", 1), node("b", "Add", "a")], "takes 2 inputs"),
        ([const("a", 1), node("b", "AssignSub", "a", "a")], "must be a ref"),
        ([const("a", 1), node("b", "Neg", "^a", "a")], "after a control input"),
        ([node("b", "Neg", "b")], "cycle: b -> b"),
        ([const("a", 1), node("b", "MatMul", "a", "a", transpose_a="no")], "'transpose_a' has"),
        ([node("b", "NoOp", _class=3)], "'_class' has the wrong type"),
    ],
)
def test_an_invalid_node_refuses_only_a_run_that_needs_it(cluster, nodes, text):
    others = const("good", 7), node("after", "NoOp", "^b")
    with zrt.Session(cluster.target, graph_def(*nodes, *others)) as session:
        assert session.run("good:0") == 7
        with pytest.raises(errors.InvalidArgumentError, match=text):
            session.run("after")


def test_the_output_of_an_invalid_node_can_be_fed(cluster):
    nodes = node("b", "Neg", "gone", T=np.dtype("f4")), node("c", "Square", "b")
    with zrt.Session(cluster.target, graph_def(*nodes)) as session:
        assert session.run("c:0", {"b:0": 3}) == 9


def test_an_invalid_function_refuses_only_a_run_that_calls_it(cluster):
    graph = graph_def(const("good", 7), node("call", "broken"))
    function = graph.library.function.add(node_def=[node("a", "Neg", "gone:y:0")])
    function.signature.name = "broken"
    with zrt.Session(cluster.target, graph) as session:
        assert session.run("good:0") == 7
        with pytest.raises(errors.InvalidArgumentError, match=r"'broken'.*'gone:y:0' names no"):
            session.run("call")


@pytest.mark.parametrize(
    ("nodes", "text"),
    [
        ([const("a", 1), const("a", 2)], "used twice"),
        ([const("a", 1, device="task 1")], "Malformed device"),
    ],
)
def test_an_invalid_graph_is_refused_with_its_cause(cluster, nodes, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        zrt.Session(cluster.target, graph_def(*nodes))


@pytest.mark.parametrize(
    ("fetches", "feeds", "kind", "text"),
    [
        ("logit:0", None, errors.NotFoundError, "Did you mean 'logits'"),
        ("logits:0", {"Images:0": 1}, errors.NotFoundError, "Did you mean 'images'"),
        ("logits:1", None, errors.InvalidArgumentError, "has 1 outputs"),
        ("logits:0", None, errors.InvalidArgumentError, r"not fed.*\(float32, shape \[\?, 2\]\)"),
        ("logits:0", {"images:0": [1, 2]}, errors.InvalidArgumentError, r"has shape \[2\]"),
        ("logits:0", {"images:0": [["a", "b"]]}, errors.InvalidArgumentError, "dtype string"),
        ("logits:0", {"images:0": [[1j, 2]]}, errors.InvalidArgumentError, "dtype complex128"),
        ("logits:0", {"images:0": [[1], [1, 2]]}, errors.InvalidArgumentError, "Cannot feed"),
        ("logits:0", {"images": 1, "images:0": 1}, errors.InvalidArgumentError, "fed twice"),
        ("label:0", {"label:0": 0.5}, errors.InvalidArgumentError, "dtype float64"),
        ("label:0", {"label:0": 256}, errors.InvalidArgumentError, "outside 0 to 255"),
        (["odd", "odder"], None, errors.UnimplementedError, "Odd .*Odder "),
        ([], None, errors.InvalidArgumentError, "at least one"),
        (3, None, errors.InvalidArgumentError, "not int"),
    ],
)
def test_a_bad_run_is_refused_with_its_cause(cluster, fetches, feeds, kind, text):
    graph = graph_def(
        placeholder("images", shape=[None, 2]),
        placeholder("label", np.uint8),
        node("logits", "Neg", "images"),
        node("odd", "Odd"),
        node("odder", "Odder"),
    )
    with zrt.Session(cluster.target, graph) as session:
        with pytest.raises(kind, match=text):
            session.run(fetches, feeds)
        assert session.run("logits:0", {"images:0": [[1, 2]]}).tolist() == [[-1, -2]]


@pytest.mark.slow
@pytest.mark.parametrize("through", ["config", "options"])
def test_create_gives_up_on_an_endpoint_that_nobody_answers(through):
    config = zrt.ConfigProto(operation_timeout_in_ms=100 if through == "config" else 0)
    options = zrt.RunOptions(timeout_in_ms=20) if through == "options" else None
    with zrt.LocalCluster(1) as cluster:
        os.kill(cluster.pids["master"], signal.SIGSTOP)
        with pytest.raises(errors.DeadlineExceededError, match="No answer from the master"):
            zrt.Session(cluster.target, config=config).create(graph_def(const("a", 1)), options)
    with pytest.raises(errors.UnavailableError, match="No cluster"):
        zrt.Session(cluster.target, config=config).create(graph_def(const("a", 1)), options)


@pytest.mark.parametrize("through", ["config", "options", "argument"])
def test_a_run_ends_at_its_deadline_and_names_what_is_pending(cluster, through):
    graph = graph_def(
        placeholder("x"),
        slow("late", "x", device(0)),
        node("after", "Neg", "late", device=device(1)),
        node("quick", "Neg", "x", device=device(0)),
    )
    config = zrt.ConfigProto(operation_timeout_in_ms=500 if through == "config" else 0)
    options = zrt.RunOptions(timeout_in_ms=500 if through == "options" else 0)
    timeout = 0.5 if through == "argument" else None
    with zrt.Session(cluster.target, config=config) as session:
        session.create(graph, zrt.RunOptions())
        with pytest.raises(errors.DeadlineExceededError, match="task:0") as caught:
            session.run("after:0", {"x:0": 1}, options, timeout=timeout)
        assert "'late'" in caught.value.message or "answer" in caught.value.message
        assert session.run("quick:0", {"x:0": 2}, timeout=60) == -2


def test_a_late_reply_never_reaches_the_next_run():
    graph = graph_def(placeholder("x"), node("y", "Neg", "x"))
    with zrt.LocalCluster(1) as cluster, zrt.Session(cluster.target, graph) as session:
        negate = session.make_callable("y:0", ["x:0"])
        worker = cluster.pids["/job:localhost/replica:0/task:0"]
        os.kill(worker, signal.SIGSTOP)
        with pytest.raises(errors.DeadlineExceededError, match="task:0: does not answer"):
            negate(1, timeout=0.05)
        os.kill(worker, signal.SIGCONT)
        assert [negate(n) for n in (2, 3)] == [-2, -3]


def test_the_life_cycle_is_enforced(cluster):
    session = zrt.Session(cluster.target)
    with pytest.raises(errors.FailedPreconditionError, match="no graph"):
        session.run("a:0")
    session.extend(graph_def(const("a", 1)))
    with pytest.raises(errors.InvalidArgumentError, match="created already"):
        session.create(graph_def())
    fetch = session.make_callable("a:0")
    session.close()
    session.close()
    for use in (fetch, lambda: session.run("a:0")):
        with pytest.raises(errors.FailedPreconditionError, match="closed"):
            use()


def test_arguments_of_the_wrong_kind_are_refused_by_name(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        weight = zrt.Variable(1.0)
        refusals = {
            "Cannot feed variable": lambda: session.run(weight + 1, {weight: 5.0}),
            "must be a RunMetadata": lambda: session.run(weight, run_metadata={}),
            "must be a RunOptions": lambda: session.extend(zrt.GraphDef(), 5),
            "private cluster's state": lambda: zrt.Session.reset(""),
        }
        for message, attempt in refusals.items():
            with pytest.raises(errors.InvalidArgumentError, match=message):
                attempt()


def test_a_target_may_be_given_by_its_tensor(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        weight = zrt.Variable(1.0)
        session.run(weight.initializer)
        assert session.make_callable(zrt.CallableOptions(target=[weight.assign(2.0).name]))() == []
        assert session.run(weight) == 2


def test_a_mistyped_device_in_a_growing_graph_fails_only_its_own_runs(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        x = zrt.constant(1)
        with zrt.device("/job:wroker"):
            lost, weight = x + 1, zrt.Variable(1)
        assert session.run(x + 2) == 3
        for fetch in (lost, lost * 2, weight.initializer, weight.assign_add(1)):
            with pytest.raises(errors.InvalidArgumentError, match="no device matches '/job:wroker"):
                session.run(fetch)
        assert session.run(x + 3) == 4


def test_map_refuses_an_item_that_is_not_one_value_for_each_feed(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        x, y = zrt.placeholder("int32"), zrt.placeholder("int32")
        with pytest.raises(errors.InvalidArgumentError, match="a value for each feed"):
            list(session.make_callable(x + y, [x, y]).map([1]))
