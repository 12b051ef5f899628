"""Making a region of a sketch, and running it both ways."""

from dataclasses import replace

import numpy as np

from zrt.analysis.optimize.regions import choose_regions
from zrt.kernels.context import Context, Scope, Store
from zrt.kernels.native.region import REGION_OP

device = ""  # of the test's regions, which the `engine` fixture sets


def placed(graph):
    def moved(body):
        return replace(body, nodes={k: n._replace(device=device) for k, n in body.nodes.items()})

    functions = {name: moved(body) for name, body in graph.functions.items()}
    return replace(graph, main=moved(graph.main), functions=functions)


def context():
    return Context(Scope(Store(), Store()))


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def regions_of(graph):
    bodies = [graph.main, *graph.functions.values()]
    return [node for body in bodies for node in body.nodes.values() if node.op == REGION_OP]


class Forced:
    """The one region that a sketch's nodes make, however few its weights."""

    def __init__(self, sketch, *results):
        graph = choose_regions(placed(sketch.graph(results)), min_weights=0)
        (self.node,) = regions_of(graph)
        assert {result.node for result in graph.main.results} == {self.node.name}
        self.region, self._args = self.node.attrs["region"], graph.main.args

    def inputs(self, feeds):
        return [feeds[self._args.index(source.node)] for source in self.node.inputs]

    def native(self, *feeds):
        return self.region.run_natively(self.inputs(feeds), context())

    def numpy(self, *feeds):
        return self.region.run_on_numpy(self.inputs(feeds), context())

    def check(self, *feeds, tolerance=1e-5):
        assert_same(self.native(*feeds), self.numpy(*feeds), tolerance)


def assert_same(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), rtol=tolerance, atol=tolerance
        )
