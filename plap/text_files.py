"""Reading the JSON that users' tools save."""

import json
from pathlib import Path
from typing import Any

import msgspec

from plap.errors import PlapError


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise PlapError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise PlapError(f"{path} is not Unicode text. Save it as UTF-8.") from error


def read_json(path: Path, what: str, schema: Any = Any) -> Any:
    """The file as `schema`. `what` completes the message "FILE is not ..."."""
    try:
        return msgspec.json.decode(read_text(path), type=schema, strict=False)
    except msgspec.DecodeError as error:
        raise PlapError(f"{path} is not {what}: {error}.") from error
