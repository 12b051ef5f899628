"""A value is given to a second task only if that task could not tell it from a new one."""

import collections
import concurrent.futures
import dataclasses
import pathlib
import time
import weakref

import numpy as np
import pytest

from zrt.values import packing
from zrt.values.program.exporter import Exporter
from zrt.values.unchanged import Watch

kept = []


@dataclasses.dataclass
class Plain:
    items: object


@dataclasses.dataclass(slots=True)
class Slotted:
    items: object


def make():
    return {
        "long": list(range(2000)),
        "rows": [[1], [2], ("a", [3])],
        "paths": [pathlib.Path("a")],
        "plain": Plain({"a": 1}),
        "slotted": Slotted({1}),
        "ordered": collections.OrderedDict(a=1, b=2),
        "counts": collections.defaultdict(int),
        "queue": collections.deque([1, 2]),
        "small": np.zeros((2, 2)),
        "large": np.zeros(1 << 17),
        "objects": np.array([[1], "a"], object),
        "bytes": bytearray(3),
        "random": np.random.default_rng(0),
        "function": np.mean,
    }


def is_as_new_after(statement, value):
    watch = Watch([packing.unpack(packing.Draft(value, Exporter()).copied())])
    assert watch.is_as_new()
    exec(statement, globals(), {"v": watch.holder[0]})
    return watch.is_as_new()


def test_reading_is_no_change():
    assert is_as_new_after("repr(v), v['large'].sum(), str(v['paths'][0])", make())


@pytest.mark.parametrize(
    "statement",
    [
        "v['long'][1] = 1.0",
        "v['long'].pop()",
        "v['rows'][0].append(v['rows'][1].pop())",
        "v['rows'][2][1].clear()",
        "v['plain'].items['b'] = v['plain'].items.pop('a')",
        "v['plain'].other = None",
        "v['slotted'].items = {1}",
        "v['slotted'].items.add(2)",
        "v['ordered'].move_to_end('a')",
        "v['counts']['missing']",
        "v['queue'].rotate()",
        "v['small'][1, 1] = -0.0",
        "v['small'].shape = 4",
        "v['large'][-1] = 1",
        "v['objects'][0].append(2)",
        "v['objects'][1] = 'b'",
        "v['bytes'][0] = 1",
        "v['random'].random()",
        "kept.append(v)",
        "kept.append(v['rows'][2])",
        "kept.append(v['large'][:5])",
        "kept.append(v['small'][0])",
    ],
)
def test_a_change_or_a_kept_part_is_seen(statement):
    assert not is_as_new_after(statement, make())


def test_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": np.arange(50_000), "text": "a"})
    frame["objects"] = frame["text"].astype(object)
    assert is_as_new_after("v.loc[3], v['n'].sum(), v.groupby('text').n.sum()", frame)
    for statement in ("v.loc[3, 'n'] = 0", "v.loc[3, 'objects'] = 'b'", "v.index.name = 'i'"):
        assert not is_as_new_after(statement, frame)


def test_models():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(512, 512)
    assert is_as_new_after("v(v.bias)", model)
    for statement in ("v(v.bias).sum().backward()", "v.eval()", "v.weight.data[0] = 1", "v.half()"):
        assert not is_as_new_after(statement, model)


class Counted:
    unpacked = 0

    def __setstate__(self, state):
        Counted.unpacked += 1
        vars(self).update(state)


def test_a_put_value_is_unpacked_again_only_after_a_change(executor):
    def look(value, change=False):
        length = len(value.items)
        value.items += [0] * change
        return length, Counted.unpacked

    (value := Counted()).items = [1, 2]
    shared = executor.put(value)
    found = [executor.submit(look, shared, step == 2).result() for step in range(5)]
    assert found == [(2, 1), (2, 1), (2, 1), (2, 2), (2, 2)]


def test_a_process_frees_a_put_value_with_its_future(executor):
    shared = executor.put(Plain([]))
    executor.submit(lambda value: kept.append(weakref.ref(value)), shared).result()
    assert executor.submit(lambda: kept[-1]() is not None).result()
    del shared
    while executor.submit(lambda: kept[-1]() is not None).result():
        time.sleep(0.01)


def fail_to_unpickle():
    class Broken:
        def __reduce__(self):
            return divmod, (1, 0)

    return Broken()


def test_a_result_that_fails_to_unpickle_wakes_a_wait_for_exceptions(executor):
    futures = [executor.submit(fail_to_unpickle), executor.submit(time.sleep, 600)]
    done, _ = concurrent.futures.wait(futures, return_when="FIRST_EXCEPTION")
    futures[1].abort()
    assert done == {futures[0]} and isinstance(futures[0].exception(), ZeroDivisionError)
