"""An executor as a notebook shows it."""

from __future__ import annotations

import html

from zrt.calls.owner.base import Owner
from zrt.calls.owner.runtime import Runtime


def executor_html(summary: str, owner: Owner) -> str:
    text = f"<p><b>zrt.Executor</b>: {html.escape(summary)}</p>"
    if not isinstance(owner, Runtime) or owner.is_inherited or not owner.is_started:
        return text
    rows = [["process", "pid", "kind", "running"]]
    for process in owner.change(list, owner.links.by_address.values()):
        names = [task.name for batch in list(process.batches) for task in list(batch.tasks)[:1]]
        kind = "actor" if process.is_actor else owner.launcher.kind
        rows.append([process.link.info.name, str(process.link.info.pid), kind, ", ".join(names)])
    style = 'style="text-align: left"'
    lines = (
        "".join(f"<{tag} {style}>{html.escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    )
    return f"{text}<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
