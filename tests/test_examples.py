import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from jupyter_client import KernelManager
from PIL import Image

from zrt.transport.shm import memory

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def output_of(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_pi():
    out = output_of("-m", "zrt", "run", EXAMPLES / "pi.pbtxt", "--workers", "2")
    assert float(out.split()[-1]) == pytest.approx(3.1416, abs=0.01)


@pytest.mark.slow
def test_signal_pipeline():
    pairs = re.findall(r"played (\d+) Hz, heard (\d+)", output_of(EXAMPLES / "signal_pipeline.py"))
    assert len(pairs) == 8
    assert all(played == heard for played, heard in pairs)


@pytest.mark.slow
def test_large_transfer():
    out = output_of(EXAMPLES / "large_transfer.py", 16)
    assert "step 2: max 2.0" in out
    assert re.search(rf"16 MiB to .*task:1 .*copies: {int(not memory.has_allocator())}", out)


@pytest.mark.slow
def test_thumbnails(tmp_path):
    paths = [tmp_path / f"{colour}.png" for colour in ("red", "damaged", "blue")]
    for path in paths[::2]:
        Image.new("RGB", (900, 600), path.stem).save(path)
    paths[1].write_bytes(b"no image")
    out = output_of(EXAMPLES / "thumbnails.py", tmp_path / "sheet.png", *paths)
    assert f"skipped {paths[1]}: cannot identify" in out
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert [sheet.getpixel((x, 160)) for x in (160, 480)] == [(255, 0, 0), (0, 0, 255)]


@pytest.mark.slow
def test_grid_search():
    assert float(output_of(EXAMPLES / "grid_search.py").split()[-1]) > 0.98


@pytest.mark.slow
def test_n_queens():
    assert "8 queens: 92 solutions" in output_of(EXAMPLES / "n_queens.py", 8)


@pytest.mark.slow
def test_sort_beyond_memory():
    assert "sorted 4,194,304 numbers" in output_of(EXAMPLES / "sort_beyond_memory.py", 32)


@pytest.mark.slow
def test_batch_inference():
    out = output_of(EXAMPLES / "batch_inference.py")
    assert "skipped red-57.jpg: UnidentifiedImageError in map(decode)" in out


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_train_model():
    assert int(output_of(EXAMPLES / "train_model.py").split()[-1].rstrip("%")) > 90


@pytest.fixture
def notebook():
    """A client of a real kernel. Its sockets need a shorter path than tmp_path."""
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(
            transport="ipc", ip=f"{folder}/kernel", connection_file=f"{folder}/kernel.json"
        )
        manager.kernel_spec.argv[0] = sys.executable
        manager.start_kernel(env={**ENVIRONMENT, "IPYTHONDIR": folder})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=60)
            yield client
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def output_of_cell(notebook, source):
    messages = []
    reply = notebook.execute_interactive(source, output_hook=messages.append, timeout=60)
    assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
    return "".join(m["content"]["text"] for m in messages if m["msg_type"] == "stream")


@pytest.mark.slow
def test_parameter_server_in_a_notebook_shows_what_workers_print_in_each_cell(notebook):
    source = (EXAMPLES / "parameter_server.py").read_text()
    # A session that stays open, so that the second cell meets threads that the first started.
    output_of_cell(notebook, "import zrt; graph = zrt.Graph(); kept = zrt.Session(graph=graph)")
    later = """
with graph.as_default():
    greet = zrt.py_func(lambda: print("hello"), [], [])
kept.run(greet)
kept.submit(greet).result()
"""
    assert output_of_cell(notebook, later) == "hello\nhello\n"
    output_of_cell(notebook, "executor = zrt.Executor(1)")
    for word in ("first", "second"):
        cell = f"def say(): print({word!r})\nexecutor.submit(say).result()"
        assert output_of_cell(notebook, cell) == f"{word}\n"
    out = output_of_cell(notebook, source)
    assert "trainer 0 has read 200 batches\n" in out
    assert "trainer 1 has read 200 batches\n" in out
    assert float(out.split()[-1]) < 0.05
