"""Generate the Python code for zrt/proto/*.proto, with the grpcio-tools that pyproject.toml pins.

The pin decides the oldest protobuf that can import the result, so raise the two together.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = Path("zrt/proto")


def generate(root: Path) -> None:
    sources = sorted(str(path.relative_to(ROOT)) for path in (ROOT / PROTOS).glob("*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
    subprocess.run(
        [*protoc, f"--python_out={root}", f"--pyi_out={root}", *sources], cwd=ROOT, check=True
    )


def generated_files(root: Path) -> set[tuple[str, bytes]]:
    return {(path.name, path.read_bytes()) for path in (root / PROTOS).glob("*_pb2.py*")}


def check() -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        stale = {name for name, _ in generated_files(Path(folder)) ^ generated_files(ROOT)}
    if stale:
        sys.exit(f"Out of date: {', '.join(sorted(stale))}. Run tools/generate_protos.py.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the code is out of date")
    if parser.parse_args().check:
        check()
    else:
        generate(ROOT)


if __name__ == "__main__":
    main()
