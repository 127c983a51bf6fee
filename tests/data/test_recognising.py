"""`--root` alone: folders, zips and videos."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import plap
from datasets_on_disk import darkened, files_in, generated, noise, save_export, save_image, save_video, scene
from plap.errors import PlapError
from plap.writing import workers


def save_masks(images="images", masks="masks", name="a"):
    save_image(f"export/{images}/{name}.jpg")
    save_image(f"export/{masks}/{name}.png", np.pad(np.ones((8, 8), np.uint8), ((4, 20), (4, 36))))


def test_each_format_is_recognised():
    save_export(root="coco")
    save_masks()
    save_image("photos/day/a.jpg")
    Path("photos/README.txt").write_text("Ours.")
    names = [generated(None, root, out=f"out/{root}").manifest.dataset for root in ("coco", "export", "photos")]
    assert names == ["coco", "masks", "folder"]


def test_where_several_fit_the_message_lists_them():
    save_export()
    Path("export/a.txt").write_text("0 0.1 0.1 0.9 0.1 0.5 0.9")
    with pytest.raises(PlapError, match="--dataset:\n  coco\n  yolo"):
        generated(None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "VIA.*COCO format"),
        ("ann/a.jpg.json", '{"objects": [{"classTitle": "leaf"}]}', "Supervisely.*Export to COCO"),
        ("annotations.xml", "<annotations><meta></meta><image name='a.jpg'/></annotations>", "CVAT XML.*COCO 1.0"),
        ("a.xml", "<annotation><object><bndbox/></object></annotation>", "VOC file of boxes"),
        ("mine.csv", "a.jpg,1,2,3,4", "may be labels(.|\n)*--dataset folder"),
    ],
)
def test_labels_that_cannot_be_read_are_named_and_never_passed_over(name, text, message):
    save_image("export/img/a.jpg")
    Path("export", name).parent.mkdir(exist_ok=True)
    Path("export", name).write_text(text)
    with pytest.raises(PlapError, match=message):
        generated(None)


@pytest.mark.parametrize("pattern", ["{split}/{kind}", "{kind}/{split}"])
def test_mask_folders_keep_their_splits(pattern):
    for split, name in (("train", "a"), ("valid", "b")):
        save_masks(*(pattern.format(split=split, kind=kind) for kind in ("images", "masks")), name)
    assert [[own.id for own in generated(None, split=split, out=split)] for split in ("train", "val")] == [["a"], ["b"]]


def test_a_smoothly_resized_mask_is_not_read_as_a_hundred_objects():
    save_masks()
    y, x = np.ogrid[:128, :192]
    disc = Image.fromarray(np.uint8(255 * (np.hypot(x - 90, y - 60) < 50)))
    save_image("export/masks/a.png", disc.resize((48, 32), Image.Resampling.BILINEAR))
    with pytest.raises(PlapError, match="blurred edges"):
        generated(None)


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_zip_gives_the_bytes_of_its_folder(separator):
    save_masks(name="é")
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.writestr("__MACOSX/._mine", "litter")
        for name, data in files_in("export").items():
            archive.writestr(f"mine/{name}".replace("/", separator), data)
    generated(None, "export.zip", out="zipped")
    generated(None)
    assert files_in("zipped") == files_in("out")


def test_a_bad_zip_is_a_message_and_writes_nothing_outside(monkeypatch):
    save_export()
    data = Path(shutil.make_archive("export", "zip", "export")).read_bytes()
    Path("cut.zip").write_bytes(data[:-30])
    with pytest.raises(PlapError, match="Cannot unpack"):
        generated(None, "cut.zip")

    Path("scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("scratch").absolute()))
    with zipfile.ZipFile("export.zip", "a") as archive:
        archive.writestr("../../outside.md", "text")
    assert len(generated(None, "export.zip")) == 1 and not list(Path("scratch").iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(9, 0, 9))
    with pytest.raises(PlapError, match="unpacks to"):
        generated(None, "export.zip")


def test_every_nth_frame_upright():
    frames = [scene(seed, 64, 48) for seed in range(7)]
    save_video("clip.mp4", frames, rotation=90)
    samples = list(generated(None, "clip.mp4", every=3))
    assert [sample.id for sample in samples] == ["clip-000000", "clip-000003", "clip-000006"]
    assert np.abs(samples[1].image.pixels().astype(int) - np.rot90(frames[3], -1)).mean() < 12


def test_a_recorder_s_half_width_frames_are_widened():
    shown = scene(0, 64, 48).repeat(2, 1)
    save_video("clip.mp4", [np.ascontiguousarray(shown[:, ::2])], pixel_aspect=2)
    (sample,) = generated(None, "clip.mp4")
    assert (sample.width, sample.height) == (128, 48)
    assert np.abs(sample.image.pixels().astype(int) - shown).mean() < 14


def test_a_zip_s_names_in_an_unstated_code_page_are_not_guessed():
    save_masks(name="cafX")
    data = Path(shutil.make_archive("export", "zip", "export")).read_bytes()
    Path("export.zip").write_bytes(data.replace(b"cafX", "café".encode("cp850")))
    with pytest.raises(PlapError, match="code page"):
        generated(None, "export.zip")


def test_a_clip_stays_on_one_side_and_a_bad_one_can_be_skipped():
    for clip in range(4):
        save_video(f"clips/{clip}.mp4", [noise(10 * clip + frame, 64, 48) for frame in range(3)])
    Path("clips/cut.mp4").write_bytes(Path("clips/0.mp4").read_bytes()[:300])
    options = {"root": "clips", "val_fraction": 0.5, "workers": 1, "severity": 1}
    with pytest.raises(PlapError, match=r"cut\.mp4"):
        plap.generate(**options)
    train, val = ({key.id[0] for key in shards.index()} for shards in plap.generate(skip_bad=True, **options).values())
    assert train and val and sorted([*train, *val]) == ["0", "1", "2", "3"]


def test_max_size_shrinks_pictures_and_masks_together():
    pixels, labels = np.full((300, 400, 3), 90, np.uint8), np.zeros((300, 400), np.uint8)
    labels[40:200, 100:400], labels[290, 5] = 1, 2
    pixels[labels == 1] = 250
    save_image("export/images/a.jpg", pixels)
    save_image("export/masks/a.png", labels)
    (sample,) = shards = generated(None, max_size=100)
    assert (sample.width, sample.height, sample.variants[0].image.pixels().shape) == (100, 75, (75, 100, 3))
    assert np.array_equal(sample.instances[0].mask(), sample.image.pixels()[..., 0] > 170)
    assert shards.manifest.counts.dropped == {"object too small for --max-size": 1}
    assert plap.verify(shards, redraw=True, workers=1).redrawn == 1


def test_dark_photographs_get_a_warning(cli):
    save_image("day/a.png", scene())
    save_image("night/a.png", darkened(scene()))
    assert "dark already" not in cli("plap generate --root day --out a")
    assert "dark already" in cli("plap generate --root night --out b")


def test_default_workers_fit_the_memory(cli, monkeypatch):
    save_image("photos/a.png", np.full((1500, 2000, 3), 128, np.uint8))
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(workers, "host_memory", lambda: 2e9)
    assert "Using 2 of the 8 cores" in cli("plap generate --root photos --severity dusk --out a")
    assert "Using 4 of the 8 cores" in cli("plap generate --root photos --severity dusk --store recipes --out b")
    assert "cores" not in cli("plap generate --root photos --severity 1 --workers 8 --out c")


@pytest.mark.parametrize("paint", [0, 255])
def test_a_mask_painted_on_transparency(paint):
    save_masks()
    layer = np.full((32, 48, 4), [paint, paint, paint, 0], np.uint8)
    layer[4:9, 4:9, 3] = 255
    save_image("export/masks/a.png", layer)
    assert [own.rle.box for own in generated(None)[0].instances] == [(4, 4, 5, 5)]


def test_masks_among_the_photographs_are_not_relit():
    save_masks(".", ".")
    with pytest.raises(PlapError, match="may be labels"):
        generated(None)
