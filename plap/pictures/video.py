"""Frames of a video, through PyAV."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plap.errors import BadInput, needs_extra
from plap.pictures.codecs import Pixels
from plap.pictures.limits import check_size

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".ts")


def spread_frames(path: Path, count: int) -> Iterator[tuple[float, Pixels]]:
    """Up to `count` upright frames at even intervals, each with its time in seconds."""
    with needs_extra("video"):
        import av

    try:
        # Given a name, FFmpeg would read "http:..." as an address, and a playlist may name further ones.
        with path.open("rb") as file, av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video or not container.duration:
                raise BadInput("unreadable video", f"{path} holds no pictures, or does not say how long it is")
            stream = container.streams.video[0]
            check_size(path, stream.codec_context.width, stream.codec_context.height)
            start, length = (container.start_time or 0) / av.time_base, container.duration / av.time_base
            frames, now = container.decode(stream), -np.inf
            for wanted in start + length * np.arange(count) / count:
                if wanted - now > 2:  # Decoding up to a nearby frame is quicker than going back to a key frame.
                    container.seek(int(wanted * av.time_base))
                    frames = container.decode(stream)
                frame = next((frame for frame in frames if (frame.time or 0) >= wanted), None)
                if frame is None:
                    return
                now = frame.time or 0
                upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield now - start, np.ascontiguousarray(upright)
    except (av.FFmpegError, OSError) as error:
        raise BadInput("unreadable video", f"{path}: {error.strerror}") from error
