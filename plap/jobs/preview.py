"""`plap preview`: a row for each image, with its masks, its clean picture and each level."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

from plap.errors import bullets, refuse_unused, require
from plap.files import OutputFile, user_path
from plap.lighting.operations import PARAMETERS
from plap.pictures.codecs import Pixels
from plap.pictures.headers import open_image
from plap.pictures.overlay import overlay, shrink
from plap.records import Sample, Variant
from plap.shards.reader import Shards, open_shards

TILE, GAP, CAPTION, HEADER = 340, 8, 38, 30
ROWS, MOST_ROWS = 6, 100
_FRINGES = "Doubled edges, green and magenta, mean that the two do not align."
_SOFTWARE = "plap preview"
_INK, _PAPER = (25, 25, 25), (250, 250, 250)


def preview(shards: Shards, *, out: str | Path = "preview.png", count: int = ROWS, ids: Sequence[str] = ()) -> Path:
    """Draw `count` images spread over the set, or those named in `ids`, into a PNG or JPEG file."""
    shard_set, out = open_shards(shards), user_path(out)
    image_format = Image.registered_extensions().get(out.suffix.lower())
    require(image_format in ("PNG", "JPEG"), f"Name the sheet .png or .jpg, not {out.name}.")
    require(1 <= (len(ids) or count) <= MOST_ROWS, f"A sheet holds 1 to {MOST_ROWS} images.")
    refuse_unused("--id", count=bool(ids) and count != ROWS)
    destination = OutputFile(out, "an earlier preview", _is_sheet)
    ids = [ids] if isinstance(ids, str) else ids
    positions = sorted({row * len(shard_set) // count for row in range(count)})
    if ids:
        known = {key.id: position for position, key in enumerate(shard_set.index())}
        missing = [name for name in ids if name not in known]
        require(not missing, f"{shard_set} has no image {', '.join(missing)}. Its ids begin:{bullets(known, 3)}")
        positions = [known[name] for name in ids]

    manifest = shard_set.manifest
    # A variant without a recipe was photographed or rendered, so it may not lie on its reference.
    columns = [
        (level, compared)
        for level in manifest.severities
        for compared in ([False] if level in manifest.counts.operations else [False, True])
    ]
    titles = ["masks", "clean", *(f"{level} on clean" if compared else level for level, compared in columns)]
    rows = [_tiles(shard_set[position], columns) for position in positions]
    heights = [len(row[0][0]) + CAPTION + GAP for row in rows]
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
    encoded = io.BytesIO()
    (mark := Image.Exif())[ExifTags.Base.Software] = _SOFTWARE
    sheet.save(encoded, image_format, quality=92, exif=mark)
    return destination.save(encoded.getvalue())


def _is_sheet(path: Path) -> bool:
    with open_image(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == _SOFTWARE


def _tiles(sample: Sample, columns: list[tuple[str, bool]]) -> list[tuple[Pixels, str]]:
    clean = shrink(sample.image.pixels(), TILE)
    largest_first = sorted(sample.instances, key=lambda instance: -instance.rle.area)
    names = ", ".join(dict.fromkeys(instance.category for instance in largest_first))
    tiles = [(overlay(clean, (instance.mask() for instance in largest_first)), f"{len(largest_first)}: {names}")]
    tiles.append((clean, sample.id))
    for level, compared in columns:
        variant = next((variant for variant in sample.variants if variant.severity == level), None)
        if variant is None:
            tiles.append((np.full_like(clean, 235), "none"))
            continue
        relit = shrink(variant.image.pixels(), TILE)
        tiles.append((_superimposed(clean, relit), _FRINGES) if compared else (relit, _caption(variant)))
    return tiles


def _superimposed(clean: Pixels, relit: Pixels) -> Pixels:
    """One picture in magenta and the other in green, with their tones equalised so that darkness hides nothing."""
    magenta, green = (ImageOps.equalize(Image.fromarray(pixels).convert("L")) for pixels in (clean, relit))
    return np.asarray(Image.merge("RGB", [magenta, green, magenta]))


def _caption(variant: Variant) -> str:
    if not variant.operations:
        return str(variant.lighting.get("file_name", ""))
    return ", ".join(
        f"{op['name']} {op[next(iter(PARAMETERS[op['name']]))]:.3g}"
        if op["name"] in PARAMETERS
        else f"1/{op['ratio']:.0f} of the light, gain {op['camera_gain']:.1f} {op.get('lamp', '')}"
        for op in variant.lighting["operations"]
    )
