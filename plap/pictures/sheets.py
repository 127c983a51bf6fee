"""Contact sheets: rows of captioned tiles under a line of titles."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw, ImageFont

from plap.errors import require
from plap.files import OutputFile, user_path
from plap.pictures.codecs import Pixels
from plap.pictures.headers import open_image

TILE, GAP, CAPTION, HEADER = 340, 8, 38, 30
_INK, _PAPER = (25, 25, 25), (250, 250, 250)

Tile = tuple[Pixels, str]
"""A picture of at most `TILE` pixels a side, and its caption."""


class SheetFile:
    """Making one checks that the file may be written. It replaces only a sheet that the same command drew."""

    def __init__(self, path: str | Path, command: str, what: str) -> None:
        path, self.command = user_path(path), command
        self.format = Image.registered_extensions().get(path.suffix.lower())
        require(self.format in ("PNG", "JPEG"), f"Name the sheet .png or .jpg, not {path.name}.")
        self.file = OutputFile(path, what, self._is_ours)

    def save(self, titles: Sequence[str], rows: Sequence[Sequence[Tile]]) -> Path:
        encoded = io.BytesIO()
        (mark := Image.Exif())[ExifTags.Base.Software] = self.command
        _draw(titles, rows).save(encoded, self.format, quality=92, exif=mark)
        return self.file.save(encoded.getvalue())

    def _is_ours(self, path: Path) -> bool:
        with open_image(path) as image:
            return image.getexif().get(ExifTags.Base.Software) == self.command


def _draw(titles: Sequence[str], rows: Sequence[Sequence[Tile]]) -> Image.Image:
    heights = [max(len(pixels) for pixels, _ in row) + CAPTION + GAP for row in rows]
    sheet = Image.new("RGB", (GAP + len(titles) * (TILE + GAP), HEADER + sum(heights)), _PAPER)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for column, title in enumerate(titles):
        left, top = GAP + column * (TILE + GAP), HEADER
        draw.text((left, 5), title, _INK, ImageFont.load_default(18))
        for row, height in zip(rows, heights, strict=True):
            pixels, caption = row[column]
            sheet.paste(Image.fromarray(pixels), (left, top))
            lines = textwrap.fill(caption, 52, max_lines=2, placeholder="...")
            draw.multiline_text((left, top + len(pixels) + 3), lines, _INK, font)
            top += height
    return sheet
