"""Single ops give TensorFlow's results, and refuse what it refuses."""

from functools import partial

import pytest

from tests.recorded.replaying import check, run_op
from tools.tensorflow_cases.encoding import RECORDED, read


@pytest.mark.parametrize("path", sorted(RECORDED.glob("ops/*.jsonl")), ids=lambda path: path.stem)
def test_ops_agree_with_tensorflow(path):
    failures = []
    for line, case in enumerate(read(path), 1):
        try:
            check(case, partial(run_op, case["op"], case["inputs"], case["attrs"]))
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{path.name}:{line} {case['op']} {case['attrs']}: {error}")
    assert not failures, "\n".join(failures)
