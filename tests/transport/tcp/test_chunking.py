import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transport.peer import MIB, Note
from zrt.framework.errors import Code
from zrt.transport.remote import CancelSends, Forward, as_body
from zrt.transport.shm import memory
from zrt.transport.tcp.chunking import (
    CHUNK_BYTES,
    WINDOW_BYTES,
    Chunk,
    Reassembler,
    SendQueue,
    Transfer,
)


class Wire:
    def __init__(self):
        self.send_queue, self.reassembler = SendQueue(), Reassembler()
        self.carried = 0

    def add(self, number, *tensors, sender="s", to=("b/x",), **options):
        forward = Forward(sender, list(to), as_body(Note(number)), **options)
        self.send_queue.add(Transfer(forward, list(tensors)))

    def carry(self):
        """One window's worth. Gives the transfers that it completes."""
        transfers = []
        for frame in [msgspec.msgpack.encode(chunk) for chunk in self.send_queue.chunks()]:
            self.carried += len(frame)
            transfers.append(self.reassembler.take(msgspec.msgpack.decode(frame, type=Chunk)))
            if credit := self.reassembler.credit():
                self.send_queue.grant(credit)
        return list(filter(None, transfers))

    def drain(self):
        transfers, before = [], -1
        while before < self.carried:
            before = self.carried
            transfers += self.carry()
        return transfers


def numbers(transfers):
    return [
        msgspec.msgpack.decode(transfer.forward.body, type=Note).number for transfer in transfers
    ]


def noise(size):
    return np.random.default_rng(0).integers(0, 256, size, np.uint8)


@pytest.mark.parametrize("compress", [False, True])
def test_tensors_of_every_layout_arrive_equal(compress):
    matrix = np.arange(700 * 301, dtype=np.float64).reshape(700, 301)
    tensors = [
        np.float32(2),
        matrix,
        np.array([b"", bytes(3 * CHUNK_BYTES)], object),
        matrix.T,
        np.zeros((0, 3), np.int8),
        matrix[::-2, 1:],
        np.broadcast_to(np.complex128(1j), (300, 300)),
        matrix.astype(ml_dtypes.bfloat16).T,
        noise(MIB).view([("qint8", np.int8)])[::2],
    ]
    wire = Wire()
    wire.add(1, *tensors, compress=compress)
    (transfer,) = wire.drain()
    for got, sent in zip(transfer.tensors, tensors, strict=True):
        assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, sent.shape, sent.tolist())


def test_no_more_than_a_window_goes_without_credit():
    wire = Wire()
    wire.add(1, noise(4 * WINDOW_BYTES))
    sent = sum(len(chunk.data) for chunk in wire.send_queue.chunks())
    assert WINDOW_BYTES <= sent <= WINDOW_BYTES + CHUNK_BYTES
    assert list(wire.send_queue.chunks()) == []


def test_a_small_message_passes_a_large_one_unless_they_share_sender_and_inbox():
    wire = Wire()
    wire.add(1, noise(4 * WINDOW_BYTES))
    assert wire.carry() == []
    wire.add(2)
    wire.add(3, sender="other")
    wire.add(4, to=["b/y"])
    assert numbers(wire.carry()) == [3, 4]
    assert numbers(wire.drain()) == [1, 2]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("st"),
            st.lists(st.sampled_from(["b/x", "b/y", "b/z"]), min_size=1, unique=True),
            st.sampled_from([0, CHUNK_BYTES, WINDOW_BYTES + MIB]),
            st.booleans(),
        ),
        max_size=12,
    )
)
def test_each_inbox_gets_each_senders_messages_in_order(script):
    wire, transfers = Wire(), []
    for number, (sender, to, size, carry) in enumerate(script):
        wire.add(number, np.zeros(size, np.uint8), sender=sender, to=to)
        transfers += wire.carry() if carry else []
    arrived = numbers(transfers + wire.drain())
    assert sorted(arrived) == list(range(len(script)))
    for sender, inbox in {(sender, inbox) for sender, to, *_ in script for inbox in to}:
        stream = [n for n in arrived if script[n][0] == sender and inbox in script[n][1]]
        assert stream == sorted(stream)


def test_compression_shrinks_what_it_can_and_leaves_the_rest():
    sizes = []
    for tensor in (np.zeros(8 * MIB, np.uint8), noise(8 * MIB)):
        wire = Wire()
        wire.add(1, tensor, compress=True)
        wire.drain()
        sizes.append(wire.carried)
    assert sizes[0] < MIB / 8
    assert 8 * MIB < sizes[1] < 8 * MIB + 1024


def test_a_cancelled_tensor_stops_and_its_message_arrives_with_a_failure():
    wire = Wire()
    wire.add(1, noise(4 * WINDOW_BYTES), tag=7)
    wire.add(2, noise(MIB), tag=7)
    wire.add(3, noise(MIB), tag=8)
    wire.carry()
    wire.send_queue.cancel_sends(CancelSends("s", 7))
    codes = [transfer.failure and transfer.failure.code for transfer in wire.drain()]
    assert codes == [Code.UNAVAILABLE, Code.UNAVAILABLE, None]
    assert wire.carried < 2 * WINDOW_BYTES


def test_a_tensor_that_does_not_fit_is_a_failure_and_the_link_goes_on():
    wire = Wire()
    wire.add(1, noise(32 * MIB))
    wire.add(2, np.float32(1))
    memory.configure(limit=MIB)
    try:
        first, second = wire.drain()
    finally:
        memory.configure(limit=None)
    assert (first.failure.code, first.tensors) == (Code.RESOURCE_EXHAUSTED, [])
    assert (second.failure, second.tensors) == (None, [1])
