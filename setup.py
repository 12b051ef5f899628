"""The C extensions. Without a compiler zrt installs without them, and is only slower."""

import numpy
from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "zrt.transport.shm._allocator",
            ["zrt/transport/shm/_allocator.c"],
            include_dirs=[numpy.get_include()],
            optional=True,
        ),
        Extension(
            "zrt.kernels.nn._bilinear",
            ["zrt/kernels/nn/_bilinear.c"],
            extra_compile_args=["-ffp-contract=off"],  # a fused multiply-add rounds differently
            optional=True,
        ),
    ]
)
