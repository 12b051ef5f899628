import math
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from zrt.interpreter.order import CallOrder


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.permutations(range(6)), st.sets(st.integers(0, 5)), st.sampled_from([1, math.inf]))
def test_calls_start_in_the_order_of_their_steps(arrivals, aborted, count):
    started = []
    order = CallOrder(lambda call: call())

    def call(step):
        started.append(step)
        finished.append(step)

    finished = []
    for step in range(6):
        order.announce(step, {"key": count})
    for step in arrivals:
        if step in aborted:
            order.retire(step)
        else:
            order.add(step, "key", partial(call, step))
        while finished:
            order.retire(finished.pop())
    assert started == sorted(set(range(6)) - aborted)
