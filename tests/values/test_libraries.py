"""Other libraries' values arrive as they left, and stay out of the pickle."""

import datetime
import decimal
import importlib.util
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import zrt
from zrt.values import packing
from zrt.values.program.exporter import Exporter

LARGE = 1 << 18
MODES = ["L", "P", "LA", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F"]


def send(value, *, at_most=None):
    tensors = packing.Draft(value, Exporter()).copied()
    assert tensors[0].nbytes < 20_000
    assert at_most is None or sum(tensor.nbytes for tensor in tensors) <= at_most
    return packing.unpack(tensors)


def is_mapped(address):
    from zrt.transport.shm import memory

    return memory.current().mappings.find_at(address) is not None


def test_no_library_is_imported():
    code = (
        "import sys, numpy, zrt\n"
        "with zrt.Executor(1) as e: e.submit(abs, numpy.ones(10**6)).result()\n"
        "print({'torch', 'polars', 'pyarrow', 'PIL', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("side", [4, 128])
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "int64", "complex128"])
def test_tensors_keep_dtype_and_strides(torch, dtype, side):
    whole = (torch.rand(side, 3, side, 8) * 9).to(getattr(torch, dtype))
    dense = [whole, whole.contiguous(memory_format=torch.channels_last), whole.permute(3, 0, 2, 1)]
    dense += [whole[0, 0, 0, 0], whole[:1].expand(50, -1, -1, -1), whole[:0]]
    for index, tensor in enumerate([*dense, whole[::2, :, 1:], whole.conj(), whole[..., 0].mT]):
        tensors = packing.Draft(tensor, Exporter()).copied()
        arrived = packing.unpack(tensors)
        assert arrived.dtype == tensor.dtype and arrived.shape == tensor.shape
        assert torch.equal(arrived.to(torch.complex128), tensor.to(torch.complex128))
        assert index >= len(dense) or arrived.stride() == tensor.stride()
        assert tensors[0].nbytes < LARGE + 1000


def test_only_a_views_elements_travel(torch):
    whole = torch.rand(1024, 1024)
    assert torch.equal(send(whole[5], at_most=6000), whole[5])
    assert torch.equal(send(whole[:, 5], at_most=6000), whole[:, 5])
    assert is_mapped(send(whole).data_ptr())
    whole.resize_(2048, 1024)


def test_a_model_can_be_trained_and_the_original_stays(torch):
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 512))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad = False
    before = model[0].weight.clone()
    arrived = send(model)
    assert type(arrived[0].weight) is torch.nn.Parameter and arrived[1].weight is arrived[0].weight
    assert not arrived[0].bias.requires_grad
    arrived(torch.ones(512)).sum().backward()
    torch.optim.SGD(arrived.parameters(), 1).step()
    assert torch.equal(model[0].weight, before) and not torch.equal(arrived[0].weight, before)
    leaf = send(torch.ones(LARGE, requires_grad=True))
    leaf.sum().backward()
    assert leaf.grad.sum() == LARGE


@pytest.mark.filterwarnings("ignore")
def test_other_kinds_of_tensor(torch):
    class Tagged(torch.Tensor):
        pass

    dense = torch.rand(512, 512)
    tagged, noted = dense.as_subclass(Tagged), dense.clone()
    tagged.tag = noted.tag = "x"
    for tensor in (tagged, noted):
        arrived = send(tensor)
        assert type(arrived).__name__ == type(tensor).__name__ and arrived.tag == "x"
        assert np.array_equal(arrived.numpy(), dense.numpy())
    for sparse in (dense.to_sparse().requires_grad_(), dense.to_sparse_csr()):
        arrived = send(sparse)
        assert arrived.layout == sparse.layout and arrived.requires_grad == sparse.requires_grad
        assert torch.equal(arrived.to_dense(), dense)
    quantized = torch.quantize_per_tensor(dense, 0.01, 0, torch.quint8)
    assert torch.equal(send(quantized).dequantize(), quantized.dequantize())
    assert send(torch.empty(5, device="meta")).is_meta


def test_only_a_shared_tensor_shows_a_tasks_writes(torch, executor):
    shared, own = torch.zeros(4, 3).share_memory_(), torch.zeros(LARGE)
    for tensor in (shared[1], shared[:, 2], own):
        executor.submit(torch.Tensor.add_, tensor, 1).result()
    assert shared.sum() == 7 and shared[1, 2] == 2 and not own.any() and not own.is_shared()
    with zrt.Executor(1) as other:
        dropped = other.submit(torch.clone, torch.ones(3).share_memory_())
        made = other.submit(lambda: torch.ones(3).share_memory_())
    assert dropped.result().sum() == made.result().sum() == 3


def arrow_table(length):
    pa = pytest.importorskip("pyarrow")
    numbers = pa.array(np.arange(length), mask=np.arange(length) % 7 == 0)
    text = pa.array([f"a string of some length, {n}" for n in range(length)])
    columns = {
        "numbers": pa.chunked_array([numbers[:10], numbers[:0], numbers[10:]]),
        "text": text,
        "views": text.cast(pa.string_view()),
        "lists": pa.ListArray.from_arrays(np.arange(length + 1), numbers),
        "structs": pa.StructArray.from_arrays([numbers, text], ["n", "t"]),
        "codes": pa.DictionaryArray.from_arrays(np.arange(length) % 2, ["even", "odd"]),
        "flags": np.arange(length) % 3 == 0,
        "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((length, 2, 2))),
    }
    return pa.table(columns, metadata={"made": "here"})


def test_arrow_values_arrive_and_slices_go_alone():
    table = arrow_table(40_000)
    arrived = send(table)
    assert arrived.equals(table, check_metadata=True) and arrived["numbers"].num_chunks == 3
    assert is_mapped(arrived["text"].chunk(0).buffers()[2].address)
    assert send(arrived).equals(table)
    for part in (table.slice(13, 5), arrived.slice(13, 5), table.to_batches()[-1][3:9]):
        assert send(part, at_most=12_000).equals(part)
    for column in table.columns:
        for value in (column, column.chunks[-1], column.chunks[-1][5:-5]):
            new = packing.unpack(packing.Draft(value, Exporter()).copied())
            assert type(new) is type(value) and new.equals(value)


def test_an_unchanged_table_is_in_memory_once():
    table = arrow_table(10_000)
    first, second = (packing.Draft(table, Exporter()).copied() for _ in range(2))
    assert first[1] is second[1]


def run_apart(library, check, *arguments):
    """In another process, since after that library has started its threads no fork is safe."""
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    with zrt.Executor(1) as executor:
        executor.submit(check, *arguments).result()


@pytest.mark.slow
@pytest.mark.parametrize("has_pyarrow", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_polars_frames_arrive(has_pyarrow):
    run_apart("polars", check_polars, has_pyarrow)


def check_polars(has_pyarrow):
    import polars as pl
    from polars.testing import assert_frame_equal

    from zrt.values.libraries import polars_frames

    if not has_pyarrow:
        polars_frames._has_pyarrow = lambda: False
    n = pl.col("n")
    frame = pl.DataFrame({"n": np.arange(70_000)}).with_columns(
        n.set_sorted(),
        nan=pl.when(n > 3).then(n / 2).otherwise(float("nan")),
        nulls=pl.when(n > 3).then(n),
        text=pl.format("a string of some length, {}", n),
        when=n.cast(pl.Datetime("ms", "Europe/Paris")),
        day=n.cast(pl.Date),
        span=n.cast(pl.Duration("ns")),
        time=pl.lit(datetime.time(3, 4)),
        money=n * decimal.Decimal("0.01"),
        wide=n.cast(pl.Int128),
        lists=pl.concat_list(n, n),
        arrays=pl.concat_list(n, n).list.to_array(2),
        structs=pl.struct(n, t=n.cast(pl.String)),
        kind=(n % 3).cast(pl.String).cast(pl.Categorical),
        level=(n % 2).cast(pl.String).cast(pl.Enum(["1", "0"])),
        flag=n > 5,
        nothing=None,
    )
    for value in (frame, pl.concat([frame, frame], rechunk=False), frame[9:50_000], frame[5:9]):
        arrived = packing.unpack(packing.Draft(value, Exporter()).copied())
        assert_frame_equal(arrived, value, check_exact=True)
    assert_frame_equal(send(frame[5:9], at_most=10_000), frame[5:9])
    arrived = send(frame.select("n", "text", "nulls", "when"))
    assert arrived["n"].flags["SORTED_ASC"] and is_mapped(arrived["n"].to_numpy().ctypes.data)
    arrived[0, "n"] = 5
    assert frame[0, "n"] == 0


def same_image(a, b):
    described = [(type(i), i.mode, i.size, i.info, i.getpalette(), i.tobytes()) for i in (a, b)]
    return described[0] == described[1]


@pytest.mark.parametrize("mode", MODES)
def test_images_arrive_and_can_be_drawn_on(mode):
    pixels = np.random.default_rng(0).integers(0, 256, (513, 601, 3), np.uint8)
    image = Image.fromarray(pixels[..., 0] if mode == "I;16" else pixels)
    image = (image.quantize() if mode == "PA" else image).convert(mode)
    image.info["dpi"] = 72, 72
    arrived, before = send(image), image.tobytes()
    assert same_image(arrived, pickle.loads(pickle.dumps(image)))
    assert arrived.convert("RGB").tobytes() == image.convert("RGB").tobytes()
    arrived.load()[0, 0] = image.getpixel((5, 5))
    arrived.paste(image.crop((9, 9, 99, 99)))
    assert image.tobytes() == before != arrived.tobytes()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP"])
def test_opened_images_arrive_as_their_pickles_do(format):
    Image.linear_gradient("L").resize((600, 600)).convert("RGB").save(file := io.BytesIO(), format)
    image = Image.open(file)
    assert same_image(send(image), pickle.loads(pickle.dumps(image)))


@pytest.mark.slow
def test_jax_arrays_arrive():
    run_apart("jax", check_jax)


def check_jax():
    import jax.numpy as jnp

    for array in (jnp.arange(LARGE), jnp.ones((LARGE, 2), jnp.bfloat16), jnp.full(LARGE, 2.0)):
        arrived = send(array)
        assert type(arrived) is type(array) and arrived.aval == array.aval
        assert (arrived == array).all() and is_mapped(arrived.unsafe_buffer_pointer())
