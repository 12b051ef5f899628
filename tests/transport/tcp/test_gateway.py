import contextlib
import queue
import socket
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.transport.peer import MIB, PATIENCE, Note
from zrt.framework import errors
from zrt.transport.endpoint import Endpoint
from zrt.transport.shm import memory
from zrt.transport.tcp import chunking, gateway, network
from zrt.transport.tcp.gateway import Gateway, guest_name, peer_name
from zrt.transport.tcp.network import Keys, Network

KEYS = Keys.generate()


class Host:
    """A peer, or the guest of one."""

    def __init__(self, server=None, keys=KEYS, url=None, key=None):
        self.folder = tempfile.TemporaryDirectory(prefix="host")
        if server is None:
            own = Keys.generate()
            keys = replace(keys, server_public=own.server_public, server_secret=own.server_secret)
        self.keys = keys
        net = Network(keys)
        if server is None:
            self.url = f"tcp://127.0.0.1:{net.listen('tcp://127.0.0.1:0')}"
        self.name = guest_name(server.name) if server else peer_name(self.url, keys.server_public)
        self.endpoint = Endpoint(Path(self.folder.name), self.name)
        self.inbox = self.endpoint.inbox("in", Note)
        self.address = self.inbox.address
        self.losses = queue.SimpleQueue()
        self.gateway = Gateway(self.endpoint, net, lambda *loss: self.losses.put(loss))
        if server:
            self.gateway.dial(server.name, url or server.url, key or server.keys.server_public)
        self.thread = threading.Thread(target=self.gateway.run)
        self.thread.start()

    def receive(self):
        return self.inbox.receive(PATIENCE)

    def watch(self, address):
        gone = threading.Event()
        self.endpoint.watch(address, gone.set)
        return gone

    def greet(self, other):
        """A round trip, after which all that this host has sent to the other has been acted on."""
        for source, target in ((self, other), (other, self)):
            source.endpoint.send(target.address, Note(-1))
            assert target.receive().message == Note(-1)

    def stop(self):
        self.gateway.stop()
        self.thread.join()


@pytest.fixture
def host():
    hosts = []

    def start(*args, **options):
        hosts.append(Host(*args, **options))
        return hosts[-1]

    yield start
    for each in hosts:
        each.stop()
        each.endpoint.close()
        each.folder.cleanup()


def test_a_tensor_crosses_once_for_all_the_inboxes_of_a_host(host):
    a, b = host(), host()
    second = b.endpoint.inbox("second", Note)
    tensor = np.arange(3 * MIB)
    stats = a.endpoint.send([b.address, a.address, second.address], Note(1), [tensor])
    assert [(sent.route, sent.nbytes) for sent in stats] == [("tcp", tensor.nbytes)]
    got = [inbox.receive(PATIENCE).open()[0] for inbox in (b.inbox, second, a.inbox)]
    assert all(np.array_equal(each, tensor) for each in got)
    assert memory.current().locate(got[0]) == memory.current().locate(got[1]) is not None


def test_a_guest_reaches_every_host_through_its_server(host):
    a, b = host(), host()
    guest = host(a)
    tensor = np.arange(MIB)
    guest.endpoint.send(b.address, Note(), [tensor])
    b.endpoint.send(guest.address, Note(), b.receive().open())
    assert np.array_equal(guest.receive().open(private=True)[0], tensor)


def test_peers_that_dial_each_other_at_once_keep_their_order(host):
    a, b = host(), host()
    for number in range(200):
        for source, target in ((a, b), (b, a)):
            source.endpoint.send(target.address, Note(number), [np.zeros(number % 7 * 7_000)])
    for each in (a, b):
        assert [each.receive().message.number for _ in range(200)] == list(range(200))


@pytest.mark.parametrize("end", ["inbox", "its gateway", "the relay", "own gateway"])
def test_a_watch_on_another_host_fires(host, end):
    a, b = host(), host()
    guest = host(a)
    gone = guest.watch(b.address)
    guest.greet(b)
    assert not gone.is_set()
    {"inbox": b.inbox.close, "its gateway": b.stop, "the relay": a.stop}.get(end, guest.stop)()
    assert gone.wait(PATIENCE)
    assert guest.watch(b.address).wait(PATIENCE)


def test_a_watch_on_what_was_never_there_fires(host):
    a, b = host(), host()
    for address in (f"{b.name}/nobody", f"{b.name}+nobody/in", "nowhere/in"):
        assert a.watch(address).wait(PATIENCE)


def test_a_host_that_took_over_a_port_is_not_taken_for_the_old_one(host):
    a, b = host(), host()
    assert a.watch(f"{peer_name(b.url, KEYS.server_public)}/in").wait(PATIENCE)
    assert "does not accept the keys" in a.losses.get()[1].message


@pytest.mark.parametrize("wrong", [{"keys": Keys.generate()}, {"key": KEYS.server_public}])
def test_wrong_keys_get_nothing_through(host, wrong):
    a = host()
    stranger = host(a, **wrong)
    stranger.endpoint.send(a.address, Note(1))
    assert isinstance(stranger.losses.get(timeout=PATIENCE)[1], errors.UnauthenticatedError)
    host(a).greet(a)


@pytest.mark.slow
def test_an_url_that_stays_silent_is_given_up(host, monkeypatch):
    monkeypatch.setattr(network, "_SILENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        guest = host(host(), url=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        assert "no answer" in guest.losses.get(timeout=PATIENCE)[1].message


@contextlib.contextmanager
def guest_by_proxy(host, server, delay):
    """`delay` gives the seconds that some bytes take, or None to stop carrying."""

    def copy(source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 14)) and (seconds := delay(len(data))) is not None:
                time.sleep(seconds)
                target.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        guest = host(server, url=f"tcp://127.0.0.1:{proxy.getsockname()[1]}")
        near, far = proxy.accept()[0], socket.create_connection(network.split_url(server.url))
    with near, far:
        for ends in ((near, far), (far, near)):
            threading.Thread(target=copy, args=ends, daemon=True).start()
        guest.greet(server)
        yield guest


@pytest.mark.parametrize("upload", [0, pytest.param(32 * MIB, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_link_that_falls_silent_is_lost_at_both_ends(host, monkeypatch, upload):
    monkeypatch.setattr(network, "_SILENCE_SECONDS", 2)
    a, cut = host(), threading.Event()
    with guest_by_proxy(host, a, lambda _: None if cut.is_set() else 0) as guest:
        watches = a.watch(guest.address), guest.watch(a.address)
        cut.set()
        guest.endpoint.send(a.address, Note(), [np.ones(upload, np.uint8)])
        assert all(gone.wait(PATIENCE) for gone in watches)


@pytest.mark.slow
def test_a_link_of_100_kb_a_second_is_not_cut(host):
    a, tensor = host(), np.arange(MIB // 8 + 1)
    with guest_by_proxy(host, a, lambda size: size / 100_000) as guest:
        for source, target in ((a, guest), (guest, a)):
            source.endpoint.send(target.address, Note(), [tensor])
        for each in (a, guest):
            assert np.array_equal(each.receive().open()[0], tensor)
            assert each.losses.empty()


def test_a_peer_gets_the_client_secret_from_the_first_to_dial_it(host):
    first, *nodes = host(), *(host(keys=replace(KEYS, client_secret=None)) for _ in range(2))
    for node in nodes:
        first.greet(node)
    nodes[0].greet(nodes[1])
    assert len({each.keys.server_secret for each in (first, *nodes)}) == 3


def test_the_receiver_learns_why_a_tensor_could_not_cross(host):
    a, b = host(), host()
    tensor = memory.shared_empty(32 * MIB, np.uint8)
    memory.configure(limit=MIB)
    try:
        a.endpoint.send(b.address, Note(5), [tensor])
        envelope = b.receive()
    finally:
        memory.configure(limit=None)
    assert envelope.message == Note(5)
    with pytest.raises(errors.ResourceExhaustedError, match="Cannot allocate"):
        envelope.open()


@pytest.mark.slow
def test_a_link_outlasts_the_slow_allocation_of_a_large_tensor(host, monkeypatch):
    def allocate_slowly(size):
        time.sleep(4)
        return np.empty(size, np.uint8)

    monkeypatch.setattr(network, "_SILENCE_SECONDS", 2)
    monkeypatch.setattr(gateway, "_SLOW_TO_ALLOCATE_BYTES", MIB)
    monkeypatch.setattr(chunking, "_allocate", allocate_slowly)
    server = host()
    guest = host(server)
    tensor = np.arange(MIB)
    guest.endpoint.send(server.address, Note(1), [tensor])
    assert np.array_equal(server.receive().open()[0], tensor)
    assert guest.losses.empty()
    guest.greet(server)
