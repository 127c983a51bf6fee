"""Unpacking a zip of a dataset."""

import shutil
import zipfile
import zlib
from collections import Counter
from pathlib import Path

from plap.errors import PlapError, bullets, require
from plap.progress import readable_size


def unzip(archive: Path, folder: Path) -> Path:
    """Unpack it into a subfolder of its own name, so that a message about a file says where that came from."""
    target = folder / archive.name
    try:
        # macOS writes its names as UTF-8 without saying so.
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as opened:
            members = opened.infolist()
            for member in members:
                member.filename = member.filename.replace("\\", "/")  # PowerShell writes Windows' separator.
            uses = Counter(member.filename for member in members if not member.is_dir())
            repeated = [name for name, count in uses.items() if count > 1]
            require(not repeated, f"{archive} holds several files under each of these names:{bullets(repeated)}")
            size, free = sum(member.file_size for member in members), shutil.disk_usage(folder).free
            require(
                size < free,
                f"{archive} unpacks to {readable_size(size)}, and {folder.parent} has {readable_size(free)} free. "
                "Set TMPDIR to a larger disk.",
            )
            target.mkdir()
            opened.extractall(target, members)
    except UnicodeDecodeError as error:
        raise PlapError(
            f"The file names in {archive} are in a code page that it does not state, so accents could be misread. "
            "Unpack it yourself, and give the folder as --root."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise PlapError(
            f"Cannot unpack {archive}: {error}. Unpack it yourself, and give the folder as --root."
        ) from error
    return target
