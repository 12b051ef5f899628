import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest

import zrt
from tests.cli.graphs import named, saved_as, write_double
from tests.formats import samples

ROOT = Path(__file__).parents[2]


def start(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "zrt", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **options)


def test_version_says_whether_there_is_an_allocator(command, monkeypatch):
    for has_it, answer in ((True, "yes"), (False, "no")):
        monkeypatch.setattr("zrt.transport.shm.memory.has_allocator", lambda has_it=has_it: has_it)
        assert f"allocator extension: {answer} (" in command("--version").out


def test_it_runs_on_the_workers_that_the_graph_names_and_writes_a_trace(command):
    write_double(device="/job:worker/task:1")
    np.save("in.npy", np.arange(100, dtype=">f8"))
    status, out, _ = command("run", "double.pb", "--feed", "in.npy", "--trace", "t.json")
    assert status == 0
    assert "output: float32, shape [100]" in out
    assert "min 0.0, mean 99, max 198.0" in out
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert any("/job:worker/replica:0/task:1" in event["args"].get("to", "") for event in events)


def test_every_kind_of_feed_and_result_goes_through_files_without_pickle(command):
    kinds = {"file": object, "allow_pickle": ml_dtypes.bfloat16, "a/b": bool, "c": np.complex64}
    kinds |= {"text": object, "d": np.int8, "e": np.float16, "f": np.float32}
    with saved_as("g.pb"):
        for name, dtype in kinds.items():
            named(name, zrt.placeholder(dtype, name=f"in/{name}"))
        zrt.raw_ops.NoOp(name="nothing")
    np.savez("all.npz", **{"in/d": [1, -2], "in/e:0": np.zeros((0, 2))})
    np.savez("some.npz", **{"in/f": 2.5, "other": 1})
    np.save("half.npy", np.array([1.5], ml_dtypes.bfloat16))
    feeds = ["in/file=[b'a\\0', 'é']", "in/allow_pickle=half.npy", "in/a/b=true", "in/c=1+2j"]
    feeds += ["in/text=1=2", "all.npz", "in/f=some.npz"]
    options = [f"--feed={feed}" for feed in feeds] + [f"--fetch={n}" for n in (*kinds, "nothing")]
    assert command("run", "g.pb", *options, "--out", "out.npz") == (0, "", "")
    with np.load("out.npz") as results:
        assert {key: array.tolist() for key, array in results.items()} == {
            "file": [b"a", "é".encode()],
            "file:lengths": [2, 2],
            "allow_pickle": [1.5],
            "a/b": True,
            "c": 1 + 2j,
            "text": b"1=2",
            "d": [1, -2],
            "e": [],
            "f": 2.5,
        }


def test_a_saved_model_is_fed_and_fetched_by_its_signature(command):
    samples.write_saved_model(Path("model"), samples.meta_graph())
    assert command("run", "model", "--feed", "x=[1,2]", "--out", "y.npy").status == 0
    assert np.load("y.npy").tolist() == [3, 6]
    assert "--feed x=..." in command("run", "model").err
    assert "serving_default" in command("run", "model", "--signature", "serve").err


def test_init_ops_run_first_and_soft_placement_finds_a_cpu(command):
    with saved_as("g.pb"), zrt.device("/gpu:0"):
        named("y", zrt.Variable(4, name="v") + 1)
        zrt.global_variables_initializer()
    assert "Pass --soft-placement" in command("inspect", "g.pb", "--plan").err
    outcome = command("run", "g.pb", "--init", "init", "--soft-placement")
    assert outcome == (0, "y: int32, shape []\n  5\n", "")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("missing.pb", "No such file"),
        ("empty", "empty"),
        ("in.npy", "in.npy"),
        ("double.pb", "Pass --feed input=... (float32, shape [?])"),
        ("double.pb --feed inpt=1", "Did you mean 'input'"),
        ("double.pb --feed input=[1] --fetch outptu", "Did you mean 'output'"),
        ("double.pb --feed input=[1] --fetch output:3", "has 1 outputs"),
        ("double.pb --feed input=[1] --feed input:0=[1]", "fed twice"),
        ("double.pb --feed input", "Write NAME=file.npy"),
        ("double.pb --feed input=[1,", "neither a literal"),
        ("double.pb --feed input=" + "[" * 5000, "neither a literal"),
        ("double.pb --feed input=[[1]]", "the value has shape [1, 1]"),
        ("double.pb --feed input=missing.npy", "No such file"),
        ("double.pb --feed input=cut.npy", "damaged or truncated"),
        ("double.pb --feed input=cut.npz", "damaged or truncated"),
        ("double.pb --feed input=two.npz", "It has: 'a', 'b'"),
        ("double.pb --feed input=objects.npy", "pickled"),
        ("double.pb --feed objects.npz", "pickled"),
        ("double.pb --feed input=pickle.npy", "not an .npy"),
        ("double.pb --feed in.npy --workers 1", "on 2 workers"),
        ("double.pb --feed in.npy --workers 0", "--workers"),
        ("double.pb --feed in.npy --timeout nan", "--timeout"),
        ("double.pb --feed in.npy --out nowhere/out.npz", "Cannot write"),
        ("double.pb --feed in.npy --out o.txt", "ending must be one of .npz, .npy, .csv, .json"),
        ("double.pb --feed in.npy --out .", "not a regular file"),
        ("double.pb --feed in.npy --out double.pb", "already uses"),
        ("double.pb --feed in.npy --fetch input --fetch output --out y.npy", "one array"),
    ],
    ids=lambda value: value[:60],
)
def test_bad_input_gives_one_message(command, arguments, text):
    write_double()
    Path("empty").touch()
    np.save("in.npy", np.ones(100, np.float32))
    np.savez("two.npz", a=1, b=2)
    Path("cut.npy").write_bytes(Path("in.npy").read_bytes()[:-9])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-9])
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", input=np.array([Trap()]))
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    before = sorted(os.listdir())
    status, out, err = command("run", *arguments.split())
    assert status in (1, 2)
    assert not out
    assert text in err
    assert "INTERNAL" not in err
    assert sorted(os.listdir()) == before


@pytest.mark.slow
def test_what_a_graph_prints_and_returns_is_escaped(tmp_path):
    with saved_as(tmp_path / "g.pb"):
        text = zrt.constant("\x1b[2J")
        with zrt.control_dependencies([zrt.raw_ops.PrintV2(input=text, end="\x07\n")]):
            named("y", text)
    with start("run", tmp_path / "g.pb", stdout=subprocess.PIPE) as process:
        assert process.communicate() == ("y: string, shape []\n  b'\\x1b[2J'\n", "\\x1b[2J\\x07\n")


def write_endless(path):
    with saved_as(path):
        started = zrt.raw_ops.PrintV2(input="started")
        with zrt.control_dependencies([started]):
            zrt.raw_ops.Delay(in_=1.0, micros=600_000_000, name="y")


@pytest.mark.slow
def test_a_run_that_times_out_leaves_the_old_results(command):
    write_endless("g.pb")
    Path("out.npz").write_text("old")
    status, _, err = command("run", "g.pb", "--timeout", "0.5", "--out", "out.npz")
    assert status == 1
    assert "DEADLINE_EXCEEDED" in err
    assert Path("out.npz").read_text() == "old"


@pytest.mark.slow
def test_ctrl_c_ends_the_run_and_its_processes(tmp_path):
    write_endless(tmp_path / "g.pb")
    with start("run", tmp_path / "g.pb") as process:
        assert process.stderr.readline() == "started\n"
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == "zrt: interrupted"
    assert process.returncode == 130
    assert children
    assert not psutil.wait_procs(children, timeout=10)[1]


@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with start("inspect", ROOT / "examples/pi.pbtxt", stdout=writer) as process:
        os.close(writer)
        assert process.stderr.read() == ""
    assert process.returncode == 1


@pytest.mark.parametrize(
    "options", ["--job ps", "--job ps=x", "--job a=1 --job a=2", "--job a=1 --workers 2"]
)
def test_serve_refuses_unclear_jobs(command, options):
    status, _, err = command("serve", *options.split())
    assert (status, "--job" in err) == (2, True)
