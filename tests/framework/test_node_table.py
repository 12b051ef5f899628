from hypothesis import given, settings
from hypothesis import strategies as st

from zrt.framework.graph import Node
from zrt.framework.node_table import in_order, newest, updated


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 40), st.sets(st.integers(0, 60), max_size=2)), max_size=9))
def test_every_version_is_what_a_copied_dict_would_be(extensions):
    versions = [({}, {})]
    for number, (count, changed) in enumerate(extensions):
        table, plain = versions[-1]
        added = [f"n{len(plain) + index}" for index in range(count)]
        names = [f"n{index}" for index in changed if index < len(plain)] + added
        changes = {name: Node(name, f"Op{number}") for name in names}
        versions.append((updated(table, changes), plain | changes))
        assert newest(versions[-1][0], count) == [changes[name] for name in added]
    wanted = {f"n{index}" for index in range(0, 400, 7)}
    for table, plain in versions:
        assert list(table.items()) == list(plain.items())
        assert len(table) == len(plain) and "absent" not in table
        assert in_order(table, wanted) == [name for name in plain if name in wanted]


def test_an_extension_does_not_read_the_old_nodes():
    class Unreadable(dict):
        def __iter__(self, *_):
            raise AssertionError("copied")

        __getitem__ = __iter__

    table = Unreadable({f"n{index}": Node(f"n{index}", "NoOp") for index in range(1000)})
    for index in range(100):
        table = updated(table, {f"m{index}": Node(f"m{index}", "NoOp")})
    assert len(table) == 1100 and table["m50"].name == "m50"
