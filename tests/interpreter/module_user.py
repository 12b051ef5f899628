"""A script that sets the variables of the module beside it. test_scripts.py runs it."""

import sys
from pathlib import Path

import module
import numpy as np
from module import seen

import zrt


def run(function, *inputs):
    feeds = {zrt.placeholder(zrt.Object): value for value in inputs}
    with zrt.device("/task:0"):
        return session.run(zrt.py_func(function, list(feeds)), feeds)


def imports_late():
    from module import SCALE

    return SCALE


graph = zrt.constant(0).graph
session = zrt.Session(sys.argv[1], graph)
with zrt.device("/task:0"):
    before = zrt.py_func(module.describe, [])
    module.SCALE = module.SETTINGS.depth = module.Limits.most = 3
    module.load()
    assert run(imports_late) == run(lambda: module.SCALE) == 3
    assert run(lambda name: getattr(module, name), "SCALE") == 3
    after = zrt.py_func(module.describe, [])
    assert [session.run(y) for y in (after, before, after)] == [
        (3, "loaded", 3, 3),
        (1, None, 1, 1),
        (3, "loaded", 3, 3),
    ]
module.handlers["mine"] = lambda: "handled"
assert run(module.handle, "mine") == "handled"
assert run(module.uses_own_objects) == (True, (1,))

# The module's functions, its closures and the script all reach the same variables.
for closure in module.recorder("closure"):
    run(closure)
run(lambda: seen.append("script"))
assert run(module.history) == (1, ["closure", "script"])

with zrt.Executor(1, target=sys.argv[1]) as executor:
    for module.SCALE in (4, 1):
        assert executor.submit(module.describe).result() == (module.SCALE, "loaded", 3, 3)
    # An unseeded generator repeats no numbers. One that the script has seeded does.
    assert len({run(module.draw), executor.submit(module.draw).result(), module.draw()}) == 3
    module.GENERATOR = np.random.default_rng(0)
    assert run(module.draw) == np.random.default_rng(0).random()
    actors = [executor.actor(module.Drawer) for _ in range(2)]
    assert len({actor.draw().result() for actor in actors}) == 2

# With no reload, an edit to the file changes no variable here, and so none there.
Path("module.py").write_text(Path("module.py").read_text().replace('"old"', '"newer"'))
session = zrt.Session(sys.argv[1], graph)
assert run(module.edited) == "old"
