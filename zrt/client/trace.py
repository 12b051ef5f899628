"""Traces: from workers' spans to `RunMetadata.step_stats`, and on to a file for Perfetto."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from zrt.formats.files import PathLike, write_atomically
from zrt.framework.errors import InvalidArgumentError
from zrt.proto.config_pb2 import DeviceStepStats, RunMetadata
from zrt.protocol.messages import Span


def fill_metadata(run_metadata: Any, spans: Iterable[Span]) -> None:
    """Through bytes, since the message may be TensorFlow's."""
    metadata = RunMetadata()
    devices: dict[str, DeviceStepStats] = {}
    for span in sorted(spans, key=lambda span: span.start):
        if span.device not in devices:
            devices[span.device] = metadata.step_stats.dev_stats.add(device=span.device)
        took = span.end - span.start
        stats = devices[span.device].node_stats.add(
            node_name=span.node,
            timeline_label=f"{span.node} = {span.op}(){span.note}",
            thread_id=span.thread,
            all_start_micros=span.start // 1000,
            op_end_rel_micros=took // 1000,
            all_end_rel_micros=took // 1000,
            all_start_nanos=span.start,
            op_end_rel_nanos=took,
            all_end_rel_nanos=took,
        )
        if span.to:
            transfer = stats.transfer
            transfer.to, transfer.bytes = span.to, span.nbytes
            transfer.route, transfer.copies = span.route, span.copies
            stats.timeline_label = (
                f"{span.node} = _Send(to={span.to}, bytes={span.nbytes}, route={span.route}, "
                f"copies={span.copies})"
            )
    run_metadata.ParseFromString(metadata.SerializeToString())


def write_trace(run_metadata: Any, path: PathLike) -> None:
    """Write a traced run as JSON that Perfetto and chrome://tracing open."""
    devices = RunMetadata.FromString(run_metadata.SerializeToString()).step_stats.dev_stats
    if not devices:
        raise InvalidArgumentError(
            "The RunMetadata holds no trace. Pass it to a run, together with "
            "options=zrt.RunOptions(trace_level=zrt.RunOptions.FULL_TRACE)."
        )
    origin = min(stats.all_start_nanos for device in devices for stats in device.node_stats)
    events: list[dict[str, Any]] = []
    for pid, device in enumerate(devices):
        events.append(
            {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": device.device}}
        )
        for stats in device.node_stats:
            transfer = {
                field.name: getattr(stats.transfer, field.name)
                for field in stats.transfer.DESCRIPTOR.fields
            }
            events.append(
                {
                    "ph": "X",
                    "pid": pid,
                    "tid": stats.thread_id,
                    "name": stats.node_name,
                    "cat": "transfer" if stats.HasField("transfer") else "op",
                    "ts": (stats.all_start_nanos - origin) / 1000,
                    "dur": stats.all_end_rel_nanos / 1000,
                    "args": transfer
                    if stats.HasField("transfer")
                    else {"op": stats.timeline_label},
                }
            )
    write_events(events, path)


def write_events(events: list[dict[str, Any]], path: PathLike) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())
