"""Frames of a video, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plap.errors import BadInput, needs_extra
from plap.pictures.codecs import Pixels
from plap.pictures.headers import Header
from plap.pictures.limits import check_size

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".ts")
_TICKS = 1_000_000  # A container counts time in microseconds.


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its first video stream. Whatever goes wrong while it is decoded becomes a `BadInput`."""
    with needs_extra("video"):
        import av

    try:
        # Given a name, FFmpeg would read "http:..." as an address, and a playlist may name further ones.
        with path.open("rb") as file, av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise BadInput("unreadable video", f"{path} holds no pictures")
            stream = container.streams.video[0]
            width, height = stream.codec_context.width, stream.codec_context.height
            check_size(path, max(width, _shown_width(width, stream)), height)
            yield container, stream
    except (av.FFmpegError, OSError) as error:
        raise BadInput("unreadable video", f"{path}: {error.strerror}") from error


class VideoHeader(NamedTuple):
    header: Header
    frame_rate: Fraction
    frames: int
    """An estimate, since not every container counts them."""


def describe_video(path: Path) -> VideoHeader:
    with _opened(path) as (container, stream):
        first = next(container.decode(stream), None)  # Only a frame knows its rotation.
        if first is None:
            raise BadInput("unreadable video", f"{path} holds no pictures")
        height, width, _ = _as_shown(first, stream).shape
        rate = stream.average_rate or stream.guessed_rate or Fraction(25)
        return VideoHeader(
            Header(width, height, 1), rate, stream.frames or round((container.duration or 0) / _TICKS * rate)
        )


class VideoWriter:
    """An H.264 file, which any player opens."""

    def __init__(self, path: Path, frame_rate: Fraction) -> None:
        self.path, self.frame_rate = path, frame_rate.limit_denominator(1001)
        self._stream: Any = None

    def add(self, pixels: Pixels) -> None:
        import av

        if self._stream is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # The format stores colour at half the size, so both sides must be even.
            height, width = (side + side % 2 for side in pixels.shape[:2])
            self._container = av.open(self.path, "w")
            options = {"preset": "veryfast", "crf": "20"}
            self._stream = self._container.add_stream("libx264", self.frame_rate, options, width=width, height=height)
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

    def close(self) -> bool:
        """Whether a file was written."""
        if self._stream is not None:
            self._container.mux(self._stream.encode())
            self._container.close()
        return self._stream is not None


def _as_shown(frame: Any, stream: Any) -> Pixels:
    """Upright and with square pixels, as a player shows it."""
    pixels = frame.to_ndarray(format="rgb24", width=_shown_width(frame.width, stream), height=frame.height)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def _shown_width(width: int, stream: Any) -> int:
    """Many security recorders store fewer columns than they show."""
    return max(1, round(width * (stream.sample_aspect_ratio or 1)))


def numbered_frames(path: Path, every: int = 1) -> Iterator[tuple[int, Pixels]]:
    """Every Nth frame, upright, with its number from 0."""
    with _opened(path) as (container, stream):
        number = -1
        for number, frame in enumerate(container.decode(stream)):
            if number % every == 0:
                yield number, _as_shown(frame, stream)
        if number < 0:
            raise BadInput("unreadable video", f"{path} holds no pictures")


def spread_frames(path: Path, count: int) -> Iterator[tuple[float, Pixels]]:
    """Up to `count` upright frames at even intervals, each with its time in seconds."""
    with _opened(path) as (container, stream):
        if not container.duration:
            raise BadInput("unreadable video", f"{path} does not say how long it is")
        start, length = (container.start_time or 0) / _TICKS, container.duration / _TICKS
        frames, now = container.decode(stream), -np.inf
        for wanted in start + length * np.arange(count) / count:
            if wanted - now > 2:  # Decoding up to a nearby frame is quicker than going back to a key frame.
                container.seek(int(wanted * _TICKS))
                frames = container.decode(stream)
            frame = next((frame for frame in frames if (frame.time or 0) >= wanted), None)
            if frame is None:
                return
            now = frame.time or 0
            yield now - start, _as_shown(frame, stream)
