"""Where a dataset lies and how to read its labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from plap.errors import PlapError, require, require_choice
from plap.files import user_path
from plap.progress import Progress, silent

Crowds = Literal["auto", "keep", "instances"]
ExifMasks = Literal["upright", "stored"]


@dataclass(kw_only=True)
class SourceOptions:
    """The paths may be given as text."""

    root: Path | None = None
    annotations: Path | None = None
    """A COCO annotation file, where the root holds several."""
    images: Path | None = None
    """The folder of a COCO file's images, where it cannot be found."""
    split: str | None = None
    crowds: Crowds = "auto"
    exif_masks: ExifMasks | None = None
    """How masks lie on a rotated photograph, where its size cannot tell."""
    download: bool = False
    every: int | None = None
    """Take every Nth frame of a video."""

    count: int | None = None
    """How many images are wanted, for the formats that must make theirs."""
    seed: int = 0
    """Decides which scenes the `demo` format draws."""
    scratch: Path | None = None
    progress: Progress = silent

    def __post_init__(self) -> None:
        require_choice("--crowds", self.crowds, get_args(Crowds))
        require_choice("--exif-masks", self.exif_masks or "upright", get_args(ExifMasks))
        require(self.every is None or self.every >= 1, "--every must be at least 1.")
        self.root = user_path(self.root).absolute() if self.root else None
        self.images = user_path(self.images).absolute() if self.images else None
        # This one stays relative, because it may be relative to the root.
        self.annotations = user_path(self.annotations) if self.annotations else None

    @property
    def folder(self) -> Path:
        """The root, for a format that cannot do without it."""
        if self.root is None:
            raise PlapError("This --dataset needs --root DIR, the folder of images.")
        return self.root

    @property
    def scratch_folder(self) -> Path:
        """For pictures that must be unpacked before they are read. It lasts as long as the source."""
        assert self.scratch
        return self.scratch
