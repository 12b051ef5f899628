"""Make a large tensor on one worker, reduce it on another, and show what the transfer cost.

Usage: python examples/large_transfer.py [MiB]
"""

import sys
import time

import numpy as np

import zrt

mebibytes = int(sys.argv[1]) if len(sys.argv) > 1 else 256

with zrt.Graph().as_default() as graph:
    value = zrt.placeholder(np.float32, shape=())
    with zrt.device("/task:0"):
        large = zrt.raw_ops.Fill(dims=[mebibytes, 1 << 18], value=value, name="large")
    with zrt.device("/task:1"):
        largest = large.max()

with zrt.Session(graph=graph) as session:
    # The first step starts the workers and reserves the memory. Later ones reuse both.
    for step in range(3):
        began = time.perf_counter()
        result = session.run(largest, {value: step})
        print(f"step {step}: max {result} in {1000 * (time.perf_counter() - began):.0f} ms")

    options = zrt.RunOptions(trace_level=zrt.RunOptions.FULL_TRACE)
    metadata = zrt.RunMetadata()
    session.run(largest, {value: 3}, options, metadata)

for device in metadata.step_stats.dev_stats:
    for node in device.node_stats:
        if node.transfer.bytes >= 1 << 20:
            sent = node.transfer
            print(f"{sent.bytes >> 20} MiB to {sent.to} ({sent.route}), copies: {sent.copies}")
