"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """With a leading `~` expanded, which a shell leaves alone in `--out=~/x`. A name like `~old` stays a name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)
