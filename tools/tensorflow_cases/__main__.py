"""Record TensorFlow's results: `python -m tools.tensorflow_cases [ops/NAME programs/NAME ...]`."""

import argparse
import importlib
import inspect
import logging
from pathlib import Path

from tools.tensorflow_cases import encoding
from tools.tensorflow_cases.recording import record_call, record_program


def record(name: str) -> list[encoding.Case]:
    module = importlib.import_module(f"tools.tensorflow_cases.{name.replace('/', '.')}")
    if name.startswith("ops/"):
        return [record_call(call) for call in module.cases()]
    return [
        record_program(build)
        for key, build in inspect.getmembers(module, inspect.isfunction)
        if build.__module__ == module.__name__ and not key.startswith("_")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="modules of cases; all of them by default")
    parser.add_argument("--errors", action="store_true", help="show TensorFlow's messages")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO if options.errors else logging.WARNING)
    modules = sorted(Path(__file__).parent.glob("*/[a-z]*.py"))
    for name in options.names or [f"{m.parent.name}/{m.stem}" for m in modules]:
        cases = record(name)
        encoding.write(encoding.RECORDED / f"{name}.jsonl", cases)
        refused = sum("error" in run for case in cases for run in case.get("runs", [case]))
        print(f"{name}: {len(cases)} cases, {refused} errors")


if __name__ == "__main__":
    main()
