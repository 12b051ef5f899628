import pytest

import zrt


@pytest.fixture(scope="module")
def executor():
    with zrt.Executor(1) as executor:
        yield executor
