"""Recognising the files that people mistake for a model or a checkpoint."""

from __future__ import annotations

import re
from pathlib import Path

from zrt.framework.errors import InvalidArgumentError

HEAD_BYTES = 256

_EXPORT = "Load it in Keras, call model.export(folder), and give zrt that folder."
_KINDS = {
    rb"version https://git-lfs": (
        "a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in its repository."
    ),
    rb"\x89HDF\r\n": f"an HDF5 file, such as a Keras .h5 model. {_EXPORT}",
    rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights)": (
        f"a Keras .keras archive. {_EXPORT}"
    ),
    rb"PK\x03\x04": (
        "a zip archive. Unpack it if it holds a TensorFlow model; export a .keras file with "
        "model.export(folder). zrt does not run PyTorch files."
    ),
    rb"....TFL3": (
        "a TensorFlow Lite (.tflite) model. Run it with LiteRT, or give zrt the SavedModel that "
        "it was converted from."
    ),
    rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": (
        "an ONNX model. Run it with ONNX Runtime, or convert it to a SavedModel."
    ),
    rb"\x1f\x8b\x08": "a gzip archive. Unpack it first.",
    rb"\x93NUMPY": "a numpy array, not a model.",
    rb"\x80[\x02-\x05][\x95c}\]\x8a(]": "a Python pickle, which zrt never loads.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page. Download the raw file instead.",
    rb'\s*\{\s*"': "JSON, such as a Keras or TensorFlow.js model. Export a SavedModel instead.",
}


def refuse_foreign(path: Path, head: bytes) -> None:
    """Raise if the file's first bytes are those of a known format that zrt does not read."""
    for pattern, description in _KINDS.items():
        if re.match(pattern, head[:HEAD_BYTES], re.DOTALL):
            raise InvalidArgumentError(f"'{path}' is {description}")
