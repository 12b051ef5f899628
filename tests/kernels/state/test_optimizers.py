import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.kernels.state.steps import Step
from zrt.kernels import OPS

# Rule: variables before, operands in the op's order, attrs, variables after. The gradient is 2.
CASES = [
    ("GradientDescent", [1], [0.25, 2], {}, [0.5]),
    ("ProximalGradientDescent", [5], [0.5, 2, 4, 2], {}, [1]),
    ("Momentum", [9, 4], [0.5, 2, 0.5], {}, [7, 4]),
    ("Momentum", [9, 0], [0.5, 2, 0.5], {"use_nesterov": True}, [7.5, 2]),
    ("KerasMomentum", [9, 6], [0.5, 2, 0.5], {}, [11, 2]),
    ("Adagrad", [9, 12], [1, 2], {}, [8.5, 16]),
    ("Adagrad", [9, 4], [1, 2], {"update_slots": False}, [8, 4]),
    ("AdagradV2", [9, 12], [1, 4, 2], {}, [8.75, 16]),
    ("ProximalAdagrad", [5, 0], [1, 2, 4, 2], {}, [1, 4]),
    ("AdagradDA", [9, 8, 0], [2, 1, 1, 1, 2], {}, [-2, 10, 4]),
    ("Adadelta", [9, 2, 8], [1, 0.5, 1, 2], {}, [6, 3, 8.5]),
    ("RMSProp", [9, 2, 4], [1, 0.5, 0.5, 1, 2], {}, [6, 3, 3]),
    ("CenteredRMSProp", [9, 0, 4, 4], [1, 0.5, 0.5, 1, 2], {}, [6, 1, 4, 3]),
    ("Adam", [9, 4, 4], [0.5, 0.75, 1, 0.5, 0.5, 1, 2], {}, [8, 3, 4]),
    ("Adam", [9, 4, 4], [0.5, 0.75, 1, 0.5, 0.5, 3, 2], {"use_nesterov": True}, [8.5, 3, 4]),
    ("AdamWithAmsgrad", [9, 4, 4, 25], [0.5, 0.75, 1, 0.5, 0.5, 1, 2], {}, [8.5, 3, 4, 25]),
    ("AdaMax", [9, 4, 10], [0.5, 1, 0.5, 0.5, 1, 2], {}, [8, 3, 5]),
    ("AddSign", [9, -4], [1, 3, 1, 0.5, 2], {}, [5, -1]),
    ("PowerSign", [9, 4], [1, math.log(3), 1, 0.5, 2], {}, [3, 3]),
    ("Ftrl", [1, 0, 9], [2, 1, 1, 1, -0.5], {}, [-2, 4, 9]),
    ("FtrlV2", [1, 0, 9], [2, 1, 1, 1, 2, -0.5], {}, [-3, 4, 13]),
    ("Ftrl", [1, 0, 12], [2, 2, 1, 1, -0.5], {"multiply_linear_by_lr": True}, [-2, 4, 14]),
]
FORMS = ["Apply", "ResourceApply", "SparseApply", "ResourceSparseApply"]


@pytest.mark.parametrize(
    ("op", "before", "operands", "attrs", "after"),
    [(form + rule, *rest) for rule, *rest in CASES for form in FORMS if form + rule in OPS],
)
def test_one_step(op, before, operands, attrs, after):
    step = Step()
    is_sparse = "Sparse" in op
    handles = [
        step.variable(np.full(2, float(value)), f"v{index}", ref="Resource" not in op)
        for index, value in enumerate(before)
    ]
    inputs = list(handles)
    numbers = iter(operands)
    for arg in OPS[op].inputs[len(handles) :]:
        if arg.name == "indices":
            inputs.append([1])
        elif arg.name in ("grad", "delta"):
            inputs.append(np.full(1 if is_sparse else 2, float(next(numbers))))
        else:
            inputs.append(np.array(next(numbers), arg.fixed_type or float))
    getattr(step, op)(*inputs, **attrs)
    for handle, old, new in zip(handles, before, after, strict=True):
        assert_allclose(step.read(handle), [old if is_sparse else new, new])


def test_repeated_index_is_applied_twice():
    step = Step()
    v, accum = step.variable([9.0]), step.variable([0.0], "accum")
    step.ResourceSparseApplyMomentum(v, accum, 1.0, [2.0, 4.0], [0, 0], 0.5)
    assert_allclose([step.read(v), step.read(accum)], [[2], [5]])


@pytest.mark.parametrize("is_held", [False, True])
def test_large_step_makes_no_full_size_temporary(is_held):
    step = Step()
    gradient = np.arange(2_000_000, dtype=np.float32).reshape(2000, 1000).T
    v, accum = (step.variable(np.ones(gradient.shape, np.float32), name) for name in "va")
    held = step.read(v) if is_held else None
    tracemalloc.start()
    step.ResourceApplyMomentum(v, accum, 2.0, gradient, 1.0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < gradient.nbytes * (is_held + 0.5)
    assert np.array_equal(step.read(v), -1 - 2 * gradient)
    assert held is None or (held == 1).all()
