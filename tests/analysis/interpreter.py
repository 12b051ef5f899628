"""A plain interpreter: frames, refs, dead markers and calls as TensorFlow has them, with no pass.

Ready nodes run in a random order, so that a missing edge shows as a wrong value.
"""

import random
from collections import Counter, defaultdict

import numpy as np

from zrt.framework import dtypes, errors
from zrt.framework.graph import Node, topological_order
from zrt.framework.ops import per_port
from zrt.kernels import OPS
from zrt.kernels.context import Context, Scope, Store
from zrt.kernels.invoke import invoke
from zrt.kernels.state.variables import VariableHandle

DEAD = object()
NOT_YET = object()  # the false side of a loop's Switch, while the loop goes on


class Interpreter:
    """Variables last from one `run` to the next. `ran` counts the runs of each op."""

    def __init__(self, seed=0):
        self.scope = Scope(Store(), Store())
        self.random = random.Random(seed)
        self.ran = Counter()

    def run(self, graph, feeds=()):
        self.functions, self.context = graph.functions, Context(self.scope)
        return _Activation(self, graph.main, graph.main.roots()).run(feeds)

    def call(self, ref, args):
        body = self.functions[ref.name]
        effects = [node.name for node in body.nodes.values() if OPS[node.op].stateful]
        return _Activation(self, body, body.roots() + effects).run(args)

    def compute(self, node, values):
        attrs = node.attrs
        match node.op.removeprefix("Stateless").removeprefix("Stateful").removeprefix("Ref"):
            case "Switch":
                return [DEAD, values[0]] if values[1] else [values[0], DEAD]
            case "Enter" | "Exit" | "NextIteration" | "LoopCond" | "Identity":
                return values
            case "PartitionedCall":
                return self.call(attrs["f"], values)
            case "If":
                taken = "then_branch" if _is_true(values[0]) else "else_branch"
                return self.call(attrs[taken], values[1:])
            case "Case":
                index = values[0] if 0 <= values[0] < len(attrs["branches"]) else -1
                return self.call(attrs["branches"][index], values[1:])
            case "While":
                while _is_true(*self.call(attrs["cond"], values)):
                    values = self.call(attrs["body"], values)
                return values
        self.ran[node.op] += 1
        return invoke(node._replace(device=""), values, self.context)


def _is_true(value):
    return bool(value) if np.ndim(value) == 0 else np.size(value) > 0


class _Activation:
    """One run of a body. A tag is a tuple of (frame, iteration), outermost first."""

    def __init__(self, interpreter, body, roots):
        self.interpreter, self.body = interpreter, body
        self.nodes = {node.name: node for node in topological_order(body.nodes, roots)}
        self.consumers = defaultdict(list)
        for node in self.nodes.values():
            for name in node.predecessors():
                self.consumers[name].append(node.name)
        self.outputs = {}  # by (name, tag); the last one stands for the node's control output
        self.started = set()
        self.iterations = defaultdict(set)
        self.constants = defaultdict(list)
        self.candidates = [(name, ()) for name, n in self.nodes.items() if not n.predecessors()]

    def run(self, args):
        self.args = dict(zip(self.body.args, args, strict=True))
        while self.candidates:
            key = self.candidates.pop(self.interpreter.random.randrange(len(self.candidates)))
            if key not in self.started:
                self.attempt(self.nodes[key[0]], key[1])
        results = [self.dereferenced(r, self.value(r.node, r.port, ())) for r in self.body.results]
        if any(value is DEAD or value is NOT_YET for value in results):
            raise errors.InvalidArgumentError("A result is dead.")
        return results

    def value(self, name, port, tag):
        outputs = self.outputs.get((name, tag))
        return NOT_YET if outputs is None else outputs[port]

    def dereferenced(self, source, value):
        dtype = self.nodes[source.node].types[source.port]
        if not isinstance(value, VariableHandle) or dtype == dtypes.RESOURCE:
            return value
        read = Node("read", "ReadVariableOp", attrs={"dtype": dtype})
        return invoke(read, [value], self.interpreter.context)[0]

    def attempt(self, node, tag):
        values = [self.value(source.node, source.port, tag) for source in node.inputs]
        controls = [self.value(name, -1, tag) for name in node.controls]
        is_loop_merge = any(self.nodes[s.node].op.endswith("NextIteration") for s in node.inputs)
        missing = sum(value is NOT_YET for value in values + controls)
        if missing > is_loop_merge:
            return None
        self.started.add((node.name, tag))
        is_merge = node.op.endswith("Merge")
        live = [i for i, value in enumerate(values) if value is not DEAD and value is not NOT_YET]
        if not live if is_merge else any(value is DEAD for value in values + controls):
            is_trigger = node.op == "ControlTrigger"
            return self.emit(node, tag, [DEAD] * len(node.types) + [None if is_trigger else DEAD])
        shares_buffer = node.op in ("Identity", "Switch") or node.attrs.get("is_constant")
        for i, arg in enumerate(per_port(OPS[node.op].inputs, node.attrs)):
            if not arg.is_ref and i in live and (i or not shares_buffer):
                values[i] = self.dereferenced(node.inputs[i], values[i])
        if is_merge:
            outputs = [values[live[0]], np.int32(live[0])]
        elif node.op in ("_Arg", "ControlTrigger"):
            outputs = [self.args[node.name]] if node.types else []
        else:
            outputs = self.interpreter.compute(node, values)
        is_switch = node.op.endswith("Switch")
        if is_switch and self.nodes[node.inputs[1].node].op == "LoopCond" and values[1]:
            outputs[0] = NOT_YET
        return self.emit(node, tag, [*outputs, None])

    def emit(self, node, tag, outputs):
        op = node.op.removeprefix("Ref")
        if op == "Enter":
            tag = (*tag, (node.attrs["frame_name"], 0))
            if node.attrs.get("is_constant"):
                self.constants[tag].append((node.name, outputs))
                for later in self.iterations[tag]:
                    self.publish(node.name, later, outputs)
        elif op == "Exit":
            tag = tag[:-1]
        elif op == "NextIteration":
            if outputs[0] is DEAD:
                return
            frame, iteration = tag[-1]
            first, tag = (*tag[:-1], (frame, 0)), (*tag[:-1], (frame, iteration + 1))
            if tag not in self.iterations[first]:
                self.iterations[first].add(tag)
                for name, constant in self.constants[first]:
                    self.publish(name, tag, constant)
        self.publish(node.name, tag, outputs)

    def publish(self, name, tag, outputs):
        self.outputs[name, tag] = outputs
        self.candidates += [(consumer, tag) for consumer in self.consumers[name]]
