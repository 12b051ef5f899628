"""Write docs/ops.md, the list of supported ops, and kernels/index.py, from the registry."""

import argparse
import sys
import textwrap
from pathlib import Path

from zrt.framework.ops import OpDef
from zrt.kernels.registry import OPS, module_of

ROOT = Path(__file__).resolve().parent.parent

# The modules and packages under zrt.kernels that make up each family. The longest match wins.
FAMILIES = {
    "Graph structure and control flow": "structure python",
    "Elementwise math": "math",
    "Reductions, scans, segments and histograms": "math.reductions math.segments math.counting",
    "Matrix products, linear algebra and FFT": "math.products math.einsum math.linalg math.fourier",
    "Shapes and constants": "arrays.shapes math.sequences",
    "Slicing, joining and rearranging": "arrays",
    "Gather, scatter and diagonals": "arrays.gather arrays.scatter arrays.diagonals",
    "Searching and sorting": "arrays.searching",
    "Neural networks": "nn",
    "Images and audio": "nn.color nn.resize nn.suppression nn.audio math.resampling",
    "Files and image formats": "images",
    "Strings and hashing": "text",
    "Parsing": "text.decoding text.example_parsing",
    "Sparse and ragged tensors": "sparse",
    "Variables and checkpoints": "state",
    "Optimizers": "state.optimizers state.optimizing",
    "Datasets and iterators": "data",
    "Queues, accumulators and mutexes": "state.queues state.accumulators state.mutexes",
    "Lookup tables": "state.tables state.table_files",
    "Tensor arrays, lists, stacks and optionals": (
        "state.tensor_arrays state.tensor_lists state.stacks state.variants"
    ),
    "Random numbers": "state.sampling state.generators state.candidates",
    "Checks, printing and summaries": "diagnostics",
}

INTRODUCTION = """\
# Supported ops

<!-- Written by tools/generate_op_reference.py; do not edit. -->

zrt runs these {count} ops. Their inputs, outputs and attrs are TensorFlow's, and each can be built
with `zrt.raw_ops`. A graph may hold other ops too: only a run that needs one is refused, with an
`UnimplementedError` that lists all that it lacks. Likewise a node with missing or mistyped inputs,
as frozen graphs have, is an `InvalidArgumentError` only for a run that needs it.

Stateless and seeded random ops give TensorFlow's numbers. `Multinomial` and `StatelessMultinomial`
give those of TensorFlow on one thread, since its own depend on the number of threads. Only
`RandomGamma`, `RandomPoissonV2` and `ParameterizedTruncatedNormal` have numbers of their own, which
repeat under a seed.
"""

INDEX = '''\
"""Which module declares each op. Written by tools/generate_op_reference.py; do not edit.

An op that is missing here still works: looking it up imports every kernel.
"""

OPS_BY_MODULE = """
{}
"""
'''


def family_of(op: OpDef) -> str:
    module = op.kernel.__module__.removeprefix("zrt.kernels.") if op.kernel else "structure"
    matches = [
        (len(name), family)
        for family, names in FAMILIES.items()
        for name in names.split()
        if f"{module}.".startswith(f"{name}.")
    ]
    if not matches:
        sys.exit(f"{op.name} is in no family. Add {module!r} to FAMILIES in {Path(__file__).name}.")
    return max(matches)[1]


def render_page() -> str:
    members: dict[str, list[str]] = {family: [] for family in FAMILIES}
    for name in sorted(OPS):
        if not name.startswith("_"):  # those are the planner's own
            members[family_of(OPS[name])].append(name)
    sections = [INTRODUCTION.format(count=sum(map(len, members.values())))]
    for family, names in members.items():
        sections.append(f"## {family}\n\n{textwrap.fill(', '.join(names), 100)}\n")
    return "\n".join(sections)


def render_index() -> str:
    members: dict[str, list[str]] = {}
    for name in sorted(OPS):
        members.setdefault(module_of(name).removeprefix("zrt.kernels."), []).append(name)
    lines = (f"{module}: {' '.join(names)}" for module, names in sorted(members.items()))
    return INDEX.format("\n".join(textwrap.fill(x, 100, subsequent_indent="    ") for x in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a file is out of date")
    only_checks = parser.parse_args().check
    for name, text in {"docs/ops.md": render_page(), "kernels/index.py": render_index()}.items():
        if not only_checks:
            (ROOT / name).write_text(text)
        elif (ROOT / name).read_text() != text:
            sys.exit(f"{name} is out of date. Run tools/generate_op_reference.py.")


if __name__ == "__main__":
    main()
