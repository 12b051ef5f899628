import contextlib

import pytest

import zrt
from tests.faults.harness import Program


@pytest.fixture
def graph():
    with zrt.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def victim():
    """A cluster of two workers, for one test to harm."""
    with zrt.LocalCluster(workers=2) as cluster:
        yield cluster


@pytest.fixture
def session(victim, graph):
    with zrt.Session(victim.target, graph) as session:
        yield session


@pytest.fixture
def launch():
    with contextlib.ExitStack() as stack:

        def launch(*arguments, **options):
            program = Program(*arguments, **options)
            stack.callback(program.clean_up)
            return program

        yield launch
