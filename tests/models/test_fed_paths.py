"""A model reads outside its folder only what its user names."""

import pytest

import zrt
from tests.formats import samples
from zrt import errors

STRING = "{ type: DT_STRING }"


def reading(name, tensor, more=""):
    return f"""signature_def {{ key: '{name}' value {{
        inputs {{ key: 'path' value {{ name: 'path:0' dtype: DT_STRING }} }}
        outputs {{ key: 'data' value {{ name: '{tensor}:0' dtype: DT_STRING }} }} {more} }} }}"""


def test_a_model_reads_a_path_that_is_fed_and_none_that_it_stores(tmp_path, cluster):
    fed, stored = tmp_path / "fed", tmp_path / "fed.stored"
    fed.write_text("fed")
    stored.write_text("stored")
    nodes = [
        samples.node("path", "Placeholder", dtype=STRING),
        samples.string("constant", stored),
        samples.string("ending", ".stored"),
        samples.node("joined", "Add", "path", "ending", T=STRING),
        *(samples.node(f"read_{n}", "ReadFile", n) for n in ("path", "constant", "joined")),
    ]
    default = f"defaults {{ key: 'path' value {{ dtype: DT_STRING string_val: '{stored}' }} }}"
    signatures = [reading(name, f"read_{name}") for name in ("path", "constant", "joined")]
    signatures.append(reading("default", "read_path", default))
    graph = samples.meta_graph("".join(nodes), "".join(signatures))
    folder = samples.write_saved_model(tmp_path / "model", graph)

    with zrt.load_saved_model(folder, cluster.target) as model:
        for name in ("path", "default"):
            assert model.signatures[name](path=str(fed))["data"] == b"fed"
        given = {"path": str(fed)}
        for name, inputs in [("constant", given), ("joined", given), ("default", {})]:
            with pytest.raises(errors.PermissionDeniedError, match=r"fed\.stored'"):
                model.signatures[name](**inputs)


def test_a_model_cannot_allow_itself_a_path(tmp_path, cluster):
    graph = samples.meta_graph(samples.node("allow", "_AllowFedPaths", "prefix"))
    with pytest.raises(errors.PermissionDeniedError, match="has the op _AllowFedPaths"):
        zrt.load_saved_model(samples.write_saved_model(tmp_path, graph), cluster.target)
