"""10- and 12-bit data in 16-bit files, and files of several pages."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from datasets_on_disk import HEIGHT, WIDTH, generated, noise, save_image
from plap import PlapError

COLOUR = noise()
GREY = COLOUR[..., 0]


def deep(pixels, bits=12):
    return np.round(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def save(name, data):
    Path("photos").mkdir(exist_ok=True)
    Path("photos", name).write_bytes(data)


def png_stating(values, bits):
    data, chunk = bytes(imagecodecs.png_encode(values)), io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"sBIT", bytes([bits] * np.atleast_3d(values).shape[2]))
    return data[:33] + chunk.getvalue() + data[33:]


def netpbm(values, largest):
    magic = "P6" if values.ndim == 3 else "P5"
    return f"{magic}\n# a camera\n{WIDTH} {HEIGHT}\n{largest}\n".encode() + values.astype(">u2").tobytes()


def tiff_stating(values, largest):
    Image.fromarray(values).save(file := io.BytesIO(), "TIFF", tiffinfo={281: largest})
    return file.getvalue()


def stored(**options):
    return [sample.image.pixels() for sample in generated("folder", "photos", **options)]


def as_rgb(pixels):
    return np.broadcast_to(np.atleast_3d(pixels), COLOUR.shape)


@pytest.mark.parametrize(
    ("name", "pixels", "encode"),
    [
        ("low.png", COLOUR, lambda pixels: png_stating(deep(pixels), 12)),
        ("low.png", GREY, lambda pixels: png_stating(deep(pixels, 10), 10)),
        ("high-and-dark.png", GREY // 32, lambda pixels: png_stating(deep(pixels) << 4, 12)),
        (
            "scaled-and-dark.png",
            GREY // 20,
            lambda pixels: png_stating((deep(pixels) * (65535 / 4095)).round().astype(np.uint16), 12),
        ),
        ("packed.tif", GREY, lambda pixels: imagecodecs.tiff_encode(deep(pixels), bitspersample=12)),
        ("tagged.tif", GREY, lambda pixels: tiff_stating(deep(pixels), 4095)),
        ("a.pgm", GREY, lambda pixels: netpbm(deep(pixels, 10), 1023)),
        ("a.ppm", COLOUR, lambda pixels: netpbm(deep(pixels), 4095)),
        ("a.jp2", COLOUR, lambda pixels: imagecodecs.jpeg2k_encode(deep(pixels), bitspersample=12, reversible=True)),
    ],
)
def test_the_depth_that_a_file_states_is_used(name, pixels, encode):
    save(name, encode(pixels))
    assert np.array_equal(stored()[0], as_rgb(pixels))


@pytest.mark.parametrize("pixels", [COLOUR, GREY])
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.png", imagecodecs.png_encode),
        ("a.tif", imagecodecs.tiff_encode),
        ("a.ppm", lambda values: netpbm(values, 65535)),
    ],
)
def test_a_set_that_states_nothing_needs_its_white_level(cli, name, encode, pixels):
    save(name, encode(deep(pixels)))
    output = cli("plap generate --dataset folder --root photos --skip-bad --out out", status=1)
    assert "--white-level" in output and "4095" in output and not Path("out").exists()
    assert np.array_equal(stored(white_level=4095)[0], as_rgb(pixels))


def test_a_hot_pixel_does_not_make_a_set_16_bit():
    values = deep(COLOUR // 2)
    values[3, 4] = 65535
    save("a.png", imagecodecs.png_encode(values))
    with pytest.raises(PlapError, match="--white-level"):
        stored()


def test_a_dark_file_is_16_bit_if_another_of_its_set_is():
    save("a-dark.png", imagecodecs.png_encode(deep(COLOUR // 40, 16)))
    save("b-bright.png", imagecodecs.png_encode(deep(COLOUR, 16)))
    assert np.array_equal(stored(), [COLOUR // 40, COLOUR])


def test_a_12_bit_file_among_16_bit_ones_is_named():
    save("clipped.png", imagecodecs.png_encode(deep(COLOUR.clip(0, 200) + np.uint8(55))))
    save("full.png", imagecodecs.png_encode(deep(COLOUR, 16)))
    with pytest.raises(PlapError, match=r"clipped\.png.*--white-level 4095"):
        stored()


def test_planes_rotation_and_alpha_in_deep_files():
    save("a.tif", imagecodecs.tiff_encode(np.moveaxis(deep(COLOUR, 16), 2, 0).copy(), planarconfig=2, photometric=2))
    save_image("photos/b.tif", deep(GREY, 16), orientation=6)
    opaque = GREY > 99
    save("c.png", imagecodecs.png_encode(deep(np.dstack([COLOUR, opaque * 255]), 16)))
    planes, turned, erased = stored()
    assert np.array_equal(planes, COLOUR) and np.array_equal(turned[..., 0], np.rot90(GREY, -1))
    assert np.array_equal(erased, COLOUR * opaque[..., None])


def test_floats_need_a_white_level():
    save("a.tif", imagecodecs.tiff_encode(GREY / np.float32(255)))
    with pytest.raises(PlapError, match="--white-level"):
        stored()
    assert np.array_equal(stored(white_level=1)[0], as_rgb(GREY))


def test_the_other_pages_of_a_tiff_are_counted(cli):
    save_image("photos/stack.tif", save_all=True, append_images=[Image.fromarray(noise(n)) for n in range(4)])
    output = cli("plap generate --dataset folder --root photos")
    assert "4 × page or frame after a file's first" in output and "stack.tif" in output
