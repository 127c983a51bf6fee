"""What a file holds beside its visible pixels must not reach shards."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

import plap
from datasets_on_disk import SECRET, files_in, generated, noise, save_image, save_with_metadata
from plap import PlapError
from plap.pictures.metadata import strip_metadata


@pytest.mark.parametrize("layout", ["parquet", "coco"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {}), ("a.jpg", {"progressive": True}), ("a.jpg", {"restart_marker_rows": 1}), ("a.png", {})],
)
def test_metadata_is_stripped_without_coding_the_picture_again(layout, name, options):
    save_with_metadata(f"photos/{name}", noise(), **options)
    (sample,) = generated("folder", "photos", format=layout)
    assert sample.image.data == save_image(name, noise(), **options).read_bytes()
    assert SECRET not in b"".join(files_in("out").values())


def test_metadata_is_kept_when_asked(cli):
    path = save_with_metadata("photos/a.jpg", noise())
    cli("plap generate --dataset folder --root photos --keep-metadata --out out")
    stored = plap.open_shards("out")[0].image.data
    assert stored == path.read_bytes() and Image.open(io.BytesIO(stored)).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert "keep_metadata" in cli("plap generate --dataset folder --root photos --out out", status=1)


def test_the_counterparts_of_pairs_are_stripped_too():
    save_image("day/a.jpg", noise())
    for level, name in (("dusk", "a.jpg"), ("night", "a.png")):
        save_with_metadata(f"{level}/{name}", noise() // 4)
    plap.ingest_pairs("folder", root="day", variants={"dusk": "dusk", "night": "night"}, out="out")
    assert SECRET not in b"".join(files_in("out").values())


def test_a_phones_second_picture_goes_and_the_colour_profile_stays():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    second = Image.fromarray(noise(1))
    both = save_image("a.jpg", noise(), format="MPO", save_all=True, append_images=[second], icc_profile=profile)
    alone = save_image("b.jpg", noise(), icc_profile=profile)
    assert strip_metadata(both.read_bytes()) == alone.read_bytes()


def test_text_after_a_pngs_pixels_goes_too():
    plain = save_image("a.png").read_bytes()
    late = io.BytesIO()
    PngImagePlugin.putchunk(late, b"tEXt", b"Comment\0" + SECRET)
    assert strip_metadata(plain[:-12] + late.getvalue() + plain[-12:]) == plain


def erased(mode):
    """A picture whose left half is transparent and still holds its colours."""
    alpha = np.full(noise().shape[:2], 255, np.uint8)
    alpha[:, :24] = 0
    image = Image.fromarray(np.dstack([noise(), alpha]))
    return image.quantize(200) if mode == "P" else image.convert(mode)


@pytest.mark.parametrize(("mode", "name"), [("RGBA", "a.png"), ("LA", "a.png"), ("P", "a.png"), ("RGBA", "a.tif")])
def test_what_was_erased_to_transparency_stays_erased(mode, name):
    save_image(f"photos/{name}", erased(mode))
    pixels = generated("folder", "photos")[0].image.pixels()
    assert not pixels[:, :24].any()
    assert np.array_equal(pixels[:, 24:], np.asarray(erased(mode).convert("RGB"))[:, 24:])


def test_it_stays_erased_in_a_counterpart():
    save_image("day/a.png", noise())
    save_image("night/a.png", erased("RGBA"))
    (sample,) = plap.ingest_pairs("folder", root="day", variants={"night": "night"})["train"]
    assert not np.asarray(Image.open(io.BytesIO(sample.variants[0].image.data)).convert("RGB"))[:, :24].any()


def test_a_wholly_transparent_picture_is_not_stored_as_black():
    save_image("photos/a.png", np.dstack([noise(), np.zeros((32, 48), np.uint8)]))
    with pytest.raises(PlapError, match="alpha of 0 everywhere"):
        generated("folder", "photos")
    assert not Path("out/manifest.json").exists()
