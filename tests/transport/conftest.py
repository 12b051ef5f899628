import itertools
import tempfile
from pathlib import Path

import pytest

from tests.transport.peer import Peer, Side


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="endpoint") as name:
        yield Path(name)


@pytest.fixture
def here(folder):
    side = Side(folder, "here")
    yield side
    side.endpoint.close()


@pytest.fixture
def spawn(folder):
    peers = []
    numbers = itertools.count()

    def start():
        peers.append(Peer(folder, f"peer{next(numbers)}"))
        return peers[-1]

    yield start
    for peer in peers:
        peer.stop()
