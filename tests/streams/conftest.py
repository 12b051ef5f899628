import pytest

import zrt


@pytest.fixture(scope="package")
def executor():
    with zrt.Executor(2) as made:
        yield made
