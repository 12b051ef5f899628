"""`zrt run` record by record."""

import csv
import gzip
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import zrt
from tests.cli.graphs import named, saved_as
from tests.graph_defs import eventually
from tests.models.counter import DATA

ZRT = [sys.executable, "-m", "zrt", "run"]
slow = pytest.mark.slow


def write_model(shape=(None, 2), dtype=np.float32, build=lambda x: x.sum(axis=-1)):
    with saved_as("g.pb"):
        named("y", build(zrt.placeholder(dtype, shape, name="x")))


def table(file):
    with open(file, newline="", encoding="utf-8-sig") as opened:
        return list(csv.reader(opened))


def run(command, options):
    status, _, err = command("run", "g.pb", *options.split())
    assert status == 0, err
    return err


@pytest.mark.slow
def test_each_record_ends_in_the_output_or_in_the_rejects(command):
    write_model(
        dtype=np.int32, build=lambda x: zrt.raw_ops.Gather(params=[1, 10], indices=x).sum(1)
    )
    rows = ["007,0,0", "b,1,x", "=c,1,1", "d,0,5", "e,0,1", ",,", "é,1,0"]
    Path("in.csv").write_text("\n".join(["ID,p,q", *rows, ",,"]))
    Path("out.csv").write_text("old")
    options = "--feed in.csv --batch-size 3 --keep id --out out.csv"
    status, _, err = command("run", "g.pb", *options.split())
    assert (status, "line 3: in column 3, 'x' is not" in err, "--rejects" in err) == (1, True, True)
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (
        ["g.pb", "in.csv", "out.csv"],
        "old",
    )

    assert "3 of 7 records were rejected" in run(command, f"{options} --rejects bad.csv")
    assert table("out.csv") == [["ID", "y"], ["007", "2"], ["'=c", "20"], ["e", "11"], ["é", "11"]]
    assert Path("out.csv").read_bytes().startswith(b'\xef\xbb\xbf"ID"')
    header, *bad = table("bad.csv")
    assert header == ["file", "line", "cause", "record"]
    assert [(line, text) for _, line, _, text in bad] == [
        ("3", rows[1]),
        ("5", rows[3]),
        ("7", ",,"),
    ]
    assert "Gather" in bad[1][2]


@slow
@pytest.mark.parametrize("ending", ["csv", "jsonl", "json", "parquet", "npz", "npy"])
def test_batches_give_the_file_that_one_step_gives(command, monkeypatch, ending):
    if ending == "parquet":
        pytest.importorskip("pyarrow")
    monkeypatch.setattr("zrt.cli.batches._WRITTEN_ROWS", 4)
    write_model(build=lambda x: x * 2)
    rows = [f"{'é' * (n // 10)}{n:03},{n},{n / 4}" for n in range(11)]
    Path("in.csv").write_text("id,x[0],x[1]\n" + "\n".join(rows))
    keep = "--keep id" * (ending != "npy")
    run(command, f"--feed in.csv {keep} --out a.{ending}")
    run(command, f"--feed in.csv {keep} --out b.{ending} --batch-size 2")
    if ending in ("csv", "jsonl", "npy"):
        assert Path(f"a.{ending}").read_bytes() == Path(f"b.{ending}").read_bytes()
    load = {
        "csv": lambda: [[float(cell) for cell in row[1:]] for row in table("b.csv")[1:]],
        "jsonl": lambda: [
            json.loads(line)["y"] for line in Path("b.jsonl").read_text().splitlines()
        ],
        "json": lambda: json.loads(Path("b.json").read_text())["y"],
        "parquet": lambda: sys.modules["pyarrow.parquet"].read_table("b.parquet")["y"].to_pylist(),
        "npz": lambda: np.load("b.npz")["y"].tolist(),
        "npy": lambda: np.load("b.npy").tolist(),
    }
    assert load[ending]() == [[2 * n, n / 2] for n in range(11)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--feed in.csv --keep nmae", "Cannot keep 'nmae'.*'name', 'y', 'b'"),
        ("--feed in.csv --keep y", "Two columns of the output would be named 'y'"),
        ("--feed in.csv --keep name --out o.npy", "holds one array"),
        ("--feed in.csv --rejects in.csv", "already uses that file"),
        ("--feed in.csv --resize", "no image is fed"),
        ("--feed x=[[1,2]] --batch-size 2", "No --feed holds records"),
        ("--feed none/*.png", "no files"),
        ("--feed in.xlsx", "its ending must be one of"),
        ("--feed in.npy --rejects bad.csv", "^zrt: INVALID_ARGUMENT: Cannot feed 'x'.*complex"),
        ("--feed in.csv --keep name --feed Sum=1j", "^zrt: INVALID_ARGUMENT: Cannot feed .Sum"),
        ("--feed in.csv", "shape .3.. Its columns are 'name', 'y', 'b'. Pass --keep"),
    ],
)
def test_a_job_that_cannot_work_is_refused(command, options, message):
    write_model()
    Path("in.csv").write_text("name,y,b\na,1,2\n")
    np.save("in.npy", [[1j, 2]])
    with zipfile.ZipFile("in.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    status, _, err = command("run", "g.pb", *options.split())
    assert status == 1
    assert re.search(message, err), err


def test_a_pattern_that_the_shell_has_expanded_gets_advice(command):
    status, _, err = command("run", "g.pb", "--feed", "a.jpg", "b.jpg")
    assert (status, "Quote a pattern" in err) == (2, True)


@slow
def test_a_result_needs_a_row_for_each_record(command):
    write_model(build=lambda x: x.sum(axis=0))
    np.save("in.npy", np.ones((5, 2)))
    status, _, err = command("run", "g.pb", "--feed", "in.npy", "--batch-size", "3")
    assert (status, "'y' has no row for each record: it has shape [2] for 3" in err) == (1, True)


@slow
def test_arrays_go_side_by_side_and_other_feeds_to_each_batch(command):
    with saved_as("g.pb"):
        a, b = (zrt.placeholder(np.float32, (None, 2), name=name) for name in "ab")
        weights = zrt.placeholder(np.float32, (2,), name="w")
        named("y", (a + b) @ weights * zrt.placeholder(np.float32, (), name="scale"))
    values = np.arange(14).reshape(7, 2)
    np.save("a.npy", np.asfortranarray(values, ">f8"))
    np.save("w.npy", [1, 10])
    np.savetxt("b.csv", values, "%d", ",")
    options = (
        "--feed a=a.npy --feed b=b.csv --feed w=w.npy --feed scale=3 --batch-size 3 --out o.npy"
    )
    run(command, options)
    assert np.load("o.npy").tolist() == (6 * values @ [1, 10]).tolist()
    np.save("a.npy", values[:6])
    assert "'a.npy' has fewer records than 'b.csv'" in command("run", "g.pb", *options.split()).err


@slow
def test_a_model_with_a_fixed_batch_or_with_state_gets_every_record_once(command):
    write_model((3, 2))
    np.save("in.npy", values := np.arange(14).reshape(7, 2))
    run(command, "--feed in.npy --batch-size 5 --out o.npy")
    assert np.load("o.npy").tolist() == values.sum(1).tolist()
    with saved_as("g.pb"):
        x, total = zrt.placeholder(np.int64, (None, 2), name="x"), zrt.Variable(np.int64(0))
        named("y", x[:, 0] * 0 + total.assign_add(x.sum()))
    run(command, "--feed in.npy --batch-size 1 --fetch y --init Variable/Assign --out o.npy")
    assert np.load("o.npy").tolist() == values.sum(1).cumsum().tolist()


@slow
def test_a_saved_model_with_a_table_takes_one_word_at_a_time(command):
    Path("in.jsonl").write_text('{"n": 1.50, "word": "c"}\n{"n": null, "word": "a"}\n')
    options = "--signature get --fetch id --feed in.jsonl --keep n --batch-size 8 --out o.jsonl"
    assert command("run", DATA / "counter", *options.split()) == (0, "", "")
    assert Path("o.jsonl").read_text() == '{"n":1.50,"id":2}\n{"n":null,"id":0}\n'


def write_photos():
    os.makedirs("photos/cats")
    for name, size in {"b.png": (4, 6), "cats/a.PNG": (4, 6), "c.bmp": (8, 3)}.items():
        Image.new("RGB", size, (len(name), 0, 1)).save(f"photos/{name}")
    for name in ("notes.txt", ".DS_Store", "Thumbs.db"):
        Path("photos", name).write_text("mine")


@slow
def test_a_folder_of_images_is_read_and_resized(command):
    write_model((None, 6, 4, 3), build=lambda x: x.mean(axis=(1, 2, 3)) * 3)
    write_photos()
    err = command("run", "g.pb", "--feed", "photos", "--out", "o.csv").err
    assert (
        "'photos/c.bmp': The image has 8x3 pixels, but 'x' takes 4x6 pixels. Pass --resize" in err
    )
    run(command, "--feed photos --resize --batch-size 2 --rejects bad.jsonl --out o.csv")
    found = {path: round(float(y), 3) for path, y in table("o.csv")[1:]}
    assert list(found.items()) == [
        ("photos/b.png", 6),
        ("photos/c.bmp", 6),
        ("photos/cats/a.PNG", 11),
    ]
    assert json.loads(Path("bad.jsonl").read_text())["file"] == "photos/notes.txt"


@slow
@pytest.mark.parametrize("shape", [(None, None, None, 3), (None, None, 3), (None,), ()])
def test_files_go_to_a_model_that_takes_any_size_or_their_bytes(command, shape):
    write_photos()
    if len(shape) > 1:
        write_model(shape, build=lambda x: x[..., 2].sum(axis=(-1, -2)))
        expected = [24, 24]
    else:
        write_model(shape, object, lambda x: zrt.raw_ops.StringLength(input=x))
        expected = [os.path.getsize(f"photos/{name}") for name in ("b.png", "c.bmp")]
    run(command, "--feed x=photos/?.* --batch-size 4 --out o.json")
    paths = ["photos/b.png", "photos/c.bmp"]
    assert json.loads(Path("o.json").read_text()) == {"path": paths, "y": expected}


@slow
@pytest.mark.parametrize(
    "text",
    [b"a,b\n1,2\n3,4\n", gzip.compress(b'{"x": [1, 2]}\n{"x": [3, 4]}')],
    ids=["csv", "jsonl.gz"],
)
def test_standard_input_is_read_and_a_terminal_shows_progress(command, text):
    write_model()
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    options = ["g.pb", "--feed", "-", "--batch-size", "1", "--out", "o.npy"]
    subprocess.run([*ZRT, *options], input=text, stderr=theirs, check=True)
    assert b" records/s" in os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert np.load("o.npy").tolist() == [3, 7]


@slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_crash_loses_and_repeats_no_record(command, workers):
    def build(x):
        with zrt.control_dependencies([zrt.raw_ops.PrintV2(input="step")]):
            return zrt.raw_ops.Delay(in_=x.sum(1), micros=20_000)

    write_model(build=build)
    np.save("in.npy", values := np.arange(200).reshape(100, 2))
    options = f"g.pb --feed in.npy --batch-size 3 --workers {workers} --out o.npy".split()
    with subprocess.Popen([*ZRT, *options], stderr=subprocess.PIPE, text=True) as process:
        assert [process.stderr.readline() for _ in range(4)] == ["step\n"] * 4
        [master] = psutil.Process(process.pid).children()
        for worker in master.children():
            worker.send_signal(signal.SIGKILL)
        err = process.stderr.read()
    assert process.returncode == 0, err
    assert np.load("o.npy").tolist() == values.sum(1).tolist()


@slow
def test_a_killed_run_leaves_no_file(command):
    write_model()
    options = [
        "g.pb",
        "--feed",
        "-",
        "--batch-size",
        "100000",
        "--out",
        "o.csv",
        "--rejects",
        "bad.csv",
    ]
    with subprocess.Popen([*ZRT, *options], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"1.0000000,2.0000000\n" * 400_000)  # and more is to come
        eventually(psutil.Process(process.pid).children)
        process.kill()
    assert os.listdir() == ["g.pb"]


@slow
def test_files_are_decoded_in_other_processes_which_may_crash(command):
    write_model((None, 1, 1, 1), build=lambda x: x[:, 0, 0, 0])
    os.mkdir("photos")
    for number in range(50):
        Image.new("L", (1, 1), number).save(f"photos/{number:02}.png")
    script = """
import os, sys
from zrt.cli.inputs import images
from zrt.cli.main import main

def crash_once(data, *arguments, decode=images.pixels_of):
    pixels = decode(data, *arguments)
    if pixels.max() == 20 and not os.path.exists("crashed"):
        os.mkdir("crashed")
        os.kill(os.getpid(), 9)
    return pixels

images.pixels_of = crash_once
main()
"""
    options = "run g.pb --feed photos --batch-size 7 --out o.npz"
    subprocess.run([sys.executable, "-c", script, *options.split()], check=True)
    with np.load("o.npz") as found:
        assert found["y"].tolist() == list(range(50))
        assert found["path"][-1] == b"photos/49.png"
    assert os.path.exists("crashed")
