"""Damaged messages, other versions of zrt, and other users, all at the test's own cluster."""

import contextlib
import os
import pwd
import random
import socket
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
import zmq

import zrt
from tests.faults.harness import PATIENCE, check_relay, on, relay
from zrt import errors
from zrt.calls.deadline import Deadline
from zrt.connection.connection import connect
from zrt.protocol import messages
from zrt.transport import wire


def folder_of(cluster):
    return Path(cluster.target.removeprefix("ipc://"))


def damaged_frames():
    header = messages.Header(1, 2, "local/nobody")
    bodies = [
        messages.Start(header, (0,)),
        messages.Deliver(header, 0, (), messages.PayloadKind.PACKED),
        messages.Register(3, "nowhere", 4, False),
        messages.Extend(5, "local/../x", 6, 0, messages.Settings(), ("a", "b")),
        messages.MakePlan(7, "local/nobody", 8, 9, (), ("x",), ()),
        messages.Abort(10, ""),
        messages.Suspect(("", "local/nobody")),
        messages.Succeeded(11, "task"),
        messages.Answer(12, ""),
    ]
    tensors = [wire.inline(np.arange(3)), wire.inline(np.array([b"a"], object))]
    whole = [wire.encode(body, tensors, None) for body in bodies]
    yield from (b"", b"\xc1", b"\x91" * 100_000, bytes(1 << 20), *whole)
    generator = random.Random(0)
    for body, frame in zip(bodies, whole, strict=True):
        yield msgspec.msgpack.encode((wire.VERSION + 1, body, [], None))
        yield msgspec.msgpack.encode((wire.VERSION, body, [], ((0, -1, (0, 0)), b"", -1)))
        yield frame[: len(frame) // 2]
        for _ in range(20):
            position = generator.randrange(len(frame))
            yield frame[:position] + generator.randbytes(1) + frame[position + 1 :]


def inbox_paths(cluster):
    return [str(path)[:-1] for path in folder_of(cluster).glob("*~")]


@pytest.mark.slow
def test_damaged_messages_harm_no_process(victim, session):
    x, y = relay()
    check_relay(session, x, y)
    pids = victim.pids
    with zmq.Context() as context:  # which waits until all is sent
        for path in inbox_paths(victim):
            with context.socket(zmq.PUSH) as pusher:
                pusher.connect(f"ipc://{path}")
                for frame in damaged_frames():
                    pusher.send(frame)
    for _ in range(len(list(damaged_frames()))):  # an inbox takes its senders in turn
        check_relay(session, x, y, size=1)
        assert victim.pids == pids
    check_relay(session, x, y + 0)


@pytest.mark.slow
def test_a_peer_that_announces_an_oversized_message_or_speaks_no_zeromq_is_dropped(victim, session):
    greeting = b"\xff" + bytes(8) + b"\x7f\3\0" + b"NULL".ljust(52, b"\0")
    ready = b"\4\x1a\5READY\x0bSocket-Type\0\0\0\4PUSH"
    oversized = greeting + ready + b"\2" + (wire.MAX_FRAME_BYTES + 1).to_bytes(8)
    for path in inbox_paths(victim):
        for data in (oversized, greeting + b"\4\5hello"):
            with socket.socket(socket.AF_UNIX) as peer, contextlib.suppress(ConnectionError):
                peer.settimeout(PATIENCE)
                peer.connect(path)
                peer.sendall(data)
                while peer.recv(4096):
                    pass
    check_relay(session, *relay())


@pytest.mark.slow
def test_a_message_that_a_worker_cannot_handle_fails_its_step(victim, session):
    x, y = relay()
    call = session.make_callable(y, [x])
    with connect(victim.target) as connection, connection.call() as request:
        worker = connection.status(Deadline.after(PATIENCE)).workers[0].address
        connection.endpoint.send(
            worker, messages.Register(request.id, connection.address, 1, False)
        )
        with pytest.raises(errors.OpError, match="task:0"):
            request.wait({worker: "the worker"}, Deadline.after(PATIENCE))
    plan = call._plan
    starts, plan.starts = plan.starts, [(addresses, ()) for addresses, _ in plan.starts]
    with pytest.raises(errors.InvalidArgumentError, match="task:0"):
        call([1])  # its feed is left out
    plan.starts = starts
    assert call([1]) == 3


def test_a_client_of_another_version_is_told_so(victim, graph, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zrt.transport, "VERSION", wire.VERSION + 1)
        with pytest.raises(errors.FailedPreconditionError, match="protocol version"):
            zrt.Session(victim.target, graph)
    with zrt.Session(victim.target, graph) as session:
        check_relay(session, *relay())


def come_as_nobody(target, inboxes, arenas):
    session, graph, nobody = zrt.Session(target), zrt.Graph(), pwd.getpwnam("nobody")
    os.setgroups([])
    os.setgid(nobody.pw_gid)
    os.setuid(nobody.pw_uid)
    with pytest.raises(errors.PermissionDeniedError, match="another user"):
        session.create(graph)
    for path in inboxes:
        with (
            socket.socket(socket.AF_UNIX) as peer,
            pytest.raises(PermissionError, match="Permission denied"),
        ):
            peer.connect(path)
    for path in arenas:
        with pytest.raises(PermissionError, match="Permission denied"):
            os.open(path, os.O_RDONLY)
    os._exit(0)  # this user may be unable to read Python's own files


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_another_user_can_neither_connect_nor_open_the_memory(launch, victim, session):
    with on(1):
        variable = zrt.Variable(np.ones(1 << 20))
    session.run(variable.initializer)
    kept = session.run(variable)
    links = [link for pid in victim.pids.values() for link in Path(f"/proc/{pid}/fd").iterdir()]
    arenas = [str(link) for link in links if "zrt-arena" in os.path.realpath(link)]
    assert arenas
    launch(come_as_nobody, victim.target, inbox_paths(victim), arenas).finish()
    assert kept.all()


def test_a_cluster_listens_only_in_a_folder_that_is_closed_to_others(victim):
    assert folder_of(victim).stat().st_mode & 0o777 == 0o700
    for pid in victim.pids.values():
        for end in psutil.Process(pid).net_connections("all"):
            assert end.family == socket.AF_UNIX
            assert not end.laddr or Path(end.laddr).parent == folder_of(victim)
