import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from datasets_on_disk import generated, noise, save_image
from plap import BadInput, PlapError
from plap.pictures.headers import read_header, turn_upright
from plap.pictures.reading import read_photo


def stored(**options):
    (sample,) = generated("folder", "photos", **options)
    return sample


@pytest.mark.parametrize(("name", "variant_format"), [("a.jpg", "jpeg"), ("a.png", "png")])
def test_clean_bytes_are_kept_and_variants_follow_the_source(name, variant_format):
    path = save_image(f"photos/{name}")
    sample = stored()
    assert sample.image.data == path.read_bytes()
    assert np.array_equal(sample.image.pixels(), np.asarray(Image.open(path)))
    assert sample.variants[0].image.format == variant_format


def test_jpeg_variants_are_quality_95_without_subsampling():
    save_image("photos/a.png")
    ours = Image.open(io.BytesIO(stored(image_format="jpeg").variants[0].image.data))
    reference = Image.open(save_image("reference.jpg", quality=95, subsampling=0))
    assert (ours.quantization, ours.layer) == (reference.quantization, reference.layer)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("L", "LA", "P", "RGBA", "1")),
        *((mode, "a.jpg") for mode in ("L", "CMYK")),
        *(("RGB", name) for name in ("a.tif", "a.bmp", "a.webp", "A.JPG")),
    ],
)
def test_any_colour_mode_becomes_rgb(mode, name):
    image = Image.fromarray(np.dstack([noise(), noise(1)[..., 0]]))
    path = save_image(f"photos/{name}", image if mode == "RGBA" else image.convert("RGB").convert(mode))
    colours, alpha = np.split(np.asarray(Image.open(path).convert("RGBA")), [3], axis=2)
    assert np.array_equal(stored().image.pixels(), np.round(colours * (alpha / 255)))


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "colour.png", "colour.tif"])
def test_sixteen_bits_are_scaled_not_clipped(name):
    wanted = noise() if "colour" in name else np.dstack([noise()[..., 0]] * 3)
    deep = (wanted if "colour" in name else wanted[..., 0]).astype(np.uint16) * 257
    Path("photos").mkdir()
    imagecodecs.imwrite(f"photos/{name}", deep)
    assert np.array_equal(stored().image.pixels(), wanted)


def test_a_png_named_jpg_is_a_png():
    save_image("photos/a.jpg", noise(), format="PNG")
    sample = stored()
    assert np.array_equal(sample.image.pixels(), noise())
    assert sample.variants[0].image.format == "png"


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_pixels_are_stored_upright_with_no_tag(name, orientation):
    path = save_image(name, noise(), orientation)
    photo = read_photo(path)
    assert np.array_equal(photo.pixels(), np.asarray(ImageOps.exif_transpose(Image.open(path))))
    assert (read_header(path).height, read_header(path).width) == photo.pixels().shape[:2]
    assert not Image.open(io.BytesIO(photo.data)).getexif()
    assert photo.source_format == ("jpeg" if name in ("a.jpg", "a.webp") else "png")
    if name in ("a.png", "a.tif"):
        assert np.array_equal(photo.pixels(), turn_upright(noise(), orientation))


def test_a_jpeg_padded_between_segments_is_read():
    path = save_image("a.jpg")
    pixels = np.asarray(Image.open(path))
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", b"\0\0\0\xff\xda", 1))
    assert np.array_equal(read_photo(path).pixels(), pixels)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("damage", [lambda d: d[: len(d) * 2 // 3], lambda d: d[:800] + d[-100:], lambda d: b""])
def test_a_damaged_file_is_named(name, damage):
    path = save_image(name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(BadInput, match=f"unreadable file: {name}"):
        read_photo(path)


@pytest.mark.parametrize(("side", "fits"), [(16_000, True), (17_000, False), (60_000, False)])
def test_the_pixel_limit_is_read_from_the_header(side, fits):
    data = save_image("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    Path("a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    if fits:
        assert read_header(Path("a.png")).width == side
    else:
        with pytest.raises(BadInput, match="268,435,456 pixels"):
            read_header(Path("a.png"))


def test_a_folder_lists_nested_images_and_passes_over_litter():
    for name in ("b/é 1.jpg", "a.jpg", "a.png", ".hidden/c.jpg", "__MACOSX/._a.jpg", "._a.jpg"):
        save_image(f"photos/{name}")
    Path("photos/notes.txt").touch()
    options = {"out": "photos/shards", "format": "coco"}
    assert [sample.id for sample in generated("folder", "photos", **options)] == ["a.jpg", "a.png", "b/é 1"]
    assert len(generated("folder", "photos", **options)) == 3  # its own output is not a source


def test_a_format_that_cannot_be_read_is_not_passed_over_in_silence():
    save_image("photos/a.jpg")
    Path("photos/b.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(PlapError, match=r"b\.heic is not an image in JPEG"):
        generated("folder", "photos")
