"""`plap preview`: a row for each image, with its masks, its clean picture and each level."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from plap.errors import bullets, refuse_unused, require
from plap.lighting.operations import PARAMETERS
from plap.lighting.recipes import Operation
from plap.pictures.codecs import Pixels
from plap.pictures.overlay import overlay, shrink
from plap.pictures.sheets import TILE, SheetFile, Tile
from plap.records import Sample, Variant
from plap.shards.reader import Shards, open_shards

ROWS, MOST_ROWS = 6, 100
_FRINGES = "Doubled edges, green and magenta, mean that the two do not align."


def preview(shards: Shards, *, out: str | Path = "preview.png", count: int = ROWS, ids: Sequence[str] = ()) -> Path:
    """Draw `count` images spread over the set, or those named in `ids`, into a PNG or JPEG file."""
    shard_set = open_shards(shards)
    require(1 <= (len(ids) or count) <= MOST_ROWS, f"A sheet holds 1 to {MOST_ROWS} images.")
    refuse_unused("--id", count=bool(ids) and count != ROWS)
    sheet = SheetFile(out, "plap preview", "an earlier preview")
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
    return sheet.save(titles, rows)


def _tiles(sample: Sample, columns: list[tuple[str, bool]]) -> list[Tile]:
    clean = shrink(sample.image.pixels(), TILE)
    largest_first = sorted(sample.instances, key=lambda instance: -instance.rle.area)
    names = ", ".join(dict.fromkeys(instance.category for instance in largest_first))
    caption = f"{len(largest_first)}: {names}" if names else "no labels"
    tiles = [(overlay(clean, [instance.rle for instance in largest_first]), caption)]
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
    return ", ".join(map(_describe, variant.lighting["operations"]))


def _describe(operation: Operation) -> str:
    name = operation["name"]
    if name in PARAMETERS:
        first_parameter = next(iter(PARAMETERS[name]))
        return f"{name} {operation[first_parameter]:.3g}"
    if name == "camera":
        return f"luma {operation['luma']:.0f}, noise {operation['noise']:.1f}"
    return f"1/{operation['ratio']:.0f} of the light, gain {operation['camera_gain']:.1f} {operation.get('lamp', '')}"
