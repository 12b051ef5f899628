"""Random programs of nested conds, loops, calls and variable ops, in both of TensorFlow's styles.

Values are int32 scalars. A *token*, always zero, is threaded through every variable op, so that a
program has one right answer.
"""

from dataclasses import replace

from tests.analysis.sketch import Sketch
from zrt.framework import dtypes
from zrt.framework.graph import Output

FEEDS = 3
_MAX_DEPTH = 3
_FORWARDING_OPS = ["Enter", "Exit", "Identity", "NextIteration"]


def random_program(random, devices=("",)):
    """A graph of `FEEDS` int32 scalars. It sets its variables and ends by reading them."""
    sketch = Sketch(pick_device=lambda: random.choice(devices))
    values = [sketch.arg(name=f"x{i}") for i in range(FEEDS)]
    variables = [sketch.variable("a"), sketch.variable("b"), sketch.variable("r", "VariableV2")]
    scope = _Scope(random, sketch, values, variables, sketch.const(0), depth=0)
    for variable in variables:
        scope.update(variable, "Assign")
    # As TensorFlow's `r/read`, it is made once, and goes into conds and loops as a plain value.
    scope.variables.append(scope.follow(sketch.Identity(variables[-1], after=[scope.token])))
    results = [scope.block(), scope.block()]
    return sketch.graph(results + [scope.read(variable) for variable in variables])


def random_tangle(random, devices=("",)):
    """Switches, Merges, triggers and control edges at random. Its results may be dead."""
    sketch = Sketch(pick_device=lambda: random.choice(devices))
    values = [sketch.arg(name=f"x{i}") for i in range(FEEDS)]
    zero, total = sketch.const(0), sketch.variable("total")
    predicates = [sketch.Less(value, zero) for value in values[:2]]
    effects = [sketch.AssignVariableOp(total, zero)]

    def recent():
        return random.choice(values[-6:])

    for _ in range(random.randint(3, 25)):
        after = [recent()] if random.random() < 0.1 else []
        match random.randrange(12):
            case 0 | 1:
                values += sketch.switch(recent(), random.choice(predicates), after=after)
            case 2 | 3 | 4:
                sides = sketch.switch(recent(), random.choice(predicates))
                values += [sketch.Mul(side, random.choice([side, recent()])) for side in sides]
                values.append(sketch.Merge(*values[-2:], after=after))
            case 5 | 6:
                merge = sketch.Merge(*(recent() for _ in range(random.randint(1, 3))), after=after)
                values.append(Output(merge.node, int(random.random() < 0.2)))
            case 7:
                predicates.append(sketch.Less(recent(), zero, after=after))
            case 8:
                effects.append(sketch.AssignAddVariableOp(total, recent(), after=effects[:1]))
            case 9:
                values.append(sketch.const(1, after=[sketch.ControlTrigger(after=[recent()])]))
            case _:
                values.append(sketch.Sub(recent(), recent(), after=after))
    outcome = sketch.read(total, after=[sketch.ControlTrigger(after=effects)])
    return sketch.graph([outcome, recent()], [recent()])


def damaged(graph, random):
    """The graph with a few edges moved and ops swapped, but with its types intact."""
    nodes = dict(graph.main.nodes)
    plain = [name for name, node in nodes.items() if node.types[:1] == (dtypes.INT32,)]
    for name in random.sample([name for name in plain if nodes[name].inputs], 2):
        node, other = nodes[name], random.choice(plain)
        if node.op in _FORWARDING_OPS and random.random() < 0.7:
            nodes[name] = node._replace(op=random.choice(_FORWARDING_OPS))
        elif random.random() < 0.5 and graph.main.type_of(node.inputs[0]) == dtypes.INT32:
            nodes[name] = node._replace(inputs=(Output(other), *node.inputs[1:]))
        else:
            nodes[name] = node._replace(controls=(other,))
    return replace(graph, main=replace(graph.main, nodes=nodes))


class _Scope:
    def __init__(self, random, sketch, values, variables, token, depth):
        self.random, self.sketch, self.depth = random, sketch, depth
        self.values, self.variables, self.token = list(values), list(variables), token

    def nested(self, values, variables, token, sketch=None):
        return _Scope(self.random, sketch or self.sketch, values, variables, token, self.depth + 1)

    def block(self):
        steps = [self.arithmetic, self.arithmetic, self.read_any, self.update_any, self.update_any]
        if self.depth < _MAX_DEPTH:
            steps += [self.switches, self.frame, self.markers, self.functional]
        for _ in range(self.random.randint(0 if self.depth else 2, 4)):
            self.values.append(self.random.choice(steps)())
        return self.sketch.Sub(self.values[-1], self.value())

    def value(self):
        return self.random.choice(self.values)

    def const(self, value):
        return self.sketch.const(value, after=[self.sketch.Identity(self.values[0])])

    def below(self, limit):
        return self.sketch.FloorMod(self.value(), self.const(limit))

    def predicate(self):
        return self.sketch.Less(self.below(5), self.const(self.random.randint(1, 4)))

    def arithmetic(self):
        other = self.random.choice([self.value(), self.const(self.random.randint(1, 9))])
        return self.sketch.add(self.random.choice(["AddV2", "Sub", "Mul"]), self.value(), other)

    def is_ref(self, variable):
        """Or an alias of one."""
        return self.sketch.type_of(variable) != dtypes.RESOURCE

    def is_alias(self, variable):
        op = self.sketch.nodes[variable.node].op
        return self.is_ref(variable) and op in ("Enter", "Identity", "Switch")

    def forwarding(self, op, variable):
        return "Ref" * (self.is_ref(variable) and not self.is_alias(variable)) + op

    def follow(self, node):
        self.token = self.sketch.Identity(self.token, after=[node])
        return node

    def read(self, variable):
        if self.is_ref(variable):
            return self.follow(self.sketch.AddV2(variable, self.token))
        return self.follow(self.sketch.read(variable, after=[self.sketch.Identity(self.token)]))

    def update(self, variable, op):
        op += "" if self.is_ref(variable) else "VariableOp"
        after = [self.sketch.Identity(self.token)]
        self.follow(self.sketch.add(op, variable, self.value(), after=after))

    def read_any(self):
        return self.read(self.random.choice(self.variables))

    def update_any(self):
        writable = [variable for variable in self.variables if not self.is_alias(variable)]
        self.update(self.random.choice(writable), self.random.choice(["Assign", "AssignAdd"]))
        return self.value()

    def branches(self, predicate):
        def split(source, op="Switch"):
            return self.sketch.switch(source, predicate, op)

        values = [split(value) for value in (self.value(), self.value())]
        variables = [split(v, self.forwarding("Switch", v)) for v in self.variables]
        token = split(self.token)
        return [
            self.nested([v[side] for v in values], [v[side] for v in variables], token[side])
            for side in (0, 1)
        ]

    def switches(self):
        branches = self.branches(self.predicate())
        result = self.sketch.Merge(*(branch.block() for branch in branches))
        self.token = self.sketch.Merge(*(branch.token for branch in branches))
        return result

    def markers(self):
        """Conds that are not just Switches and two-input Merges."""
        sketch = self.sketch
        false, true = self.branches(self.predicate())
        match self.random.randrange(4):
            case 0:
                taken = [false, *true.branches(true.predicate())]
                result = sketch.Merge(*(branch.block() for branch in taken))
            case 1:
                taken = [false, true]
                result = Output(sketch.Merge(false.block(), true.block()).node, 1)
            case 2:  # a value leaves a branch, and comes back under the same predicate
                taken = [false, true]
                inner = true.block()
                merged = sketch.Merge(false.block(), inner)
                again = sketch.switch(merged, sketch.nodes[false.values[0].node].inputs[1])
                result = sketch.Merge(again[0], sketch.Mul(again[1], inner))
            case _:
                taken = [true]
                true.block()
                result = self.value()
        self.follow(sketch.ControlTrigger(after=[sketch.Identity(b.token) for b in taken]))
        return result

    def frame(self):
        sketch = self.sketch
        frame = sketch.namer.fresh("frame")
        limit, outer = (sketch.invariant(value, frame) for value in (self.below(3), self.value()))
        variables = [
            sketch.invariant(v, frame, self.forwarding("Enter", v)) for v in self.variables
        ]
        merges = [sketch.open_loop(v, frame) for v in (self.const(0), self.value(), self.token)]
        head = self.nested([merges[1], outer], variables, merges[2])
        shared = [head.block()] if self.random.random() < 0.3 else []
        predicate = sketch.LoopCond(sketch.Less(sketch.AddV2(merges[0], head.token), limit))
        last, current = zip(*(sketch.switch(merge, predicate) for merge in merges), strict=True)
        values = [current[1], *(sketch.AddV2(current[0], v) for v in (outer, *shared))]
        body = self.nested(values, variables, current[2])
        updated = sketch.AddV2(current[0], body.const(1)), body.block(), body.token
        for merge, value in zip(merges, updated, strict=True):
            sketch.close_loop(merge, value)
        self.token = sketch.Exit(last[2])
        return sketch.Exit(last[1])

    def functional(self):
        """A call, If, Case or While on (count, value, token, resources)."""
        sketch = self.sketch
        resources = [variable for variable in self.variables if not self.is_ref(variable)]
        inputs = [self.below(3), self.value(), self.token, *resources]
        types = tuple(map(sketch.type_of, inputs))

        def function(is_cond=False, returned=3):
            inner = sketch.inner()
            count, value, token, *handles = args = [inner.arg(dtype) for dtype in types]
            scope = self.nested([value, count], handles, token, inner)
            results = [args[0]]  # true until it is zero
            if not is_cond:
                results = [inner.Sub(count, inner.const(1)), scope.block(), scope.token, *handles]
            return inner.define(f"f{len(sketch.functions)}", results[:returned])

        match self.random.randrange(4):
            case 0:
                node = sketch.call(function(), *inputs)
            case 1:
                attrs = {"then_branch": function(), "else_branch": function()}
                node = sketch.If(self.predicate(), *inputs, Tout=types[:3], **attrs)
            case 2:
                branches = function(), function()
                node = sketch.Case(self.below(3), *inputs, Tout=types[:3], branches=branches)
            case _:
                node = sketch.While(*inputs, cond=function(True), body=function(returned=None))
        self.token = Output(node.node, 2)
        return Output(node.node, 1)
