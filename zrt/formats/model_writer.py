"""Writing a SavedModel so that, whenever a crash comes, its folder holds a whole one."""

from __future__ import annotations

import ctypes
import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from zrt.formats import files
from zrt.formats.checkpoints.writer import Saved, write_checkpoint
from zrt.formats.model import MODEL_FILES, VARIABLES_PREFIX
from zrt.framework.errors import AlreadyExistsError

# It holds a checksum of the variables, which TensorFlow computes anew if it is missing.
_FINGERPRINT = "fingerprint.pb"
_OWN_NAMES = {*MODEL_FILES, _FINGERPRINT, "assets", "variables", "keras_metadata.pb"}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def write_saved_model(
    path: files.PathLike, contents: Mapping[Path, bytes], tensors: Sequence[Saved]
) -> None:
    """`contents` has every file but the checkpoint's, by its path within the folder."""
    folder = Path(os.path.realpath(files.as_path(path)))
    with files.typed_errors("write", folder):
        names = os.listdir(folder) if folder.exists() else []
        if names and set(names).isdisjoint(MODEL_FILES):
            raise AlreadyExistsError(
                f"'{folder}' holds {files.listing(sorted(names))}, and no SavedModel. "
                "Save to a new or empty folder."
            )
        if names and _differs_only_in_variables(folder, contents):
            (folder / _FINGERPRINT).unlink(missing_ok=True)
            if tensors:
                write_checkpoint(folder / VARIABLES_PREFIX, tensors)
            return
        draft = folder.with_name(f".{folder.name[:64]}.{secrets.token_hex(4)}.part")
        try:
            _fill(draft, contents, tensors)
            if names:
                _link_other_files(folder, draft)
                _exchange(draft, folder)
            else:
                draft.replace(folder)
            files.sync_folder(folder.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _differs_only_in_variables(folder: Path, contents: Mapping[Path, bytes]) -> bool:
    if (folder / VARIABLES_PREFIX.parent).is_symlink():
        return False  # other models may share what it leads to
    return all(
        (folder / name).is_file() and (folder / name).read_bytes() == data
        for name, data in contents.items()
    )


def _fill(draft: Path, contents: Mapping[Path, bytes], tensors: Sequence[Saved]) -> None:
    for name, data in contents.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        with files.write_atomically(draft / name) as file:
            file.write(data)
    if tensors:
        write_checkpoint(draft / VARIABLES_PREFIX, tensors)
    for inner, _, _ in os.walk(draft):
        files.sync_folder(Path(inner))


def _link_other_files(old: Path, draft: Path) -> None:
    """Keep what the user put beside the model that is replaced."""

    def skipped(folder: str, names: list[str]) -> set[str]:
        twin = draft / Path(folder).relative_to(old)
        written = {name for name in names if (twin / name).is_file()}
        return written | _OWN_NAMES if twin == draft else written

    shutil.copytree(
        old, draft, symlinks=True, ignore=skipped, copy_function=os.link, dirs_exist_ok=True
    )


def _exchange(first: Path, second: Path) -> None:
    rename = ctypes.CDLL(None, use_errno=True).renameat2
    if rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        raise AlreadyExistsError(
            f"'{second}' holds another SavedModel, which this file system cannot replace in one "
            f"step ({os.strerror(ctypes.get_errno())}). Save to a new folder."
        )
