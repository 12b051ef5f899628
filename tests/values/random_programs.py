"""Small random programs, each run under zrt and under a judge. test_random_programs.py runs this.

The judge of a program whose tasks write is the forked standard pool. That of one whose client
changes things between its submits is plain Python.
"""

import concurrent.futures
import functools
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
import types
from pathlib import Path

import numpy  # noqa: F401  (so that no fork has to import it)

import zrt

# For each kind of variable: its first value, ways to change it, and how a task reads it.
KINDS = {
    "number": ("{n}", [], "{v}"),
    "list": (
        "[1, [2], {n}]",
        ["{v}.append({n})", "{v}[0] = 1.0", "{v}[0] = True", "{v}[1].append({n})", "{v}[2] = {o}"],
        "{v}",
    ),
    "long": ("[1] * 2000", ["{v}[{n}] = 1.0", "{v}[{n}] = {n}", "{v}.pop()"], "repr({v})"),
    "dict": (
        "{{'a': {n}, 'b': {{}}, 'c': 3}}",
        [
            "{v}[{n}] = [{n}]",
            "{v}['b'][{n} % 3] = {n}",
            "{v}['a'] = {v}.pop('a')",
            "{v}.pop('c', 0)",
            "{v}['c'] = {o}",
        ],
        "{v}",
    ),
    "rows": (
        "[{{'a': [n], 'b': np.zeros(1) if n == 5 else 0}} for n in range(300)]",
        [
            "{v}[{n}]['a'].append({n})",
            "{v}[{n}]['a'][0] = 0.5",
            "{v}[{n}]['c'] = {v}[{n}].pop('c', 0)",
            "{v}[{n}]['a'] = {v}[{n}].pop('a')",
            "{v}[5]['b'][0] = {n}",
            "{v}.append({v}[{n}])",
        ],
        "{v}",
    ),
    "set": ("{{1, {n}}}", ["{v}.add({n})", "{v}.discard(1)"], "sorted({v})"),
    "tuple": ("({n}, [], np.zeros(2))", ["{v}[1].append({n})", "{v}[2][0] = {n}"], "{v}"),
    "ordered": (
        "collections.OrderedDict(a=1, b={n})",
        ["{v}.move_to_end(next(iter({v})))", "{v}[{n}] = 0"],
        "{v}",
    ),
    "deque": ("collections.deque([{n}], 2)", ["{v}.append([{n}])"], "{v}"),
    "array": ("np.arange(4.0)", ["{v}[{n} % 4] = {n}", "{v}[:] *= 2"], "{v}"),
    "large": ("np.ones((300, 200), order='F')", ["{v}[{n}, 7] = {n}"], "{v}.sum()"),
    "bytes": ("bytearray(3)", ["{v}[1] = {n}", "{v}.append({n})"], "{v}"),
    "stream": ("io.StringIO()", ["{v}.write('{n}')"], "{v}.getvalue()"),
    "namespace": (
        "types.SimpleNamespace(a={n}, b=np.zeros(2))",
        ["{v}.a = {n}", "{v}.b[0] = {n}", "{v}.c = {o}", "vars({v}).pop('c', 0)"],
        "{v}",
    ),
    "instance": (
        "Box({n})",
        ["{v}.item = {n}", "{v}.item = {o}", "Box.shared = {n}", "Box.log.append({n})"],
        "{v}.show()",
    ),
    "slots": ("Slots({n})", ["{v}.item = [{n}]"], "{v}"),
    "reduced": ("Reduced([{n}])", ["{v}.items.append({n})", "{v}.items = [{n}]"], "{v}.items"),
    "closure": ("counter({n})", ["{v}(1)"], "{v}(0)"),
    "function": ("lambda x=[{n}]: (x, SCALE)", ["{v}.__defaults__ = ({n},)"], "{v}()"),
}
HOLDABLE = "number", "array", "deque", "bytes"  # they lead to no other variable, so make no cycle
PRELUDE = """
import collections, dataclasses, io, types
import numpy as np
SCALE = 1
class Box:
    shared = 0
    log = []
    def __init__(self, item): self.item = item
    def show(self): return self.item, self.shared, self.log, SCALE
@dataclasses.dataclass(slots=True)
class Slots:
    item: object
class Reduced:
    def __init__(self, items): self.items = list(items)
    def __reduce__(self): return Reduced, (tuple(self.items),)
def counter(total):
    def add(more):
        nonlocal total
        total += more
        return total
    return add
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.kinds = {
            f"{place}{letter}": self.random.choice(list(KINDS))
            for place in ("", "module.")
            for letter in "ABCD"
        }

    def fill(self, text, name, place=""):
        """The text for a variable, as the code in the script or in the module has it."""
        others = [n for n, kind in self.kinds.items() if kind in HOLDABLE and n.startswith(place)]
        words = {
            "v": name,
            "n": self.random.randrange(100),
            "o": self.random.choice([*others, "0"]),
        }
        text = text.replace("Box", "module.Box") if "." in name else text
        text = text.format(**words)
        return text.replace(place, "") if place else text

    def binding(self, name, place=""):
        return self.fill("{v} = " + KINDS[self.kinds[name]][0], name, place)

    def change(self, name):
        ways = KINDS[self.kinds[name]][1]
        if not ways or self.random.random() < 0.2:
            return self.binding(name)
        return self.fill(self.random.choice(ways), name)

    def reader(self, place):
        names = [name for name in self.kinds if name.startswith(place)]
        chosen = self.random.sample(names, self.random.randint(1, 3))
        return ", ".join(self.fill(KINDS[self.kinds[n]][2], n, place) for n in chosen)

    def writer(self, title):
        changes = [self.change(name) for name in self.random.sample(list(self.kinds), 2)]
        return [f"def {title}():", "    global A, B, C, D", *(f"    {line}" for line in changes)]

    def module(self):
        lines = [self.binding(name, "module.") for name in self.kinds if "." in name]
        lines += [f"def read(*_): return repr([{self.reader('module.')}])"]
        lines += ["class Model:", f"    def predict(self): return repr([{self.reader('module.')}])"]
        return "\n".join([PRELUDE, *lines])

    def script(self, do_tasks_write):
        choose, names = self.random.choice, list(self.kinds)
        lines = [PRELUDE, "import module, operator", "from module import read"]
        lines += [self.binding(name) for name in names if "." not in name]
        lines += [self.change(choose(names)) for _ in range(3)]
        lines += [f"def f{n}(*_): return repr([{self.reader('')}])" for n in range(3)]
        lines += ["OWN = {'client': 0}", "def own(*_): return OWN.get('process'), OWN['client']"]
        lines += self.writer("prepare") if do_tasks_write else ["def prepare():"]
        lines += ["    OWN['process'] = 'ready'", *self.writer("write")]
        lines += ["pool, futures = Pool(prepare), []", "futures.append(pool.submit(int))"]
        calls = ["f0", "f1", "f2", "read", "own"]
        if not do_tasks_write:
            calls += ["lambda m, *_: m.predict(), module.Model()", "operator.call, module.read"]
        for _ in range(25):
            step, call = self.random.random(), choose(calls)
            if do_tasks_write:
                lines.append(f"futures.append(pool.submit({'write' if step < 0.4 else call}))")
            elif step < 0.4:
                lines.append(self.change(choose(names)))
            elif step < 0.5:
                target = choose(["SCALE", "module.SCALE", "OWN['client']"])
                lines.append(f"{target} = {self.random.randrange(9)}")
            elif step < 0.55:
                lines.append(f"def {choose(calls[:3])}(*_): return repr([{self.reader('')}])")
            else:
                call = f"lambda *_: repr([{self.reader('')}])" if step < 0.65 else call
                lines.append(f"futures.append(pool.submit({call}, {choose(['', 'pool.last'])}))")
        return "\n".join([*lines, "results = pool.finish(futures)"])


class Plain:
    last = None

    def __init__(self, initializer):
        initializer()

    def submit(self, function, *arguments):
        return function(*arguments)

    def finish(self, results):
        return results


class Standard(concurrent.futures.ProcessPoolExecutor):
    def __init__(self, initializer):
        super().__init__(1, multiprocessing.get_context("fork"), initializer)

    def finish(self, futures):
        with self:
            return [future.result() for future in futures]


class Zrt:
    """The tasks that take `last` run after all the others, which were submitted later."""

    def __init__(self, processes, target, initializer):
        self._executor = zrt.Executor(processes, initializer=initializer, target=target)
        self.submit = self._executor.submit

    @functools.cached_property
    def last(self):
        os.mkfifo("gate")
        return self.submit(Path("gate").read_text)

    def finish(self, futures):
        with self._executor:
            if "last" in vars(self):
                concurrent.futures.wait(futures, 0.1)
                Path("gate").write_text("")
            return [future.result() for future in futures]


def results_of(module, script, pool):
    """Run it as the script of a fork of this process."""
    with tempfile.TemporaryDirectory() as folder:
        if not (pid := os.fork()):
            try:
                os.chdir(folder)
                sys.path.insert(0, folder)
                Path("module.py").write_text(module)
                main = sys.modules["__main__"] = types.ModuleType("__main__")
                main.Pool = pool
                exec(compile(script, "script.py", "exec"), vars(main))
                Path("results").write_text("\n".join(map(repr, main.results)))
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.waitpid(pid, 0)
        return Path(folder, "results").read_text().splitlines()


def check(seed, do_tasks_write, target):
    writer = Writer(seed)
    module, script = writer.module(), writer.script(do_tasks_write)
    try:
        expected = results_of(module, script, Standard if do_tasks_write else Plain)
        got = results_of(module, script, functools.partial(Zrt, 2 - do_tasks_write, target))
        for index, (wanted, found) in enumerate(zip(expected, got, strict=True)):
            assert wanted == found, f"Task {index} gave\n{found[:500]}\nand not\n{wanted[:500]}"
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{module}\n\n{script}".replace(PRELUDE, ""))
        raise


if __name__ == "__main__":
    judge, first, count, *target = sys.argv[1:]
    for seed in range(int(first), int(first) + int(count)):
        check(seed, judge == "pool", "".join(target))
