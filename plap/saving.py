"""Writing the single files that commands produce."""

import os
from pathlib import Path

from plap.errors import PlapError, require
from plap.paths import user_path


def check_destination(path: str | Path | None) -> None:
    """Call it before a long job, so that a mistyped path cannot lose the result."""
    if path is not None:
        path = user_path(path)
        require(not path.is_dir(), f"{path} is a folder. Name a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        require(os.access(path.parent, os.W_OK), f"Cannot write {path}: its folder is read-only.")


def save_file(path: str | Path, data: bytes) -> Path:
    """Replace the file only once the new one is complete."""
    path = user_path(path)
    check_destination(path)
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(data)
        return draft.replace(path)
    except OSError as error:
        raise PlapError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
