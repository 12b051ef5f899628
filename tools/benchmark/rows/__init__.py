"""Every row, by group. They run in this order."""

from tools.benchmark.rows import calls, graphs, inference
from tools.benchmark.rows.row import Row

GROUPS = ("tasks", "types", "loaders", "transfers", "models", "scaling", "sizes", "workers", "gpu")
SWEEPS = ("sizes", "workers")


def all_rows(shrink: int = 1) -> dict[str, Row]:
    """`shrink` divides every size and count."""
    groups = {
        "transfers": [
            *graphs.small_rows(shrink),
            *graphs.large_rows(shrink),
            *graphs.function_rows(shrink),
        ],
        "models": [*inference.model_rows(), inference.photo_row(), *inference.scoring_rows(shrink)],
        "tasks": [
            *calls.task_rows(shrink),
            *calls.nested_rows(shrink),
            *calls.watching_rows(shrink),
        ],
        "types": calls.type_rows(shrink),
        "loaders": [row._replace(fresh=True) for row in calls.loader_rows(shrink)],
        "scaling": graphs.scaling_rows(shrink),
        "sizes": graphs.size_rows(shrink),
        "workers": graphs.worker_rows(),
        "gpu": [row._replace(workers=1, fresh=True) for row in inference.gpu_rows(shrink)],
    }
    return {row.name: row._replace(group=group) for group, rows in groups.items() for row in rows}
