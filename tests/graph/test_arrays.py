import pytest

from tests.graph import cases
from tests.graph.comparing import check_all


@pytest.mark.parametrize("name", cases.UFUNCS)
@pytest.mark.slow
def test_ufunc_on_edge_values_of_every_dtype(session, name):
    check_all(session, list(cases.ufunc_cases(name)))


@pytest.mark.parametrize("text", cases.ALL_EXPRESSIONS)
@pytest.mark.slow
def test_expression(session, text):
    check_all(session, list(cases.expression_cases(text)))
