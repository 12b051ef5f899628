import pytest

import zrt


@pytest.fixture(scope="module")
def executor():
    with zrt.Executor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def on_cluster(shared_cluster):
    with zrt.Executor(2, target=shared_cluster.target) as executor:
        yield executor


@pytest.fixture(scope="module", params=["executor", "on_cluster"])
def anywhere(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def single(shared_cluster):
    with zrt.Executor(1, target=shared_cluster.target) as executor:
        yield executor


class Gate:
    """A task that waits until the test lets it go."""

    def __init__(self, folder):
        self.entered, self.opened = folder / "entered", folder / "opened"

    def task(self):
        entered, opened = self.entered, self.opened

        def wait(value=None):
            entered.touch()
            while not opened.exists():
                __import__("time").sleep(0.005)
            return value

        return wait

    def open(self):
        self.opened.touch()


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path))
    gate.open()
