"""What a task sees of its program, in a fork of it and in a new Python.

Each case of programs.txt is a script, which has an `Executor` for one of the two.
"""

import abc
import re
import subprocess
import sys
from pathlib import Path

import pytest

from zrt.values.program import internals

HERE = Path(__file__).parent
_, *_PIECES = re.split(r"^=== (.*)\n", (HERE / "programs.txt").read_text(), flags=re.MULTILINE)
CASES = dict(zip(_PIECES[::2], _PIECES[1::2], strict=True))
PRELUDE = """\
import functools, os, pickle, sys, threading, types, numpy as np, zrt
Executor = functools.partial(zrt.Executor, target=sys.argv[1])
def run(*call, **keywords): return executor.submit(*call, **keywords).result()
def refusal(*call): return str(executor.submit(*call).exception())
"""


def cases():
    for title in CASES:
        name, *words = title.split(", ")
        for kind in ["fork"] if "fork" in words else ["fork", "new"]:
            marks = [pytest.mark.slow] if "slow" in words or kind == "new" else []
            yield pytest.param(title, kind, id=f"{name} ({kind})", marks=marks)


@pytest.mark.parametrize(("title", "kind"), list(cases()))
def test_program(title, kind, request, tmp_path):
    for word in title.split(", ")[1:]:
        if word.startswith("needs "):
            pytest.importorskip(word.removeprefix("needs "))
        if word.startswith("3.") and sys.version_info < (3, int(word[2:])):
            pytest.skip(f"It is for Python {word}.")
    script, *files = re.split(r"^--- (.*)\n", CASES[title], flags=re.MULTILINE)
    for name, text in zip(
        ["script.py", *files[::2]], [PRELUDE + script, *files[1::2]], strict=True
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    target = request.getfixturevalue("shared_cluster").target if kind == "new" else ""
    command = [sys.executable, "-B", "script.py", target]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", [2, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("judge", "kind"), [("pool", "fork"), ("plain", "fork"), ("plain", "new")])
def test_random_programs_give_what_their_judge_does(judge, kind, count, request):
    target = [request.getfixturevalue("shared_cluster").target] if kind == "new" else []
    first = str(count)  # so that no seed is tried twice
    command = [sys.executable, "-B", HERE / "random_programs.py", judge, first, str(count), *target]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("length", [0, 3, 5000])
def test_lists_are_compared_by_the_identity_of_their_items(length):
    kept = [1] * length
    assert internals.same_items(kept.copy(), kept)
    for other in ([*kept, 1], [*kept[1:], 1.0], [True, *kept[1:]]):
        assert not internals.same_items(other, kept) and not internals.same_items(kept, other)


def test_a_class_can_be_made_abstract_afterwards():
    kind = type.__new__(abc.ABCMeta, "Kind", (), {"method": abc.abstractmethod(lambda _: 0)})
    internals.finish_abstract_class(kind)
    assert kind.__abstractmethods__ == {"method"} and issubclass(kind.register(int), kind)


def test_a_class_that_has_a_name_can_go_by_value():
    make, arguments, state, _, _, fill = internals.reduce_class(abc.ABC)
    assert arguments[:3] == (abc.ABCMeta, "ABC", (object,)) and "__doc__" in state[0]
    assert callable(make) and callable(fill)
