from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import plap
from datasets_on_disk import TRIANGLE, coco_document, darkened, noise, polygon_mask, save_export, save_image, scene
from plap import PlapError
from plap.pictures.alignment import misalignment
from plap.pictures.sheets import GAP, HEADER, TILE


@pytest.fixture(autouse=True)
def export():
    return save_export(coco_document(["a.jpg", "b é.jpg"]))


def ingest(**options):
    return plap.ingest_pairs("coco", root="export", out="out", workers=1, **options)["train"]


def test_folders_match_by_name_and_the_rest_is_reported(cli):
    night, dusk = save_image("night/a.png"), save_image("dusk/a.jpg")
    save_image("night/b é.JPG")
    save_image("night/stray.jpg")
    output = cli("plap ingest-pairs --dataset coco --root export --variant night=night --variant dusk=dusk --out out")
    assert "1 images are stored without a dusk photograph" in output and "1 × photograph without a reference" in output
    first, second = plap.open_shards("out")
    assert [(own.severity, own.image.data) for own in first.variants] == [
        ("dusk", dusk.read_bytes()),
        ("night", night.read_bytes()),
    ]
    assert np.array_equal(first.instances[0].mask(), polygon_mask([TRIANGLE])) and len(second.variants) == 1
    assert "3 variants are renders or photographs" in cli("plap verify out --redraw")


@pytest.mark.parametrize(
    "text",
    [
        "reference,variant,severity\na.jpg,shots/1.jpg,night\nb é,shots/2.jpg,3\na,shots/2.jpg,night\n",
        "\ufeffMy pairs;;\r\n\r\nSeverity ; Reference;Variant\r\n"
        "Night;a.jpg;shots\\1.jpg\r\n3.0;b é.jpg;shots\\2.jpg\r\n;;\r\n"
        "night;C:\\day\\a.jpg;shots/2.jpg",
    ],
)
def test_a_csv_lists_the_pairs(text):
    shots = [save_image(f"shots/{number}.jpg").read_bytes() for number in (1, 2)]
    Path("pairs.csv").write_text(text)
    found = [
        [(own.severity, own.index, own.image.data) for own in sample.variants] for sample in ingest(csv="pairs.csv")
    ]
    assert found == [[("night", 0, shots[0]), ("night", 1, shots[1])], [("severe", 0, shots[1])]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,night\na,b", "needs a header"),
        ("reference,variant,severity\n", "lists no pairs"),
        ("reference,variant,severity\nz.jpg,export/a.jpg,night", "line 2, names the reference 'z.jpg'"),
        ("reference,variant,severity\na.jpg,export/a.jpg", "line 2, needs"),
        ("reference,variant,severity\na.jpg,gone.jpg,night", r"missing file.*gone\.jpg"),
        ("reference,variant,severity\na.jpg,export/a.jpg,../up", "not a level"),
    ],
)
def test_a_wrong_csv_names_its_line(text, message):
    Path("pairs.csv").write_text(text)
    with pytest.raises(PlapError, match=message):
        ingest(csv="pairs.csv")


def test_a_photograph_of_another_size_cannot_share_masks():
    save_image("night/a.jpg", noise(0, 24, 16))
    with pytest.raises(PlapError, match="pair of different sizes"):
        ingest(variants={"night": "night"})


def test_a_labelled_set_alone_is_stored_and_evaluated(tiny_sam):
    import lca

    assert not ingest()[0].variants
    assert lca.evaluate("out", backbone=tiny_sam, image_size=128).distinct("condition") == ["clean"]


def test_namesakes_in_two_folders_and_the_reference_itself_are_no_counterparts():
    for site in ("north", "south"):
        save_image(f"night/{site}/a.jpg")
    for folder, message in (("night", "named like one reference"), ("export", "the reference itself")):
        with pytest.raises(PlapError, match=message):
            ingest(variants={"night": folder})


def test_a_variant_folder_inside_the_root_holds_no_references():
    save_image("export/night/a.jpg")
    shards = plap.ingest_pairs("folder", root="export", variants={"night": "export/night"})["train"]
    assert [(sample.id, len(sample.variants)) for sample in shards] == [("a", 1), ("b é", 0)]


def test_a_counterpart_with_another_rotation_is_not_turned_on_a_guess():
    save_image("night/a.png", noise(), orientation=3)
    with pytest.raises(PlapError, match="different EXIF rotations"):
        ingest(variants={"night": "night"})
    (variant,) = ingest(variants={"night": "night"}, exif_masks="upright")[0].variants
    assert np.array_equal(variant.image.pixels(), noise()[::-1, ::-1])


def test_rotations_can_be_vouched_for_in_a_folder_that_is_recognised():
    save_image("day/a.png", scene())
    save_image("night/a.png", np.ascontiguousarray(darkened(scene())[::-1, ::-1]), orientation=3)
    (sample,) = plap.ingest_pairs(root="day", variants={"night": "night"}, exif_masks="upright", out="out")["train"]
    assert np.array_equal(sample.variants[0].image.pixels(), darkened(scene()))


def ingest_scene(night, **options):
    save_image("day/a.jpg", scene())
    save_image("dark/a.png", darkened(night))
    return plap.ingest_pairs("folder", root="day", variants={"night": "dark"}, out="out", **options)["train"]


def test_a_very_dark_shot_with_a_lamp_and_a_passer_by_aligns():
    night = scene().astype(float)
    night[20:40, 250:280], night[120:220, 40:80] = 255 * 25, 0
    assert len(ingest_scene(night)[0].variants) == 1


@pytest.mark.parametrize(
    ("night", "message"),
    [
        (np.roll(scene(), (3, -7), (0, 1)), "shifted by about -7, 3 pixels"),
        (scene()[::-1, ::-1], "upside down"),
        (scene()[:, ::-1], "mirrored"),
        (np.asarray(Image.fromarray(scene()).resize((320, 240), box=(5, 4, 315, 236))), "zoomed|shifted"),
        (scene(1), "another scene"),
        (scene() * 0, "too dark to tell"),
    ],
)
def test_a_photograph_that_does_not_lie_on_its_reference_is_refused(night, message):
    with pytest.raises(PlapError, match=message):
        ingest_scene(night)
    assert ingest_scene(night, check_alignment=False)[0].variants


def test_the_preview_shows_a_shift_however_dark_the_photograph():
    fringes = []
    for shift in (0, 9):
        shards = ingest_scene(np.roll(scene(), shift, 1), check_alignment=False, overwrite=True)
        tile = np.asarray(Image.open(plap.preview(shards)), float)[HEADER:, GAP + 3 * (TILE + GAP) :][:240, :320]
        assert tile[..., 1].mean() > 100
        fringes.append(np.abs(tile[..., 0] - tile[..., 1]).mean())
    assert fringes[1] > 1.3 * fringes[0]


def test_a_cameras_timestamp_does_not_make_two_scenes_one():
    pictures = [Image.fromarray(scene(seed, 640, 480)) for seed in (0, 1)]
    for picture in pictures:
        ImageDraw.Draw(picture).rectangle([0, 446, 640, 480], "black")
        ImageDraw.Draw(picture).text((9, 455), "CAM 1  2026-03-14", "white")
    assert "another scene" in misalignment(*map(np.asarray, pictures))


def test_a_panorama_is_checked_too():
    assert misalignment(scene(0, 1600, 200), scene(0, 1600, 200)[::-1, ::-1]) == "is upside down"
