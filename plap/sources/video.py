"""Every Nth frame of some videos, as images without labels."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from plap.errors import BadInput, require
from plap.pictures import codecs
from plap.pictures.video import VIDEO_SUFFIXES, numbered_frames
from plap.sources.base import Item, Source, UnusableItem, ids_for, names_within, walk
from plap.sources.folder import FolderItem
from plap.sources.options import SourceOptions
from plap.sources.split_names import choose_files


@dataclass(frozen=True)
class FrameItem(FolderItem):
    clip: str

    @property
    def scene(self) -> str:
        return self.clip


def find_videos(root: Path) -> list[Path]:
    files = [root] if root.is_file() else [folder / name for folder, names in walk(root) for name in names]
    return [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]


def frame_id(clip: str, number: int) -> str:
    return f"{clip}-{number:06d}"


def open_video(options: SourceOptions) -> Source:
    """A frame can only be decoded after those before it, so they are all written out first, for any worker to read."""
    root = options.folder
    videos = find_videos(root)
    require(videos, f"{root} holds no videos. They end in {', '.join(VIDEO_SUFFIXES)}.")
    videos, split, outside = choose_files(root.parent if root.is_file() else root, videos, options.split)
    clips = ids_for(names_within(videos))
    items: list[Item] = []
    for done, (clip, path) in enumerate(sorted(zip(clips, videos, strict=True))):
        options.progress("Reading videos", done, len(videos))
        wanted = None if options.count is None else max(0, options.count - len(items))
        try:
            for number, pixels in islice(numbered_frames(path, options.every or 1), wanted):
                frame = options.scratch_folder / f"{len(items)}.jpg"
                frame.write_bytes(codecs.encode(pixels, "jpeg"))
                items.append(FrameItem(frame_id(clip, number), (frame,), f"{frame_id(clip, number)}.jpg", clip))
        except BadInput as problem:
            items.append(UnusableItem(clip, (path,), problem))
    options.progress("Reading videos", len(videos), len(videos))
    return Source(
        dataset="video",
        split=split,
        items=items,
        dropped=Counter({"file outside the folders of the splits": outside}),
        options={"every": options.every or 1},
    )
