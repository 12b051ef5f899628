"""Values that refer to something: mapped files, pipes, sockets and proxies."""

import multiprocessing
import os
import socket

import numpy as np
import pytest

from zrt.values import packing
from zrt.values.program.exporter import Exporter

LENGTH = 1 << 17


def add_one(array):
    array += 1
    return float(array.min()), float(array.max())


@pytest.fixture
def path(tmp_path):
    np.save(path := tmp_path / "data.npy", np.ones(LENGTH))
    return path


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
@pytest.mark.parametrize("part", [slice(None), slice(5), slice(None, None, -2)])
@pytest.mark.parametrize("replaced", ["before", "after"])
def test_a_memmap_argument_has_its_values_from_submit(executor, path, mode, part, replaced):
    def replace():
        np.save(other := path.with_name("other.npy"), np.zeros(LENGTH))
        other.replace(path)

    array = np.load(path, mmap_mode=mode)
    if replaced == "before":
        replace()
    argument = executor.put(array[part])
    with open(path, "rb") as file:
        contents = file.read()
        replace()
        del array
        assert list(executor.map(add_one, [argument] * 2)) == [(2, 2)] * 2
        assert file.seek(0) == 0 and file.read() == contents


def test_a_read_only_memmap_is_not_copied(path):
    tensors = packing.Draft(np.load(path, mmap_mode="r"), Exporter()).copied()
    assert [tensor.strides for tensor in tensors[1:]] == [(0,)] and tensors[0].nbytes < 1000


def test_a_captured_memmap_takes_writes(executor, path):
    array = np.load(path, mmap_mode="r+")
    executor.submit(lambda: add_one(array)).result()
    executor.submit(lambda function: function(), lambda: add_one(array)).result()
    assert (np.load(path) == 3).all()


def test_so_does_one_whose_file_has_no_name(executor, path):
    array = np.load(path, mmap_mode="r+")
    path.unlink()
    executor.submit(lambda: add_one(array)).result()
    assert (array == 2).all()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_returned_memmap_stays(executor, path, mode):
    result = executor.submit(np.load, path, mmap_mode=mode).result()
    executor.submit(lambda: add_one(np.load(path, mmap_mode="r+"))).result()
    assert (result == 1).all()


def test_both_ends_of_a_pipe_work_and_its_end_is_seen(executor):
    here, there = multiprocessing.Pipe()
    future = executor.submit(lambda end: end.send(end.recv() + 1), there)
    there.close()
    here.send(1)
    assert here.recv() == 2 and future.result() is None
    with pytest.raises(EOFError):
        here.recv()


def test_the_reader_of_a_one_way_pipe_sees_its_end(executor):
    reader, writer = multiprocessing.Pipe(duplex=False)
    writer.send(1)
    writer.close()
    assert executor.submit(lambda end: end.recv(), reader).result() == 1
    assert isinstance(executor.submit(lambda end: end.recv(), reader).exception(), EOFError)


def test_a_socket_goes_both_ways(executor):
    here, there = socket.socketpair()
    with here, there, executor.submit(lambda end: end, there).result() as back:
        back.send(b"x")
        assert here.recv(1) == b"x"


def test_many_tasks_share_one_duplicate(executor):
    here, there = multiprocessing.Pipe()
    before = len(os.listdir("/proc/self/fd"))
    held = [executor.put(there) for _ in range(100)]
    assert len(os.listdir("/proc/self/fd")) < before + 20
    executor.submit(lambda end: end.send(1), held[-1]).result()
    assert here.recv() == 1


def test_a_proxy_inside_a_proxy(executor):
    with multiprocessing.get_context("spawn").Manager() as manager:
        shared = manager.dict(items=manager.list())
        executor.submit(lambda shared: shared["items"].append(1), shared).result()
        assert list(shared["items"]) == [1]
