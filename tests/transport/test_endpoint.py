"""Messages, watching and closing."""

import concurrent.futures
import os
import queue
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
import zmq

from tests.transport.peer import MIB, PATIENCE, Note, Side, arena_files, eventually
from zrt.framework import errors
from zrt.transport import wire
from zrt.transport.endpoint import Endpoint
from zrt.transport.peer_watch import WATCH_SUFFIX


def test_an_empty_inbox_times_out(here):
    assert here.inbox.receive(0) is None
    assert here.inbox.receive(0.01, spin=True) is None


def test_each_threads_messages_arrive_whole_and_in_order(here):
    def write(thread):
        for number in range(500):
            here.endpoint.send(here.address, Note(number), [np.int32(thread)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    seen = [[], [], [], []]
    for _ in range(2000):
        envelope = here.inbox.receive(PATIENCE, spin=True)
        seen[envelope.open()[0]].append(envelope.message.number)
    assert seen == [list(range(500))] * 4


def test_a_stopped_receiver_blocks_no_sender_and_loses_nothing(here, spawn):
    peer = spawn()
    peer.process.send_signal(signal.SIGSTOP)
    for number in range(5000):
        here.endpoint.send(peer.address, Note(number), [np.zeros(256)])
    peer.process.send_signal(signal.SIGCONT)
    numbers = peer.do(lambda side: [side.receive().message.number for _ in range(5000)])
    assert numbers == list(range(5000))


def test_a_relay_passes_the_body_on_undecoded(here):
    relay = here.endpoint.inbox("relay", msgspec.Raw)
    here.endpoint.send(relay.address, Note(7), [np.arange(MIB)])
    envelope = relay.receive(PATIENCE)
    here.endpoint.send(here.address, envelope.message, envelope.open())
    envelope = here.receive()
    assert envelope.message == Note(7)
    np.testing.assert_array_equal(envelope.open()[0], np.arange(MIB))


def test_bad_frames_are_logged_and_dropped(here, folder, caplog):
    pack = msgspec.msgpack.encode
    bad = [
        b"",
        b"\xc1 not msgpack",
        wire.encode(Note(), [], None)[:-1],
        pack((wire.VERSION, {"type": "Other"}, [], None)),
        wire.encode(Note(), [wire.Dense(1, (5,), b"four")], None),
        wire.encode(Note(), [wire.Dense(99, (), b"four")], None),
        wire.encode(Note(), [wire.Strings((2, 2), [b"one"])], None),
        pack((wire.VERSION + 1, Note(), [], None)),
    ]
    with zmq.Context() as context, context.socket(zmq.PUSH) as raw:
        raw.connect(f"ipc://{folder}/here")
        for frame in [*bad, wire.encode(Note(1), [], None)]:
            raw.send(frame)
        assert here.receive().message == Note(1)
    assert len(caplog.records) == len(bad)
    assert f"protocol version {wire.VERSION + 1}" in caplog.text


def test_a_message_past_the_limit_is_refused(here):
    gibibyte = bytes(1 << 30)  # Untouched, so it costs nothing.
    with pytest.raises(errors.ResourceExhaustedError, match="limit"):
        here.send(here.address, np.array([gibibyte] * 5, object))


@pytest.mark.parametrize("tensor", [np.array(["text"], object), np.zeros(2, "M8[s]")])
def test_what_is_no_tensor_is_refused(here, tensor):
    with pytest.raises(errors.InvalidArgumentError, match=r"cannot be sent|must hold bytes"):
        here.send(here.address, tensor)


@pytest.mark.parametrize("name", ["", "a/b", "x" * 200])
def test_a_bad_inbox_name_is_refused(here, name):
    with pytest.raises(errors.InvalidArgumentError, match=r"cannot name an inbox|too long"):
        here.endpoint.inbox(name, Note)


def test_a_taken_name_is_refused_and_its_owner_keeps_it(here):
    with pytest.raises(errors.AlreadyExistsError, match="in use"):
        here.endpoint.inbox("here", Note)
    here.send(here.address)
    assert here.receive().message == Note()


def test_a_message_to_nobody_is_dropped_and_a_later_one_arrives(here):
    here.endpoint.send(here.endpoint.address_of("late"), Note(1))
    late = here.endpoint.inbox("late", Note)
    here.endpoint.send(late.address, Note(2))
    assert late.receive(PATIENCE).message == Note(2)


def test_another_hosts_address_is_not_local(here):
    assert here.endpoint.is_local(here.address)
    assert not here.endpoint.is_local("localhost/here")


@pytest.mark.parametrize("end", ["kill", "close the endpoint", "close the inbox"])
def test_every_watcher_hears_of_an_end(here, spawn, folder, end):
    peer = spawn()
    heard = queue.SimpleQueue()
    here.endpoint.watch(peer.address, lambda: 1 / 0)
    here.endpoint.watch(peer.address, lambda: heard.put(threading.current_thread()))
    peer.do(lambda side: None)
    assert heard.empty()
    if end == "kill":
        peer.kill()
    else:
        peer.do(lambda side: (side.endpoint if end == "close the endpoint" else side.inbox).close())
    assert heard.get(timeout=PATIENCE) is not threading.current_thread()
    eventually(lambda: not list(folder.glob("peer*")))
    here.endpoint.watch(peer.address, lambda: heard.put("absent"))
    assert heard.get(timeout=PATIENCE) == "absent"


def test_a_dying_process_keeps_its_files_until_it_has_stopped_listening(here, folder):
    path, gone = folder / f"dying{WATCH_SUFFIX}", threading.Event()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(path))
        listener.listen()
        here.endpoint.watch(here.endpoint.address_of("dying"), gone.set)
        listener.accept()[0].close()
        assert gone.wait(10) and path.exists()
    eventually(lambda: not path.exists())


def test_a_watcher_may_close_its_own_endpoint(here):
    closed = threading.Event()
    here.endpoint.watch("local/nobody", lambda: (here.endpoint.close(), closed.set()))
    assert closed.wait(PATIENCE)


def test_the_last_message_leaves_before_the_endpoint_closes(here, folder):
    other = Side(folder, "other")
    other.endpoint.send(here.address, Note(3))
    other.endpoint.close()
    assert here.receive().message == Note(3)


@pytest.mark.parametrize("wait", [("receive",), ("receive", 2 * PATIENCE), ("take",)])
def test_closing_releases_a_waiting_reader(here, wait, caplog):
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(getattr(here.inbox, wait[0]), *wait[1:])
        assert not concurrent.futures.wait([reading], timeout=0.02).done
        here.endpoint.close()
        with pytest.raises(errors.CancelledError, match="is closed"):
            reading.result(PATIENCE)
    assert not caplog.records


def test_closed_endpoints_leave_nothing(spawn, folder):
    def cycle(side):
        def census():
            return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

        before = census()
        for number in range(20):
            endpoint = Endpoint(folder)
            inbox = endpoint.inbox(f"cycle{number}", Note)
            for _ in range(2):
                endpoint.send(inbox.address, Note(), [np.ones(MIB)])
            inbox.receive(PATIENCE).open()
            endpoint.close()
            endpoint.close()
        eventually(lambda: census() == before)
        return arena_files()

    assert spawn().do(cycle) == {}
    assert not list(folder.glob("cycle*"))
