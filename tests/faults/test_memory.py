"""Too little memory, and systems that lack what shared memory would use."""

import os
import subprocess

import numpy as np
import pytest

import zrt
from tests.faults.harness import MIB, check_relay, on, relay
from tests.graph_defs import eventually, traced, transfers
from zrt import errors, raw_ops
from zrt.transport.shm import memory

LIMIT = 32 * MIB
WITHOUT = {
    "the extension": "import sys; sys.modules['zrt.transport.shm._allocator'] = None",
    # The kernel answers a number that it does not know as an older kernel answers the real one.
    "MADV_COLLAPSE": "import zrt.transport.shm.syscalls as linux; linux._MADV_COLLAPSE = 9999",
    "OFD locks": "import fcntl; fcntl.F_OFD_SETLK = fcntl.F_OFD_GETLK = 9999",
}
needs_extension = pytest.mark.skipif(not memory.has_allocator(), reason="no C extension")


def relay_large_tensors(route, is_large=False):
    with zrt.Graph().as_default() as graph, zrt.Session(graph=graph) as session:
        x, y = relay()
        kept = check_relay(session, x, y, size=17 * MIB if is_large else MIB)
        _, stats = traced(session, y, {x: np.zeros(MIB)})
        assert {transfer.route for transfer in transfers(stats)} == {route}
    assert kept[MIB - 1] == 2 * MIB - 1


@pytest.mark.parametrize("lack", WITHOUT)
@pytest.mark.slow
def test_results_are_right_without(launch, lack):
    route = "inline" if lack == "OFD locks" else "shared memory"
    launch(relay_large_tensors, route, site=WITHOUT[lack]).finish()


@pytest.mark.slow
def test_a_small_dev_shm_bounds_nothing(launch):
    script = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    launch(relay_large_tensors, "shared memory", True, prefix=prefix).finish()


def expect_refusal(session, fetch, feeds, *parts):
    with pytest.raises(errors.ResourceExhaustedError) as caught:
        session.run(fetch, feeds)
    assert all(str(part) in caught.value.message for part in parts), caught.value.message


def pass_the_limit():
    with (
        zrt.Graph().as_default() as graph,
        zrt.LocalCluster(memory_limit=LIMIT) as cluster,
        zrt.Session(cluster.target, graph) as session,
    ):
        size = zrt.placeholder(np.int64, shape=(1,))
        with on(0):
            filled = raw_ops.Fill(dims=size, value=np.uint8(1))
            made = zrt.py_func(lambda size: np.ones(size, np.uint8), [size], np.uint8)
            fetches = [filled, made, *([filled.max()] if memory.has_allocator() else [])]
        with on(1):
            fetches.append(filled.max())
        for fetch in fetches:
            expect_refusal(session, fetch, {size: [2 * LIMIT]}, 2 * LIMIT, LIMIT, "memory_limit")
            assert session.run(fetch, {size: [LIMIT // 2]}).max() == 1
        held = [session.run(filled, {size: [LIMIT // 2]}) for _ in range(4)]
        assert all(result.all() for result in held)


@pytest.mark.slow
@pytest.mark.parametrize("site", ["", WITHOUT["the extension"]], ids=["as built", "no extension"])
def test_a_tensor_past_memory_limit_is_refused_and_a_smaller_one_then_works(launch, site):
    launch(pass_the_limit, site=site).finish()


def fill_past_the_limit_in_a_worker():
    with (
        zrt.Graph().as_default() as graph,
        zrt.LocalCluster(1, memory_limit=LIMIT) as cluster,
        zrt.Session(cluster.target, graph) as session,
    ):
        size, pids = zrt.placeholder(np.int64, shape=(1,)), cluster.pids
        past = 4 * LIMIT + 40 * MIB * os.cpu_count()
        for fetch in (
            raw_ops.Fill(dims=size, value=np.uint8(1)).max(),
            zrt.py_func(lambda size: np.ones(size, np.uint8).max(), [size], np.uint8),
        ):
            expect_refusal(session, fetch, {size: [past]}, LIMIT, "memory_limit")
            assert session.run(fetch, {size: [LIMIT // 2]}) == 1
        assert pids.items() <= cluster.pids.items()


@pytest.mark.slow
def test_without_the_extension_the_limit_bounds_tensors_that_stay_on_a_worker(launch):
    launch(fill_past_the_limit_in_a_worker, site=WITHOUT["the extension"]).finish()


@needs_extension
def test_a_failed_step_gives_its_memory_back_at_once(graph):
    def fail(values):
        scratch = np.ones(LIMIT // 4, np.uint8)
        raise ValueError(scratch.size + values.size)

    size = zrt.placeholder(np.int64, shape=(1,))
    filled = raw_ops.Fill(dims=size, value=np.uint8(1))
    failures = [zrt.py_func(fail, [filled], []), np.tile(filled, 8), filled.reshape(7, -1) + filled]
    with zrt.LocalCluster(1, memory_limit=LIMIT) as cluster:
        session = zrt.Session(cluster.target, graph)
        for failure in failures:
            with pytest.raises(errors.OpError, match="failed on"):
                session.run(failure, {size: [LIMIT // 2]})
            eventually(lambda: not session.submit(filled, {size: [LIMIT - MIB]}).exception(), 5)
        session.close()


@needs_extension
def test_a_tensor_past_the_machines_memory_is_refused_untouched(victim, session):
    wanted = 2 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    size, pids = zrt.placeholder(np.int64, shape=(1,)), victim.pids
    for make in (np.ones, np.zeros):
        made = zrt.py_func(lambda size, make=make: make(size, np.uint8), [size], np.uint8)
        expect_refusal(session, made, {size: [wanted]}, wanted, "free on this machine")
    filled = raw_ops.Fill(dims=size, value=np.uint8(1))
    expect_refusal(session, filled, {size: [wanted]}, wanted, "free on this machine")
    fed = zrt.placeholder(np.uint8)
    expect_refusal(session, fed.max(), {fed: np.broadcast_to(np.uint8(1), wanted)}, wanted)
    check_relay(session, *relay())
    assert pids.items() < victim.pids.items()
