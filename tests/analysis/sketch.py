"""Writing IR graphs by hand, malformed ones too."""

import numpy as np

from tests.analysis.interpreter import Interpreter
from zrt.analysis.control_flow.functionalize_cond import functionalize_conds
from zrt.analysis.control_flow.functionalize_while import functionalize_loops
from zrt.analysis.control_flow.inline import inline_calls
from zrt.analysis.control_flow.lower_refs import lower_refs
from zrt.analysis.facts.bodies import pruned
from zrt.framework import dtypes
from zrt.framework.graph import Body, FunctionRef, Graph, Namer, Node, Output
from zrt.framework.shapes import Shape
from zrt.kernels import OPS


class Sketch:
    """One body. `sketch.AddV2(x, y, name="sum", after=[z])` adds a node and gives its port 0."""

    def __init__(self, functions=None, pick_device=lambda: ""):
        self.nodes, self.args = {}, []
        self.functions = {} if functions is None else functions
        self.pick_device = pick_device
        self.namer = Namer()

    def __getattr__(self, op):
        return lambda *inputs, **keywords: self.add(op, *inputs, **keywords)

    def add(self, op, *inputs, name=None, after=(), device=None, **attrs):
        name = self.namer.fresh(name or op.strip("_"))
        attrs = OPS[op].complete(attrs, [self.type_of(source) for source in inputs])
        controls = tuple(source.node for source in after)
        types, device = OPS[op].output_types(attrs), device or self.pick_device()
        self.nodes[name] = Node(name, op, inputs, controls, attrs, types, device)
        return Output(name)

    def type_of(self, source):
        return self.nodes[source.node].types[source.port]

    def arg(self, dtype=dtypes.INT32, name="arg"):
        self.args.append(self.add("_Arg", name=name, T=dtype).node)
        return Output(self.args[-1])

    def const(self, value, **keywords):
        value = np.array(value, np.int32 if type(value) is int else None)
        return self.Const(value=value, dtype=value.dtype, **keywords)

    def variable(self, name, op="VarHandleOp", **keywords):
        attrs = {"dtype": dtypes.INT32, "shape": Shape(()), "shared_name": name}
        return self.add(op, name=name, **attrs, **keywords)

    def read(self, handle, **keywords):
        return self.ReadVariableOp(handle, dtype=dtypes.INT32, **keywords)

    def switch(self, value, predicate, op="Switch", **keywords):
        """The false side and the true side."""
        false = self.add(op, value, predicate, **keywords)
        return false, Output(false.node, 1)

    def cond(self, predicate, value, then, otherwise, **keywords):
        false, true = self.switch(value, predicate)
        return self.Merge(otherwise(false), then(true), **keywords)

    def invariant(self, value, frame="loop", op="Enter"):
        return self.add(op, value, frame_name=frame, is_constant=True)

    def open_loop(self, initial, frame="loop", **keywords):
        """The Merge of a loop variable, still without its back edge."""
        enter = self.Enter(initial, frame_name=frame, **keywords)
        return self.Merge(enter, enter)

    def close_loop(self, merge, updated, **keywords):
        node = self.nodes[merge.node]
        inputs = node.inputs[0], self.NextIteration(updated, **keywords)
        self.nodes[merge.node] = node._replace(inputs=inputs)

    def call(self, function, *inputs, **keywords):
        body = self.functions[function.name]
        types = tuple(map(body.type_of, body.results))
        return self.StatefulPartitionedCall(*inputs, f=function, Tout=types, **keywords)

    def inner(self):
        """A new body, with the same functions."""
        return Sketch(self.functions, self.pick_device)

    def body(self, results=(), targets=()):
        names = tuple(target.node for target in targets)
        return Body(dict(self.nodes), tuple(self.args), tuple(results), names)

    def define(self, name, results=(), targets=()):
        self.functions[name] = self.body(results, targets)
        return FunctionRef(name)

    def graph(self, results=(), targets=()):
        return Graph(pruned(self.body(results, targets)), self.functions)


def lowered(graph):
    return inline_calls(functionalize_conds(functionalize_loops(lower_refs(graph))))


def all_nodes(graph, op=None):
    bodies = [graph.main, *graph.functions.values()]
    return [node for body in bodies for node in body.nodes.values() if op in (None, node.op)]


def run_both(graph, *feeds):
    """The results, which the passes must not change, whatever order ready nodes run in."""
    feeds = [np.int32(feed) if type(feed) is int else np.array(feed) for feed in feeds]
    results = Interpreter().run(graph, feeds)
    rewritten = lowered(graph)
    for seed in range(8):
        np.testing.assert_equal(Interpreter(seed).run(rewritten, feeds), results)
    return results
