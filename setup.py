"""The numpy allocator hook. Without a C compiler zrt installs without it, and copies once more."""

import numpy
from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "zrt.transport.shm._allocator",
            ["zrt/transport/shm/_allocator.c"],
            include_dirs=[numpy.get_include()],
            optional=True,
        )
    ]
)
