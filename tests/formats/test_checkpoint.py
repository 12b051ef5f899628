import errno
import io
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import cramjam
import google_crc32c
import numpy as np
import pytest

from tests.formats.samples import load, save
from zrt.formats.checkpoints import table
from zrt.formats.checkpoints.bundle import Index
from zrt.formats.checkpoints.reader import open_checkpoint
from zrt.formats.checkpoints.slices import Slice
from zrt.formats.checkpoints.writer import Saved, merge_checkpoints, write_checkpoint
from zrt.framework import dtypes, errors
from zrt.framework.tensor_proto import shape_proto
from zrt.proto.bundle_pb2 import BundleEntryProto, SavedTensorSlices

FILES = ["model.data-00000-of-00001", "model.index"]
MATRIX = np.arange(24.0).reshape(6, 4)


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "model"


def rows(start, count):
    return Saved("m", MATRIX[start : start + count], Slice.parse(f"6 4 {start},{count}:-"))


def test_every_dtype_and_layout_survives(prefix):
    numeric = [dtype for dtype in dtypes.BY_NAME.values() if not dtype.hasobject]
    arrays = {dtypes.name_of(dtype): MATRIX.astype(dtype).T for dtype in numeric}
    arrays["strings"] = np.array([[b"", b"\0" * 300], [b"a", b"b"]], object).T
    arrays["string"] = np.array(b"one", object)
    arrays["empty"] = np.empty((0, 3))
    arrays["chunks"] = np.broadcast_to(np.arange(1001.0), (300, 1001))
    arrays |= {f"many/{i}": np.array(i) for i in range(2100)}
    save(prefix, **arrays)
    with open_checkpoint(prefix) as checkpoint:
        assert checkpoint.names() == sorted(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(checkpoint.read(name), array, strict=True)


def test_slices_are_merged_and_cut_anew(tmp_path, prefix):
    write_checkpoint(tmp_path / "a", [rows(0, 1), rows(4, 2)])
    write_checkpoint(tmp_path / "b", [rows(1, 3), Saved("whole", MATRIX)])
    merge_checkpoints([tmp_path / "a", tmp_path / "b"], prefix)
    assert len(os.listdir(tmp_path)) == 3
    assert load(prefix) == {"m": MATRIX.tolist(), "whole": MATRIX.tolist()}
    with open_checkpoint(prefix) as checkpoint:
        for name in checkpoint.names():
            part = checkpoint.read(name, Slice.parse("6 4 3,2:1,2"))
            assert part.tolist() == MATRIX[3:5, 1:3].tolist()


@pytest.mark.parametrize("pieces", [[rows(0, 3)], [rows(0, 3), rows(2, 3)]], ids=["gap", "overlap"])
def test_slices_must_tile_the_tensor(prefix, pieces):
    write_checkpoint(prefix, pieces)
    with pytest.raises(errors.DataLossError, match="slices"):
        load(prefix)


def test_slice_keys_use_the_ordered_code():
    key = Slice((9000, 2), ((63, 8192), (0, -1))).key(b"w\xff")
    assert key == b"\0w\xff\0\0\x01" + b"\x01\x02" + b"\xbf\xe0\x20\x00" + b"\x80\x7f"


def test_big_endian_data_is_swapped(tmp_path, prefix):
    lengths = struct.pack(">I", 2)
    lengths_crc = struct.pack(">I", table.mask(google_crc32c.value(lengths)))
    number = struct.pack(">ff", 1, 2)

    def entry(dtype, offset, size, summed):
        crc = table.mask(google_crc32c.value(summed))
        return BundleEntryProto(dtype=dtype, offset=offset, size=size, crc32c=crc)

    entries = {
        b"c": entry("DT_COMPLEX64", 0, 8, number),
        b"s": entry("DT_STRING", 8, 7, lengths + lengths_crc + b"hi"),
    }
    (tmp_path / FILES[0]).write_bytes(number + b"\x02" + lengths_crc + b"hi")
    (tmp_path / FILES[1]).write_bytes(Index(1, entries, "big").encode())
    assert load(prefix) == {"c": 1 + 2j, "s": b"hi"}


def test_snappy_blocks_and_shared_key_prefixes():
    def block(entries):
        packed = bytes(cramjam.snappy.compress_raw(entries + struct.pack("<II", 0, 1))) + b"\x01"
        return packed + struct.pack("<I", table.mask(google_crc32c.value(packed)))

    data = block(b"\0\x02\x01ab1" + b"\x01\x01\x01c2")
    meta = block(b"")
    index = block(b"\0\x01\x02b" + bytes([0, len(data) - 5]))
    handles = bytes([len(data), len(meta) - 5, len(data + meta), len(index) - 5])
    file = io.BytesIO(data + meta + index + handles.ljust(40, b"\0") + table.encode({})[-8:])
    assert dict(table.Table(file).items()) == {b"ab": b"1", b"ac": b"2"}


@pytest.mark.parametrize("name", ["model", "model-?????-of-00002"])
def test_the_legacy_format_is_read_from_its_shards(tmp_path, name):
    for shard, (_, array, part) in enumerate([rows(0, 2), rows(2, 4)]):
        meta, record = SavedTensorSlices(), SavedTensorSlices()
        shape = shape_proto(MATRIX.shape)
        meta.meta.tensor.add(name="m", type="DT_DOUBLE", shape=shape, slice=[part.to_proto()])
        record.data.data.double_val.extend(array.flat)
        items = {b"": meta.SerializeToString(), part.key(b"m"): record.SerializeToString()}
        (tmp_path / f"model-0000{shard}-of-00002").write_bytes(table.encode(items))
    assert load(tmp_path / name) == {"m": MATRIX.tolist()}


@pytest.mark.parametrize("name", FILES)
def test_damage_anywhere_names_the_file(tmp_path, prefix, name):
    save(prefix, s=np.array([b"ab", b"c"], object), w=MATRIX[0])
    path = tmp_path / name
    data = path.read_bytes()
    padding = range(len(data) - 44, len(data) - 8) if name.endswith("index") else ()
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for damaged in [data[:at]] if at in padding else [data[:at], flipped]:
            path.write_bytes(damaged)
            with pytest.raises(errors.DataLossError, match=name):
                load(prefix)


@pytest.mark.parametrize("name", FILES)
def test_missing_files_and_lfs_pointers_are_named(tmp_path, prefix, name):
    save(prefix, w=MATRIX)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(errors.InvalidArgumentError, match=f"{name}.*Git LFS"):
        load(prefix)
    (tmp_path / name).unlink()
    with pytest.raises(errors.NotFoundError, match=f"{name}' is missing"):
        load(prefix)


def test_wrong_names_get_a_hint(tmp_path, prefix):
    save(prefix, weights=1)
    with pytest.raises(errors.InvalidArgumentError, match=f"'{prefix}'"):
        load(tmp_path / "model.index")
    with pytest.raises(errors.NotFoundError, match=f"'{prefix}'"):
        load(tmp_path)
    with pytest.raises(errors.InvalidArgumentError, match="is a folder"):
        save(f"{tmp_path}/", weights=1)
    with (
        open_checkpoint(prefix) as checkpoint,
        pytest.raises(errors.NotFoundError, match="weights"),
    ):
        checkpoint.read("weight")


def states_during_save(folder, value, copies):
    """Copies of the folder as a crash before each step of a save would leave it."""
    states = []

    def copying_first(call):
        def step(*args, **keywords):
            states.append(copies / str(len(states)))
            subprocess.run(["cp", "-a", folder, states[-1]], check=True)  # keeps hard links
            return call(*args, **keywords)

        return step

    copies.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name in ["replace", "link", "unlink"]:
            patch.setattr(os, name, copying_first(getattr(os, name)))
        save(folder / "model", w=value)
    assert load(folder / "model") == {"w": value}
    assert sorted(os.listdir(folder)) == FILES
    return states


def test_a_crash_at_any_step_of_two_saves_running_leaves_a_whole_checkpoint(tmp_path):
    save(tmp_path / "live" / "model", w=[1])
    survivors = []
    for state in states_during_save(tmp_path / "live", [2, 2], tmp_path / "first"):
        survivors.append(load(state / "model")["w"])
        for later in states_during_save(state, [3], tmp_path / f"after {state.name}"):
            assert load(later / "model")["w"] in (survivors[-1], [3])
    assert (survivors[0], survivors[-1]) == ([1], [2, 2])
    assert survivors == sorted(survivors)


def failing(code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_full_disk_leaves_the_old_checkpoint_and_no_litter(tmp_path, prefix, monkeypatch):
    save(prefix, w=1)
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(errors.ResourceExhaustedError, match="No space"):
        save(prefix, w=2)
    assert load(prefix) == {"w": 1}
    assert sorted(os.listdir(tmp_path)) == FILES


def test_saving_needs_no_hard_links(tmp_path, prefix, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    for value in range(3):
        save(prefix, w=value)
        assert load(prefix) == {"w": value}
        assert len(os.listdir(tmp_path)) == 2


def test_saves_and_reads_at_once_never_mix_checkpoints(tmp_path, prefix):
    def save_then_load(value):
        save(prefix, a=value, b=value)
        return load(prefix)

    with ThreadPoolExecutor(4) as pool:
        assert all(seen["a"] == seen["b"] for seen in pool.map(save_then_load, range(40)))
    assert sorted(os.listdir(tmp_path)) == FILES
