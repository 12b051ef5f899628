from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.kernels.nn.support import noise
from zrt.kernels.blas import multiply


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((700, 200), (200, 101)),
        ((101, 200), (200, 700)),
        ((1, 1500), (1500, 1501)),
        ((5, 2, 130, 100), (2, 100, 120)),
        ((130, 100), (11, 100, 120)),
        ((1, 4, 200, 130), (1, 1, 130, 150)),
        ((0, 1, 700, 200), (200, 700)),
    ],
)
@pytest.mark.usefixtures("threads")
def test_a_shared_product_equals_a_plain_one(left, right):
    a, b = noise(*left), noise(*right)
    np.testing.assert_allclose(multiply(a, b), a @ b, atol=1e-10, strict=True)


@pytest.mark.usefixtures("threads")
def test_a_product_has_the_same_bits_on_every_thread():
    a, b = noise(4096, 32, dtype=np.float32), noise(32, 500, dtype=np.float32)
    here = multiply(a, b)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(multiply, a, b).result(), here)
