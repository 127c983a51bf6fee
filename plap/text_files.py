"""Reading the JSON that users' tools save."""

import json
import re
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
    text = read_text(path)
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except RecursionError as error:
        raise PlapError(f"{path} is not {what}: it is nested too deeply.") from error
    except msgspec.DecodeError as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        around = place and text.encode()[max(0, int(place[1]) - 20) : int(place[1]) + 10].decode(errors="ignore")
        raise PlapError(f"{path} is not {what}: {error}{f', near {around!r}' if around else ''}.") from error
