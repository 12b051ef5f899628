"""Partitioning: one graph a worker, joined by `_Send` and `_Recv` nodes.

An If, Case or While whose bodies span workers is replicated. Each replica holds its worker's part
of the bodies, and the predicate goes to all of them.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct, field

from zrt.analysis.facts.liveness import maybe_dead
from zrt.framework.devices import task_of
from zrt.framework.graph import (
    Body,
    Graph,
    Namer,
    Node,
    Output,
    reachable_functions,
    topological_order,
    used_names,
)
from zrt.kernels import OPS

# Edge 0 brings a worker its feeds, and tells it to start.
START_EDGE = 0

Task = str


class Partition(Struct, frozen=True):
    """One worker's part of a plan."""

    graph: Graph
    feeds: tuple[int, ...]  # the plan's feeds that are the args of `graph.main`
    fetches: tuple[int, ...]  # the plan's fetches that are its results


def partition(graph: Graph) -> dict[Task, Partition]:
    """Split a placed graph in which each function has one caller."""
    main = graph.main
    bodies = main, *graph.functions.values()
    tasks = set(map(task_of, {node.device for body in bodies for node in body.nodes.values()}))
    if len(tasks) == 1 and not all(map(_is_local_anywhere, main.nodes.values())):
        return {tasks.pop(): _unsplit(graph)}
    common = _Common(graph)
    splitter = _Splitter(common, main, {})
    wanted: dict[Task, dict[int, Output]] = {}
    for index, result in enumerate(main.results):
        task = splitter.home_of(result) or task_of(main.nodes[result.node].device)
        wanted.setdefault(task, {})[index] = splitter.bring(result, task)
    partitions: dict[Task, Partition] = {}
    for task in sorted(splitter.nodes):
        feeds = tuple(i for i, arg in enumerate(main.args) if arg in splitter.nodes[task])
        results = wanted.get(task, {})
        body = splitter.body_of(task, [main.args[i] for i in feeds], list(results.values()))
        functions = {**graph.functions, **common.function_partitions.get(task, {})}
        part = Graph(body, reachable_functions(body, functions), graph.producer)
        partitions[task] = Partition(part, feeds, tuple(results))
    return partitions


def _unsplit(graph: Graph) -> Partition:
    """A graph that lies on one worker, without the feeds that it does not use."""
    main = graph.main
    used = used_names(main.nodes.values()).union(result.node for result in main.results)
    feeds = tuple(index for index, arg in enumerate(main.args) if arg in used)
    nodes = dict(main.nodes)
    for arg in set(main.args) - used:
        del nodes[arg]
    body = Body(nodes, tuple(main.args[index] for index in feeds), main.results)
    part = Graph(body, reachable_functions(body, graph.functions), graph.producer)
    return Partition(part, feeds, tuple(range(len(main.results))))


def _is_local_anywhere(node: Node) -> bool:
    """Whether each worker that needs the node can have its own copy, with no transfer."""
    return node.op in ("Const", "_Arg") and not node.controls


class _Common(Struct):
    """What the splitters of all bodies share."""

    graph: Graph
    edges: itertools.count[int] = field(default_factory=lambda: itertools.count(START_EDGE + 1))
    function_partitions: dict[Task, dict[str, Body]] = field(default_factory=dict)
    _summaries: dict[str, tuple[frozenset[Task], bool]] = field(default_factory=dict)

    def workers_and_effects(self, node: Node) -> tuple[frozenset[Task], bool]:
        """The workers that have a part in a node, and whether it has side effects."""
        names = node.function_names()
        if not names:
            return frozenset([task_of(node.device)]), OPS[node.op].stateful
        if names[0] not in self._summaries:
            inner = [n for name in names for n in self.graph.functions[name].nodes.values()]
            found = {self.workers_and_effects(n) for n in inner if not _is_local_anywhere(n)}
            tasks = frozenset(task for some, _ in found for task in some)
            stateful = any(has_effects for _, has_effects in found)
            self._summaries[names[0]] = tasks or frozenset([task_of(node.device)]), stateful
        return self._summaries[names[0]]


class _Splitter:
    """Splits one body. `arg_homes` names the args that only one worker has."""

    def __init__(self, common: _Common, body: Body, arg_homes: Mapping[str, Task]) -> None:
        self._common = common
        self._body = body
        self._dead = maybe_dead(body)
        self._namer = Namer(body.nodes)
        self.nodes: dict[Task, dict[str, Node]] = defaultdict(dict)
        self.senders: dict[Task, set[Task]] = {}  # from whom each worker receives
        self._tasks: dict[str, list[Task]] = {}
        self._moved: dict[Output, tuple[Task, Output]] = {}
        self._sends: dict[tuple[Task, Output | str], Node] = {}
        self._received: dict[tuple[Task, Output | str, Task], str] = {}
        for arg, task in arg_homes.items():
            self._put(task, body.nodes[arg])
            self._tasks[arg] = [task]
        for node in topological_order(body.nodes):
            if _is_local_anywhere(node):
                continue
            tasks, stateful = common.workers_and_effects(node)
            if len(tasks) > 1:
                self._replicate(node, sorted(tasks), stateful)
                continue
            (task,) = self._tasks[node.name] = list(tasks)
            inputs = tuple(self.bring(source, task) for source in node.inputs)
            controls = self._after(node.controls, task)
            unchanged = (inputs, controls) == (node.inputs, node.controls)
            self._put(task, node if unchanged else node._replace(inputs=inputs, controls=controls))

    def body_of(self, task: Task, args: list[str], results: list[Output]) -> Body:
        nodes = {**{arg: self._body.nodes[arg] for arg in args}, **self.nodes.get(task, {})}
        return Body(nodes, tuple(args), tuple(results))

    def home_of(self, source: Output) -> Task | None:
        """The worker that has a tensor, or None if any can have it."""
        if source in self._moved:
            return self._moved[source][0]
        return self._tasks[source.node][0] if source.node in self._tasks else None

    def bring(self, source: Output, task: Task) -> Output:
        """The name of a tensor on a worker, to which it is sent if need be."""
        home = self.home_of(source)
        if home is None:
            self._put(task, self._body.nodes[source.node])
            return source
        local = self._moved[source][1] if source in self._moved else source
        return local if home == task else Output(self._transfer(home, local, task, source.node))

    def pin(self, source: Output, task: Task) -> Task:
        """Make one worker the only source of a tensor, `task` if it has none yet."""
        if self.home_of(source) is None:
            self._moved[source] = task, self.bring(source, task)
        return self.home_of(source) or task

    def signal(self, home: Task, task: Task) -> None:
        """Keep the body from ending on `task` before it has begun on `home`."""
        begun = self._put(home, Node(self._namer.fresh("begun"), "NoOp", device=home))
        self._transfer(home, begun, task, begun)

    def _put(self, task: Task, node: Node) -> str:
        self.nodes[task][node.name] = node
        return node.name

    def _after(self, names: tuple[str, ...], task: Task) -> tuple[str, ...]:
        return names and tuple(
            name if home == task else self._transfer(home, name, task, name)
            for name in names
            for home in self._tasks.get(name, ())
        )

    def _transfer(self, home: Task, what: Output | str, task: Task, original: str) -> str:
        """Send a tensor, or a signal that a node has run. Gives the name of the `_Recv`."""
        key = home, what, task
        if key not in self._received:
            is_data = isinstance(what, Output)
            source = self.nodes[home][what.node if isinstance(what, Output) else what]
            types = (source.types[what.port],) if isinstance(what, Output) else ()
            # One node sends to all who need it, so that it crosses to another host only once.
            if (send := self._sends.get((home, what))) is None:
                attrs = {
                    "T": types,
                    "edge": next(self._common.edges),
                    "source": str(what),
                    "to": (),
                }
                send = Node(self._namer.fresh(f"{source.name}/send"), "_Send", device=source.device)
                edges = {"inputs" if is_data else "controls": (what,)}
                send = send._replace(attrs=attrs, **edges)
            send = send._replace(attrs={**send.attrs, "to": (*send.attrs["to"], task)})
            self._sends[home, what] = send
            self._put(home, send)
            attrs = {key: value for key, value in send.attrs.items() if key != "to"}
            attrs |= {"from": home, "maybe_dead": original in self._dead}
            name = self._namer.fresh(f"{source.name}/recv")
            receive = Node(name, "_Recv", attrs=attrs, types=types, device=task)
            self._received[key] = self._put(task, receive)
            self.senders.setdefault(task, set()).add(home)
        return self._received[key]

    def _replicate(self, node: Node, tasks: list[Task], stateful: bool) -> None:
        split = _split_loop if node.op == "While" else _split_branches
        ports = split(self._common, node, tasks)
        waits = node.controls
        if stateful or node.name in self._dead:
            waits = (self._gate(node, tasks[0], stateful),)
        self._tasks[node.name] = tasks
        for task, (taken, given) in ports.items():
            inputs = tuple(self.bring(node.inputs[i], task) for i in taken)
            in_types = tuple(self._body.type_of(node.inputs[i]) for i in taken)
            types = tuple(node.types[i] for i in given)
            lists = {"T": types} if node.op == "While" else {"Tin": in_types[1:], "Tout": types}
            attrs = {**node.attrs, **lists}
            controls = self._after(waits, task)
            self._put(
                task, Node(node.name, node.op, inputs, controls, attrs, types, task, node.origin)
            )
        for task, (_, given) in ports.items():
            source = node.name
            if stateful and given:
                # Whoever uses an output may rely on the effects, on every worker, being over.
                types = self.nodes[task][node.name].types
                outputs = tuple(Output(node.name, port) for port in range(len(given)))
                controls = self._after((node.name,), task)
                name = self._namer.fresh(f"{node.name}/done")
                source = self._put(
                    task, Node(name, "IdentityN", outputs, controls, {"T": types}, types, task)
                )
            for port, index in enumerate(given):
                self._moved.setdefault(Output(node.name, index), (task, Output(source, port)))

    def _gate(self, node: Node, task: Task, stateful: bool) -> str:
        """A node that follows all that `node` waits for, and is dead if any of that is."""
        names = list(node.controls)
        for source in node.inputs:
            home = self.home_of(source)
            if home is None or not (stateful or source.node in self._dead):
                continue
            dtype = self._body.type_of(source)
            name = self._namer.fresh(f"{source.node}/ready")
            inputs = (self.bring(source, home),)
            names.append(
                self._put(home, Node(name, "Identity", inputs, (), {"T": dtype}, (dtype,), home))
            )
            self._tasks[name] = [home]
            if source.node in self._dead:
                self._dead.add(name)
        name = self._namer.fresh(f"{node.name}/gate")
        self._put(task, Node(name, "NoOp", controls=self._after(tuple(names), task), device=task))
        self._tasks[name] = [task]
        if node.name in self._dead:
            self._dead.add(name)
        return name


# For each replica: which inputs of the original node it takes, and which outputs it gives.
_Ports = dict[Task, tuple[list[int], list[int]]]


def _split_branches(common: _Common, node: Node, tasks: list[Task]) -> _Ports:
    bodies = {name: common.graph.functions[name] for name in node.function_names()}
    splitters = {name: _Splitter(common, body, {}) for name, body in bodies.items()}
    homes = []
    for index in range(len(node.types)):
        found = (splitters[name].home_of(body.results[index]) for name, body in bodies.items())
        homes.append(next(filter(None, found), tasks[0]))
    results = {
        name: [splitters[name].bring(r, home) for r, home in zip(body.results, homes, strict=True)]
        for name, body in bodies.items()
    }
    ports: _Ports = {}
    for task in tasks:
        given = [i for i, home in enumerate(homes) if home == task]
        taken = [
            i
            for i in range(len(node.inputs) - 1)
            if any(b.args[i] in splitters[name].nodes.get(task, ()) for name, b in bodies.items())
        ]
        for name, body in bodies.items():
            common.function_partitions.setdefault(task, {})[name] = splitters[name].body_of(
                task, [body.args[i] for i in taken], [results[name][i] for i in given]
            )
        ports[task] = [0, *(i + 1 for i in taken)], given
    return ports


def _split_loop(common: _Common, node: Node, tasks: list[Task]) -> _Ports:
    cond_name, body_name = node.attrs["cond"].name, node.attrs["body"].name
    cond, body = common.graph.functions[cond_name], common.graph.functions[body_name]
    # A value that changes lives where it is computed. One that does not goes to all who use it.
    homes: dict[int, Task] = {}
    for index, result in enumerate(body.results):
        if result != Output(body.args[index]):
            producer = body.nodes[result.node]
            homes[index] = (
                tasks[0]
                if _is_local_anywhere(producer)
                else min(common.workers_and_effects(producer)[0])
            )
    test = _Splitter(common, cond, {cond.args[i]: task for i, task in homes.items()})
    update = _Splitter(common, body, {body.args[i]: task for i, task in homes.items()})
    results = {index: update.bring(body.results[index], task) for index, task in homes.items()}
    leader = test.pin(cond.results[0], tasks[0])
    predicates = {task: test.bring(cond.results[0], task) for task in tasks}
    # The others wait for the leader's predicate. It must wait for them too, or it could run ahead.
    awaited = {leader, *test.senders.get(leader, ()), *update.senders.get(leader, ())}
    for task in tasks:
        if task not in awaited:
            update.signal(task, leader)

    def carries(task: Task, index: int) -> bool:
        in_cond = cond.args[index] in test.nodes.get(task, ())
        return in_cond or body.args[index] in update.nodes.get(task, ())

    ports: _Ports = {}
    unused = {i for i in range(len(body.args)) if not any(carries(task, i) for task in tasks)}
    for task in tasks:
        carried = [
            i for i in range(len(body.args)) if carries(task, i) or (task == leader and i in unused)
        ]
        partitions = common.function_partitions.setdefault(task, {})
        partitions[cond_name] = test.body_of(
            task, [cond.args[i] for i in carried], [predicates[task]]
        )
        partitions[body_name] = update.body_of(
            task,
            [body.args[i] for i in carried],
            [results.get(i, body.results[i]) for i in carried],
        )
        ports[task] = carried, carried
    return ports
