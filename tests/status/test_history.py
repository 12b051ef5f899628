"""The status file, and the dashboard's bounded history of it."""

import contextlib
import os

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from zrt.calls.status import file as layout
from zrt.calls.status.file import DONE, SUBMITTED, StatusFile
from zrt.calls.status.reader import Reader
from zrt.calls.status.sample import Cursor, take_sample
from zrt.dashboard.history import History
from zrt.dashboard.timeline import WINDOWS, Bar, Timeline


@contextlib.contextmanager
def pair(kind="executor"):
    file = StatusFile(kind, "/folder", "name")
    path = f"/proc/{os.getpid()}/fd/{file.file.fileno()}"
    with contextlib.closing(file), contextlib.closing(Reader(os.getpid(), path)) as reader:
        yield file, reader


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text("aé\n<", max_size=3), st.integers(1, 5)), max_size=30))
def test_every_call_is_read_back(calls):
    with pair() as (file, reader):
        for item, (name, count) in enumerate(calls):
            file.counts[name][SUBMITTED] += count
            file.begin("key", name, item)
            file.end("key", count)
        sample = take_sample(reader, Cursor())
    for index, name in enumerate(dict(calls)):
        expected = sum(count for other, count in calls if other == name)
        assert sample.rows[index][:2] == (name, expected)
        assert sum(span.calls for span in sample.spans if span.row == index) == expected


def test_the_file_is_bounded_and_loses_no_count():
    with pair() as (file, reader):
        for number in range(3 * layout.MAX_SPANS):
            name = f"{number}\ud800{'é' * 200}"
            file.counts[name][DONE] += 1
            file.begin("key", name if number % 2 else "0", number)
            file.end("key")
        for number in range(40):
            file.add_failure("0", number, f"head {'x' * 100_000} tail")
        sample = take_sample(reader, Cursor())
    assert len(sample.rows) == layout.MAX_ROWS
    assert sum(row.done for row in sample.rows) == 3 * layout.MAX_SPANS
    assert len(sample.spans) == layout.MAX_SPANS
    assert [failure.item for failure in sample.failures] == list(range(8, 40))
    assert sample.failures[0].text.startswith("head") and sample.failures[0].text.endswith("tail")


def test_a_timeline_is_bounded_and_keeps_its_calls_and_failures():
    timeline, step = Timeline(), 0.0005
    for number in range(16_000):
        start, name = number * step, "ab"[number % 2]
        timeline.add(number, Bar(start, start + step, step, name, number, 100, number == 5000))
    for window in WINDOWS:
        bars = timeline.bars(window, 8.0)
        assert len(bars) < 700
        assert (sum(b.calls for b in bars), sum(b.failed for b in bars)) == (1_600_000, 1)


def test_ended_jobs_stay_up_to_a_number():
    history = History()
    for number in range(30):
        with pair() as (file, reader):
            file.counts["f"][SUBMITTED] += number + 1
            history.add([take_sample(reader, Cursor())], 1.0)
            file.counts["f"][DONE] += number + 1
            file.close()
            history.add([take_sample(reader, Cursor())], 2.0)
    history.add([], 3.0)
    view = msgspec.to_builtins(history.view("", 10))
    assert [job["state"] for job in view["jobs"]] == ["ended"] * 20
    assert view["job"]["functions"][0]["done"] == 30
