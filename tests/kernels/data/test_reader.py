import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graph_defs import eventually
from tests.kernels.data.support import count, data_threads, i64, mapped, read_all, text
from tests.kernels.state.steps import Step
from zrt import errors
from zrt.kernels.context import StepAbortedError
from zrt.kernels.data import batching, caching, iterators, mapping, sequences, shuffling
from zrt.kernels.data.reader import Reader

CONTEXT = Step().context


def repeated(_context, args):
    return [mapped(count(args[0] % 3), lambda n: n + args[0])]


def first_window_member(dataset):
    windows = batching.window(dataset, i64(3), i64(2), i64(1), np.False_)
    return mapping.flat_map(windows, [], f=lambda _, args: args, context=CONTEXT)


STAGES = [
    lambda d: mapped(d, lambda n: n + 1),
    lambda d: mapped(d, lambda n: n * 2, calls=3),
    lambda d: sequences.prefetch(d, i64(2)),
    lambda d: sequences.repeat(d, i64(2)),
    lambda d: sequences.take(d, i64(9)),
    lambda d: sequences.skip(d, i64(2)),
    lambda d: sequences.shard(d, i64(2), i64(1)),
    lambda d: sequences.ignore_errors(d),
    lambda d: sequences.concatenate(d, d),
    lambda d: sequences.repeat(caching.cache(d, text(""), context=CONTEXT), i64(2)),
    lambda d: batching.unbatch(batching.batch(d, i64(3))),
    lambda d: shuffling.shuffle(
        d, i64(4), i64(1), i64(2), reshuffle_each_iteration=False, context=CONTEXT
    ),
    lambda d: mapped(sequences.zip_datasets([d, count(20)]), np.add),
    lambda d: mapping.filter_dataset(d, [], predicate=lambda _, a: [a[0] != 4], context=CONTEXT),
    lambda d: mapping.scan(d, [i64(0)], [], f=lambda _, a: [a[0] + a[1]] * 2, context=CONTEXT),
    lambda d: mapping.interleave(d, [], i64(2), i64(2), f=repeated, context=CONTEXT),
    lambda d: mapping.parallel_interleave(
        d, [], i64(2), i64(1), i64(2), f=repeated, context=CONTEXT
    ),
    first_window_member,
]


@pytest.mark.slow
@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(STAGES), max_size=4), st.sets(st.integers(0, 15), min_size=1))
def test_an_aborted_step_loses_and_repeats_no_element(stages, moments):
    def pipeline(function):
        dataset = count(12)
        dataset = mapping.map_dataset(dataset, [], f=function, context=CONTEXT)
        for stage in stages:
            dataset = stage(dataset)
        return dataset

    calls = iter(range(10**6))

    def abort_now_and_then(context, args):
        if next(calls) in moments:
            step.context.abort()
            context.check()
        return args

    step, found = Step(), []
    reader = Reader(pipeline(abort_now_and_then), step.scope)
    while True:
        try:
            element = reader.read(step.context)
        except StepAbortedError:
            step = step.next_step()
            continue
        if element is None:
            break
        found.append(element[0])
    assert found == read_all(pipeline(lambda _, args: args))


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_computes_each_element_once(tmp_path, on_disk):
    calls = iter(range(100))
    words = mapped(count(3), lambda _: text(str(next(calls))))
    cached = caching.cache(words, text(tmp_path / "cache" if on_disk else ""), context=CONTEXT)
    assert read_all(sequences.take(cached, i64(1))) == [b"0"]  # part of a pass is not kept
    assert read_all(sequences.repeat(cached, i64(2))) == [b"1", b"2", b"3"] * 2
    assert not list(tmp_path.iterdir())


def test_prefetching_goes_on_between_steps_and_stops_at_its_buffer():
    made, step = [], Step()
    dataset = sequences.prefetch(mapped(count(100), lambda n: made.append(n) or n), i64(5))
    reader = Reader(dataset, step.scope)
    assert reader.read(step.context) == (0,)
    eventually(lambda: not data_threads())
    assert len(made) in (5, 6)


def test_a_parallel_map_overlaps_its_calls_and_keeps_their_order():
    together = threading.Barrier(3, timeout=20)
    dataset = mapped(count(3), lambda n: n + 0 * together.wait(), calls=3)
    assert read_all(dataset) == [0, 1, 2]


def test_a_parallel_map_uses_threads_only_while_its_calls_are_slow():
    def is_on_own_thread(n):
        if n >= 200:
            time.sleep(0.002)
        return np.bool_(threading.current_thread() in data_threads())

    found = read_all(mapped(count(230), is_on_own_thread, calls=2))
    assert sum(found[100:200]) < 50 and all(found[-10:])


def test_steps_that_read_together_get_each_element_once():
    step = Step()
    reader = Reader(mapped(count(300), np.positive, calls=2), step.scope)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: reader.read(step.next_step().context)[0], range(300)))
    assert sorted(found) == list(range(300))


@pytest.mark.parametrize("ending", ["abort", "last use"])
def test_an_anonymous_iterator_stops_its_threads_when_it_ends(ending):
    only_first = mapping.filter_dataset(
        count(1 << 60), [], predicate=lambda _, args: [args[0] == 0], context=CONTEXT
    )
    step, iterator = Step(), iterators.anonymous_iterator()
    iterators.make_iterator(sequences.prefetch(only_first, i64(2)), iterator, context=step.context)
    assert iterators.get_next_as_optional(iterator, context=step.context).components == (0,)
    assert data_threads()
    if ending == "abort":
        step.context.abort()
    else:
        del iterator
    eventually(lambda: not data_threads())


@pytest.mark.parametrize("calls", [None, 2])
def test_a_broken_stream_never_passes_for_a_finished_one(calls):
    def run_out_of_memory(_):
        raise MemoryError

    step = Step()
    reader = Reader(sequences.ignore_errors(mapped(count(3), run_out_of_memory, calls)), step.scope)
    for _ in range(2):
        with pytest.raises(errors.ResourceExhaustedError, match="Out of memory"):
            reader.read(step.context)


def test_a_pipeline_of_too_many_stages_is_refused():
    dataset, step = count(1), Step()
    for _ in range(2000):
        dataset = sequences.take(dataset, i64(1))
    with pytest.raises(errors.ResourceExhaustedError, match="too many transformations"):
        Reader(dataset, step.scope).read(step.context)
