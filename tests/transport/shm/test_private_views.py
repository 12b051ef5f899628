"""Writable views of other processes' arrays."""

import numpy as np
import pytest

from tests.transport.peer import COPIED, MIB, SHARED
from zrt.transport.shm import memory, syscalls

GRID = np.arange(MIB // 2, dtype=np.int32).reshape(512, 1024)


def borrow(side, array=GRID):
    side.send(side.address, array)
    return side.open()[0]


@pytest.mark.parametrize(
    ("cut", "is_mapped"),
    [
        (lambda grid: grid, True),
        (lambda grid: grid.T, True),
        (lambda grid: grid[::-2, 5:], True),
        (lambda grid: grid[3], False),
        (lambda grid: grid[3, 4], False),
        (lambda grid: np.broadcast_to(grid[1], grid.shape), False),
        (lambda grid: np.lib.stride_tricks.sliding_window_view(grid.ravel(), 2), False),
        (lambda grid: np.asfortranarray(grid), False),
    ],
)
def test_a_private_view_has_the_values_and_keeps_its_writes(here, cut, is_mapped):
    borrowed = borrow(here)
    view = memory.private_view(cut(borrowed))
    assert view.flags.owndata != is_mapped
    assert view.flags.fnc == cut(borrowed).flags.fnc
    expected = np.array(cut(GRID))
    view.flat[0] = expected.flat[0] = -1
    assert (borrowed == GRID).all()
    del borrowed
    borrow(here, -GRID)
    assert (view == expected).all()


def test_a_private_mapping_is_sent_with_no_copy_until_it_is_written(here):
    here.send(here.address, GRID)
    for array in (here.open(private=True)[0], memory.private_view(borrow(here))):
        assert array.sum() == GRID.sum()
        assert here.send(here.address, array) == [SHARED]
        array[-1, -1] = 7
        assert (here.open()[0] == GRID).all()
        assert here.send(here.address, array[:256], array) == [SHARED, COPIED]
        assert here.open()[1][-1, -1] == 7


def test_without_a_pagemap_a_private_mapping_is_copied(here, monkeypatch):
    monkeypatch.setattr(syscalls, "_pagemap_shows_writes", lambda: False)
    assert here.send(here.address, memory.private_view(borrow(here))) == [COPIED]


@pytest.mark.parametrize("advice", [syscalls._MADV_POPULATE_WRITE, 9999])
def test_a_kept_view_of_a_users_buffer_keeps_its_value(here, monkeypatch, advice):
    monkeypatch.setattr(syscalls, "_MADV_POPULATE_WRITE", advice)
    buffer = memory.shared_empty(GRID.shape, GRID.dtype)
    buffer[:] = GRID
    kept = memory.private_view(borrow(here, buffer)[100:, 1:])[::2]
    assert here.send(here.address, kept, settle=True) == [COPIED]
    memory.detach_kept_inputs()
    buffer[:] = 0
    assert (kept == GRID[100::2, 1:]).all()
    assert not memory.current().volatile
