import pytest

import zrt


@pytest.fixture
def graph():
    with zrt.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def session(cluster, graph):
    with zrt.Session(cluster.target, graph) as session:
        yield session
