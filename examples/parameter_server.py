"""Train a linear model with a parameter server and two trainers that never wait for each other.

Each trainer keeps its own shard of the data. It reads the weights from the server, and sends back
an update, which the server applies under the variable's lock.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import zrt

TRAINERS = 2
STEPS = 200
BATCH = 64
LEARNING_RATE = 0.05
TRUE_WEIGHTS = np.linspace(-1, 1, 20)


class Shard:
    """A callable object stays on its worker, with its state, from step to step."""

    def __init__(self, seed):
        self.seed = seed
        self.random = np.random.default_rng(seed)
        self.batches = 0

    def __call__(self):
        self.batches += 1
        if self.batches == STEPS:
            print(f"trainer {self.seed} has read {self.batches} batches")
        features = self.random.normal(size=(BATCH, TRUE_WEIGHTS.size))
        return features, features @ TRUE_WEIGHTS + self.random.normal(scale=0.1, size=BATCH)


with zrt.Graph().as_default() as graph:
    with zrt.device("/job:ps"):
        weights = zrt.Variable(np.zeros_like(TRUE_WEIGHTS), name="weights")
    updates = []
    for task in range(TRAINERS):
        with zrt.device(f"/job:worker/task:{task}"):
            features, labels = zrt.py_func(Shard(task), [], [np.float64, np.float64])
            gradient = 2 * features.T @ (features @ weights - labels) / BATCH
            updates.append(weights.assign_sub(LEARNING_RATE * gradient, read_value=False))

with (
    zrt.LocalCluster(jobs={"ps": 1, "worker": TRAINERS}) as cluster,
    zrt.Session(cluster.target, graph) as session,
):

    def train(update):
        for _ in range(STEPS):
            session.run(update)

    session.run(weights.initializer)
    with ThreadPoolExecutor(TRAINERS) as threads:
        list(threads.map(train, updates))
    error = np.abs(session.run(weights) - TRUE_WEIGHTS).max()
    print(f"largest error in a weight: {error:.3f}")
