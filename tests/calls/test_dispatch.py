from zrt.calls.scheduling.dispatch import Dispatcher


def test_jobs_start_in_order_on_whichever_slot_is_free():
    dispatcher = Dispatcher()
    for job in "abc":
        dispatcher.add(job)
    assert dispatcher.take() is None
    dispatcher.release(1)
    dispatcher.release(2)
    assert list(iter(dispatcher.take, None)) == [(1, "a"), (2, "b")]
    dispatcher.put_back("xy")
    dispatcher.release(2)
    assert list(iter(dispatcher.take, None)) == [(2, "x")]


def test_a_job_whose_slots_are_busy_holds_up_no_other():
    dispatcher = Dispatcher()
    dispatcher.add("picky", frozenset([2]))
    dispatcher.add("easy")
    dispatcher.release(1)
    assert list(iter(dispatcher.take, None)) == [(1, "easy")]
    dispatcher.release(2)
    assert dispatcher.take() == (2, "picky")
