"""Random programs of nested conds, loops, calls and variable ops, in both of TensorFlow's styles.

Values are int32 scalars. A *token*, always zero, is threaded through every variable op, so that a
program has one right answer.
"""

from tests.analysis.sketch import Sketch
from zrt.framework import dtypes

FEEDS = 3
_MAX_DEPTH = 3


def random_program(random, devices=("",)):
    """A graph of `FEEDS` int32 scalars. It sets its variables and ends by reading them."""
    sketch = Sketch(pick_device=lambda: random.choice(devices))
    values = [sketch.arg(name=f"x{i}") for i in range(FEEDS)]
    variables = [sketch.variable("a"), sketch.variable("b"), sketch.variable("r", "VariableV2")]
    scope = _Scope(random, sketch, values, variables, sketch.const(0), depth=0)
    for variable in variables:
        scope.update(variable, "Assign")
    results = [scope.block(), scope.block()]
    return sketch.graph(results + [scope.read(variable) for variable in variables])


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
        return self.sketch.type_of(variable) != dtypes.RESOURCE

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
        self.update(self.random.choice(self.variables), self.random.choice(["Assign", "AssignAdd"]))
        return self.value()

    def branches(self, predicate):
        def split(source, op="Switch"):
            return self.sketch.switch(source, predicate, op)

        values = [split(value) for value in (self.value(), self.value())]
        variables = [split(v, "Ref" * self.is_ref(v) + "Switch") for v in self.variables]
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
                result = sketch.Merge(false.block(), true.block())._replace(port=1)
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
        # A trigger fires even in an untaken branch; whatever uses the token does not.
        return result

    def frame(self):
        sketch = self.sketch
        frame = sketch.namer.fresh("frame")
        limit, outer = (sketch.invariant(value, frame) for value in (self.below(3), self.value()))
        variables = [
            sketch.invariant(v, frame, "Ref" * self.is_ref(v) + "Enter") for v in self.variables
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
        self.token = node._replace(port=2)
        return node._replace(port=1)
