"""Leases and holds between processes."""

import ctypes
import errno
import fcntl
import gc
import math
import os
import resource
import threading

import numpy as np
import pytest

from tests.transport.peer import (
    COPIED,
    INLINE,
    MIB,
    PATIENCE,
    SHARED,
    arena_bytes,
    arena_files,
    eventually,
)
from zrt.framework import errors
from zrt.transport.shm import leases, ledger, memory, syscalls
from zrt.transport.shm.reclaimer import ReclaimState

PR_SET_DUMPABLE = 4
CAPABILITY_VERSION_3 = 0x20080522


def filled(value, size=2 * MIB):
    return np.full(size, value, np.uint8)


def send_filled(sender, receiver, *values):
    to = receiver.address
    sender.do(lambda side: [side.send(to, filled(value)) for value in values])


def test_step_after_step_uses_one_block(here, spawn):
    producer = spawn()
    for step in range(20):
        send_filled(producer, here, step)
        assert (here.open()[0] == step).all()
    assert producer.do(lambda side: arena_bytes()) == 2 * MIB


@pytest.mark.parametrize("private", [False, True])
def test_a_view_holds_its_block_until_it_dies(here, spawn, private):
    producer = spawn()
    send_filled(producer, here, 1)
    view = here.open(private)[0][5:9]
    send_filled(producer, here, 2)
    here.receive().discard()
    assert producer.do(lambda side: (memory.trim(), memory.usage())[1]) == (0, 0, 2 * MIB)
    assert view.tolist() == [1] * 4
    assert memory.is_borrowed(view) != private
    del view
    assert producer.do(lambda side: memory.usage()) == (0, 2 * MIB, 0)


def test_a_borrowed_array_cannot_be_made_writable(here):
    here.send(here.address, filled(1))
    with pytest.raises(ValueError, match="WRITEABLE"):
        here.open()[0].setflags(write=True)


def test_writing_to_a_result_shows_nowhere_else(here, spawn):
    producer, to = spawn(), here.address
    producer.do(lambda side: side.send([to, to], filled(1)))
    [first], [second] = here.open(private=True), here.open(private=True)
    first[:] = 9
    assert (second == 1).all()
    assert here.send(here.address, first) == [COPIED]
    assert (here.open()[0] == 9).all()


def test_a_plain_array_is_copied_once_for_all_and_may_be_rewritten(spawn):
    def check(side):
        array = np.frombuffer(bytearray(2 * MIB), np.uint8)
        assert side.send([side.address] * 3, array) == [COPIED]
        array[:] = 1
        assert not any(side.open()[0].any() for _ in range(3))
        return arena_bytes()

    assert spawn().do(check) == 2 * MIB


def test_a_users_buffer_is_lent_as_it_is_unless_settled(here, spawn):
    relay, to = spawn(), here.address
    buffer = memory.shared_empty(MIB, np.uint8)
    buffer[:] = 1
    assert not memory.is_lent(buffer)
    assert here.send(relay.address, buffer) == [SHARED]
    assert memory.is_lent(buffer)
    relay.do(lambda side: side.keep())
    assert memory.is_lent(buffer[-3:])
    assert relay.do(lambda side: side.send(to, *side.kept, settle=True)) == [COPIED]
    assert relay.do(lambda side: side.send(to, *side.kept)) == [SHARED]
    [settled], [result] = here.open(), here.open(private=True)
    buffer[:] = 2
    assert (settled == 1).all() and (result == 1).all()
    relay.kill()
    assert not memory.is_lent(buffer)


def test_a_tensor_is_passed_on_with_no_copy_even_after_its_owner_died(here, spawn):
    owner, relay, to = spawn(), spawn(), here.address
    send_filled(owner, relay, 5)
    relay.do(lambda side: side.keep())
    owner.kill()
    assert relay.do(lambda side: side.send(to, side.kept.pop()[::-2])) == [SHARED]
    relay.do(lambda side: memory.trim())
    np.testing.assert_array_equal(here.open()[0], filled(5, MIB))


def test_a_dead_relays_lease_gives_an_error_not_the_next_value(here, spawn):
    owner, relay, to = spawn(), spawn(), here.address
    send_filled(owner, relay, 1)
    relay.do(lambda side: side.send([to, to], *side.open()))
    here.open()
    envelope = here.receive()
    relay.kill()
    send_filled(owner, here, 2)
    with pytest.raises(errors.UnavailableError, match=str(relay.process.pid)):
        envelope.open()


def test_a_cancelled_lease_gives_an_error_and_spares_the_others(here, spawn):
    producer, to = spawn(), here.address

    def abort_one(side):
        side.send(to, filled(1), tag="aborted")
        side.send(to, filled(2), tag="running")
        side.endpoint.cancel_sends("aborted")
        side.send(to, filled(3), tag="next")
        return arena_bytes()

    assert producer.do(abort_one) == 4 * MIB
    late = here.receive()
    [running], [following] = here.open(), here.open()
    with pytest.raises(errors.UnavailableError, match="has given up"):
        late.open()
    send_filled(producer, here, 4)
    assert (running == 2).all() and (following == 3).all()


def test_a_receivers_death_ends_its_leases_and_holds(spawn):
    producer, consumer = spawn(), spawn()
    send_filled(producer, consumer, 1, 2)
    consumer.do(lambda side: side.keep())
    consumer.kill()
    to = consumer.address

    def carry_on(side):
        gone = threading.Event()
        side.endpoint.watch(to, gone.set)
        assert gone.wait(PATIENCE)
        for _ in range(200):
            side.send(to, filled(3))
        return memory.usage()

    assert producer.do(carry_on) == (0, 4 * MIB, 0)


@pytest.mark.slow
def test_survivors_punch_out_what_a_dead_owner_left(spawn):
    producer, client = spawn(), spawn()
    send_filled(producer, client, *range(6))
    client.do(lambda side: [side.keep(private=True) for _ in range(3)])
    assert client.do(lambda side: arena_bytes()) == 12 * MIB
    producer.kill()

    def outlive(side):
        eventually(lambda: arena_bytes() == 6 * MIB)
        del side.kept[1]
        eventually(lambda: arena_bytes() == 4 * MIB)
        assert [np.unique(array).tolist() for array in side.kept] == [[0], [2]]
        side.kept.clear()
        memory.trim()
        return arena_files()

    assert client.do(outlive) == {}


@pytest.mark.slow
def test_idle_memory_goes_back_by_itself_and_the_timers_stop(spawn):
    producer, consumer = spawn(), spawn()
    at_rest = consumer.do(lambda side: len(os.listdir("/proc/self/task")))
    send_filled(producer, consumer, 1, 2)
    consumer.do(lambda side: side.open()[0].size)
    consumer.do(lambda side: side.receive().message)  # An envelope dropped unopened.

    def is_at_rest():
        return not arena_files() and len(os.listdir("/proc/self/task")) == at_rest

    for peer in (producer, consumer):
        peer.do(lambda side: eventually(is_at_rest))


@pytest.mark.slow
def test_many_results_need_no_descriptors_and_count_against_no_limit(spawn):
    producer, client = spawn(), spawn()
    to, size = client.address, memory.SHARED_FROM_BYTES
    producer.do(lambda side: memory.configure(limit=64 * MIB))
    client.do(lambda side: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    for _ in range(4):
        producer.do(lambda side: [side.send(to, filled(n, size)) for n in range(100)])
        client.do(lambda side: [side.keep(private=True) for _ in range(100)])
    assert client.do(lambda side: [int(array[-1]) for array in side.kept]) == [*range(100)] * 4


def test_offsets_past_four_gibibytes_work(here, spawn):
    def send_far_end(side):
        arena = memory.current().arena
        side.kept.append(arena.empty(MIB))
        region = arena.block_at(side.kept[0].ctypes.data).region
        region.mark_taken(region.find_room(5 << 30))  # Taken but never warmed, so it is free.
        return side.send([to, to], filled(7))

    to = here.address
    spawn().do(send_far_end)
    assert (here.open()[0] == 7).all() and (here.open(private=True)[0] == 7).all()


def no_ofd_locks():
    def refuse(*args):
        raise OSError(errno.EINVAL, "Invalid argument")

    fcntl.fcntl = refuse


def no_memory_files():
    def refuse(*args):
        ctypes.set_errno(errno.ENOSYS)
        return -1

    syscalls._libc.memfd_create = refuse


def closed_proc():
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def test_sharing_works_under_a_limit_on_address_space(spawn):
    def check(side):
        resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
        return side.send(side.address, memory.shared_empty(MIB, "f4")), side.open()[0].size

    assert spawn().do(check) == ([SHARED], MIB)


@pytest.mark.slow
@pytest.mark.parametrize("lack", [no_ofd_locks, no_memory_files, closed_proc])
def test_bytes_are_sent_where_memory_cannot_be_shared(here, spawn, lack):
    producer, to = spawn(), here.address
    producer.do(lambda side: lack())
    routes = producer.do(lambda side: side.send(to, filled(3), memory.shared_empty(MIB, "f4")))
    assert routes == [INLINE, INLINE]
    np.testing.assert_array_equal(here.open(private=True)[0], filled(3))


def without_capabilities():
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0


@pytest.mark.slow
@pytest.mark.parametrize("private", [False, True])
def test_a_receiver_that_cannot_open_the_senders_files_gets_bytes(spawn, private):
    producer, consumer = spawn(), spawn()
    to, grid = consumer.address, np.arange(MIB, dtype=np.int32).reshape(-1, 256)

    def send_three(side):
        return [side.send(to, (grid + n).T, np.int8(n), grid + 7, tag=n) for n in range(3)]

    def receive_three(side):
        first = side.open(private)
        assert first[0].flags.writeable == private
        side.receive().discard()
        with pytest.raises(errors.UnavailableError, match="has given up"):
            side.open()
        return first

    assert producer.do(send_three)[0] == [SHARED, INLINE, SHARED]
    producer.do(lambda side: (side.endpoint.cancel_sends(2), closed_proc()))
    consumer.do(lambda side: without_capabilities())
    np.testing.assert_equal(consumer.do(receive_three), [grid.T, 0, grid + 7])
    producer.do(lambda side: eventually(lambda: memory.usage().in_use == 0))
    assert producer.do(lambda side: side.send(to, grid + 1)) == [INLINE]


def test_a_message_discarded_without_descriptors_still_ends_its_lease(spawn):
    def check(side):
        side.send(side.address, filled(1))
        envelope, limits = side.receive(), resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        envelope.discard()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        del envelope
        memory.trim()
        return memory.usage()

    assert spawn().do(check) == (0, 0, 0)


def test_bytes_are_only_for_who_knows_the_secret(here):
    here.send(here.address, filled(4))
    lease_id, copy = here.receive()._lease_id, filled(0)
    wrong = lease_id._replace(contact=bytes(16) + lease_id.contact[16:])
    assert not ledger.fetch(wrong, [copy]) and not copy.any()
    assert ledger.fetch(lease_id, [copy]) and (copy == 4).all()


def test_a_cancelled_lease_does_not_end_the_hold_on_its_blocks_successor(spawn):
    def check(side):
        side.send(side.address, filled(1, MIB), tag="aborted")
        side.endpoint.cancel_sends("aborted")
        side.send(side.address, filled(2))
        late = side.receive()
        side.keep()
        with pytest.raises(errors.UnavailableError, match="has given up"):
            late.open()
        filled(3)
        return np.unique(side.kept[0]).tolist()

    assert spawn().do(check) == [2]


def test_two_arrays_over_one_block_hold_it_until_both_are_dead(here, spawn):
    producer, to = spawn(), here.address
    producer.do(lambda side: side.send([to, to], filled(1)))
    arrays = here.open() + here.open(private=True)
    for held in (2 * MIB, 0):
        del arrays[0]
        assert producer.do(lambda side: memory.usage().held) == held


@pytest.mark.slow
def test_the_work_for_a_result_does_not_grow_with_those_that_are_kept(spawn):
    def check(side):
        for _ in range(300):
            side.send(side.address, np.empty(memory.SHARED_FROM_BYTES, np.uint8))
            side.keep(private=True)
        [inode] = arena_files()
        with open("/proc/locks") as locks:
            return sum(f":{inode} " in line for line in locks)

    assert spawn().do(check) == 2  # The kernel walks this list: the owner's, and one for all.


def test_memory_goes_back_with_its_file_where_holes_cannot_be_punched(spawn):
    def check(side):
        syscalls._PUNCH_HOLE_KEEP_SIZE = 1 << 20  # The kernel answers EOPNOTSUPP.
        kept, dropped = filled(1), filled(2)
        del dropped
        assert memory.current().reclaim(math.inf, thorough=True) is ReclaimState.QUIET
        assert memory.usage() == (2 * MIB, 2 * MIB, 0) and kept.all()
        del kept
        side.endpoint.close()
        return arena_files()

    assert spawn().do(check) == {}


def test_a_python_without_memfd_create_shares_memory(spawn):
    def check(side):
        vars(os).pop("memfd_create", None)
        return side.send(side.address, filled(1))

    assert spawn().do(check) == [SHARED]


def test_results_past_the_limit_on_mappings_are_copies(here, monkeypatch):
    gc.collect()
    limit = len(memory.current().mappings) + 2
    monkeypatch.setattr("zrt.transport.envelope._MAX_MAPPED_RESULTS", limit)
    for value in range(3):
        here.send(here.address, filled(value))
        here.keep(private=True)
    assert [(array[0], array.flags.owndata) for array in here.kept] == [(0, 0), (1, 0), (2, 1)]


def test_too_many_unread_messages_are_refused_until_one_is_read(spawn):
    def check(side):
        leases.MAX_LEASES = ledger.MAX_LEASES = 4
        for value in range(4):
            side.send(side.address, filled(value))
        with pytest.raises(errors.ResourceExhaustedError, match="not been read"):
            side.send(side.address, filled(9))
        envelopes = [side.receive() for _ in range(4)]
        envelopes.pop(2).discard()
        side.send(side.address, filled(4))
        return [int(envelope.open()[0][0]) for envelope in [*envelopes, side.receive()]]

    assert spawn().do(check) == [0, 1, 3, 4]
