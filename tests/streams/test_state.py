"""Saved states. `test_random_pipelines.py` resumes every kind of stream."""

import itertools
import json
from pathlib import Path

import pytest

import zrt
from zrt.errors import FailedPreconditionError, InvalidArgumentError

STORED = Path(__file__).parent / "states_version_1.json"


def stored_streams(executor=None):
    """Those of the stored states, which must open in every later release."""
    long = zrt.stream(range(10_000), seed=7, executor=executor).shuffle().shard(3, 1).take(12)
    mixed = zrt.stream(range(6), seed=7, executor=executor).shuffle().repeat(2).flat_map(range)
    read = zrt.stream(iter(range(40)), executor=executor).filter(bool).shard(2, 0)
    return {
        "long": long.map(abs),
        "mixed": mixed.batch(2, collate=list).shuffle(3).unbatch().take(25),
        "read": read.shuffle(4),
    }


@pytest.mark.parametrize("name", ["long", "mixed", "read"])
def test_a_stored_state_opens(executor, name):
    stored = json.loads(STORED.read_text())[name]
    iterator = iter(stored_streams(executor)[name])
    iterator.load_state_dict(stored["state"])
    assert list(iterator) == stored["rest"]


def test_a_resume_over_a_sequence_makes_no_item_that_it_skips(executor, tmp_path):
    def make(log):
        def note(n):
            (log / str(n)).touch()
            return n

        log.mkdir()
        items = zrt.stream(range(60), executor=executor).shuffle().map(note)
        return iter(items.filter(lambda n: True).shuffle(10).batch(4, collate=list))

    with make(tmp_path / "first") as iterator:
        list(itertools.islice(iterator, 6))
    resumed = make(tmp_path / "second")
    resumed.load_state_dict(iterator.state_dict())
    rest = sorted(itertools.chain(*resumed))
    assert len(rest) == 36 and sorted(int(p.name) for p in (tmp_path / "second").iterdir()) == rest


def test_the_passes_after_a_resume_are_those_of_the_first_run():
    original, resumed = (zrt.stream(range(30)).shuffle() for _ in range(2))
    list(original)
    iterator, other = iter(original), iter(resumed)
    next(iterator)
    other.load_state_dict(iterator.state_dict())
    assert (list(other), list(resumed)) == (list(iterator), list(original))


def state_of(stream, count=3):
    with iter(stream) as iterator:
        list(itertools.islice(iterator, count))
        return iterator.state_dict()


def usual(length=20, seed=1, size=2):
    return zrt.stream(range(length), seed=seed).shuffle(3).batch(size)


@pytest.mark.parametrize(
    "other", [usual(length=21), usual(seed=2), usual(seed=None), usual(size=3), usual().take(9)]
)
def test_a_state_of_another_stream_is_refused(other):
    with pytest.raises(InvalidArgumentError, match="does not fit"):
        iter(other).load_state_dict(state_of(usual()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade zrt"),
        ({"format": "other"}, "not what state_dict"),
        ({"places": [3]}, "damaged"),
        ({"places": [-1, None, None]}, "damaged"),
        ({"places": [8, [6, [99]], None]}, "damaged"),
        ({"places": [8, [6, [["part", 1, 1]]], None]}, "damaged"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    with pytest.raises(InvalidArgumentError, match=message):
        iter(usual()).load_state_dict(state_of(usual()) | change)


def test_a_source_that_ends_before_the_state_is_an_error():
    iterator = iter(zrt.stream(iter(range(2))))
    iterator.load_state_dict(state_of(zrt.stream(iter(range(9)))))
    with pytest.raises(InvalidArgumentError, match="only 2"):
        next(iterator)


def test_an_iterator_that_has_been_read_cannot_go_back():
    iterator = iter(zrt.stream(iter(range(9))))
    state = iterator.state_dict()
    next(iterator)
    with pytest.raises(FailedPreconditionError, match="before the first item"):
        iterator.load_state_dict(state)
