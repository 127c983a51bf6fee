"""VOC and Cityscapes, whose masks are pictures."""

import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from cityscapesscripts.helpers.labels import labels as cityscapes_labels
from PIL import Image

import plap
from datasets_on_disk import HEIGHT, WIDTH, coco_document, generated, noise, save_image, save_json
from plap import PlapError
from plap.sources import cityscapes, download

OBJECTS = np.zeros((HEIGHT, WIDTH), np.uint8)
OBJECTS[2:12, 2:12], OBJECTS[15:30, 20:40], OBJECTS[12:14] = 1, 2, 255


def paletted(values):
    image = Image.fromarray(values)
    image.putpalette(bytes(index % 256 for index in range(768)))
    return image


def save_voc(base, names=("a",), classes=(12, 9), lists=True):
    class_map = np.select([OBJECTS == 1, OBJECTS == 2], classes, OBJECTS.astype(int)).astype(np.uint8)
    for name in names:
        save_image(f"{base}/JPEGImages/{name}.jpg")
        save_image(f"{base}/SegmentationObject/{name}.png", paletted(OBJECTS))
        save_image(f"{base}/SegmentationClass/{name}.png", paletted(class_map))
    if lists:
        Path(f"{base}/ImageSets/Segmentation").mkdir(parents=True)
        for split, own in (("train", names[:1]), ("val", names[1:]), ("trainval", names)):
            Path(f"{base}/ImageSets/Segmentation/{split}.txt").write_text("\r\n".join([*own, ""]))


def test_voc_works_as_typed_beside_a_devkit(cli):
    save_voc("VOCdevkit/VOC2012", ["a", "b"])
    cli("plap generate --dataset voc --severity 3")
    (sample,) = plap.open_shards("shards/voc-train")
    assert [own.category for own in sample.instances] == ["dog", "chair"]
    assert np.array_equal(sample.instances[1].mask(), OBJECTS == 2)
    assert np.array_equal(sample.ignore.decode(), OBJECTS == 255)
    assert [variant.severity for variant in sample.variants] == ["severe"]


def test_without_the_data_it_says_where_it_looked_and_how_to_get_it(cli, monkeypatch):
    monkeypatch.setenv("PLAP_DATA", "disk")
    output = cli("plap generate --dataset voc --severity 3", status=1)
    assert str(Path("data").absolute()) in output and str(Path("disk").absolute()) in output and "--download" in output
    save_voc("disk/voc/VOCdevkit/VOC2012")
    cli("plap generate --dataset voc --severity 3")


def test_labelmes_folders_have_no_lists_and_their_own_names():
    save_voc("export", ["a", "b"], classes=(2, 1), lists=False)
    save_image("export/JPEGImages/unlabelled.jpg")
    Path("export/class_names.txt").write_text("_background_\nweed\nmaïs\n", "utf-8-sig")
    shards = generated("voc")
    assert [[own.category for own in sample.instances] for sample in shards] == [["maïs", "weed"]] * 2
    assert shards.manifest.counts.dropped == {"image without a mask file": 1}


def test_cvats_folders_have_rgb_masks_and_a_label_map():
    save_image("export/JPEGImages/a.jpg")
    for folder, colours in (("Object", [(128, 0, 0), (0, 128, 0)]), ("Class", [(9, 8, 7), (250, 50, 83)])):
        save_image(f"export/Segmentation{folder}/a.png", np.array([(0, 0, 0), *colours], np.uint8)[OBJECTS % 255])
    Path("export/labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncar:250,50,83::\nbus:9,8,7::"
    )
    (sample,) = generated("voc")
    masks = {own.category: own.mask() for own in sample.instances}
    assert np.array_equal(masks["bus"], OBJECTS == 1) and np.array_equal(masks["car"], OBJECTS == 2)


def test_a_class_with_no_name_is_refused():
    save_voc("export", classes=(40, 1))
    with pytest.raises(PlapError, match=r"class_names\.txt"):
        generated("voc")


def test_255_is_void_only_where_it_can_be():
    save_voc("export")
    save_image("export/SegmentationObject/unlisted.png")
    many = np.arange(1, HEIGHT * WIDTH + 1, dtype=np.uint16).reshape(HEIGHT, WIDTH).clip(0, 300)
    save_image("export/SegmentationObject/a.png", many)
    save_image("export/SegmentationClass/a.png", np.ones_like(OBJECTS))
    counts = generated("voc").manifest.counts
    assert (counts.instances, counts.dropped) == (300, {"mask file in no list under ImageSets": 1})
    save_image("export/SegmentationObject/a.png", (OBJECTS > 0) * np.uint8(255))
    with pytest.raises(PlapError, match="only void"):
        generated("voc", out="other")


def test_voc_masks_turn_with_their_photograph():
    save_voc("export")
    save_image("export/JPEGImages/a.jpg", noise(), orientation=6)
    assert np.array_equal(generated("voc")[0].instances[0].mask(), np.rot90(OBJECTS == 1, -1))


def test_cityscapes_tables_are_the_publishers():
    scored = {own.id: own.name for own in cityscapes_labels if own.hasInstances and not own.ignoreInEval}
    assert scored == cityscapes.CLASSES
    assert {own.id for own in cityscapes_labels if own.ignoreInEval and own.id >= 0} == cityscapes.VOID


def test_cityscapes_instances_groups_and_void():
    ids = np.full((HEIGHT, WIDTH), 7, np.uint16)
    ids[:4], ids[4:8], ids[8:12], ids[12:16], ids[16:20], ids[20:24] = 26000, 26001, 33002, 24, 29000, 1
    save_image("cityscapes/leftImg8bit/val/ulm/ulm_000001_000019_leftImg8bit.png")
    save_image("cityscapes/gtFine_trainvaltest/gtFine/val/ulm/ulm_000001_000019_gtFine_instanceIds.png", ids)
    shards = generated("cityscapes", None, split="val")
    (sample,) = shards
    assert sample.id == "ulm_000001_000019"
    found = [(own.category, own.is_crowd, set(ids[own.mask()])) for own in sample.instances]
    assert found == [
        ("person", True, {24}),
        ("car", False, {26000}),
        ("car", False, {26001}),
        ("bicycle", False, {33002}),
    ]
    assert np.array_equal(sample.ignore.decode(), np.isin(ids, [1, 29000]))
    assert shards.manifest.counts.dropped == {"instance outside the 8 classes": 1}


@pytest.fixture
def publisher(monkeypatch):
    """A local server in the publishers' place. Calling it lists an archive of a folder."""
    Path("served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path("served").absolute())
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(download, "ARCHIVES", {})

    def publish(dataset, folder, kind, checksum=None):
        path = Path(shutil.make_archive(f"served/{folder}", kind, folder))
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        archive = download.Archive(url, f"md5:{checksum or hashlib.md5(path.read_bytes()).hexdigest()}")
        download.ARCHIVES.setdefault((dataset, "train"), []).append(archive)
        return path

    yield publish
    server.shutdown()
    server.server_close()


def test_download_fetches_voc_once(cli, publisher):
    save_voc("upstream/VOCdevkit/VOC2012")
    archive = publisher("voc", "upstream", "tar")
    cli("plap generate --dataset voc --download")
    archive.unlink()
    assert "already complete" in cli("plap generate --dataset voc --download")
    assert "already complete" in cli("plap generate --dataset voc")


def test_download_unpacks_cocos_two_archives_together(cli, publisher):
    save_json("labels/annotations/instances_train2017.json", coco_document())
    save_image("photos/train2017/a.jpg")
    for folder in ("labels", "photos"):
        publisher("coco", folder, "zip")
    cli("plap generate --dataset coco --download")
    assert len(plap.open_shards("shards/coco-train")) == 1


def test_a_wrong_checksum_unpacks_nothing(cli, publisher):
    save_voc("upstream/VOCdevkit/VOC2012")
    publisher("voc", "upstream", "tar", checksum="0" * 32)
    assert "does not match" in cli("plap generate --dataset voc --download", status=1)
    assert not list(Path("data/voc").iterdir())


def test_a_download_never_replaces_a_file_that_was_edited(cli, publisher):
    save_voc("upstream/VOCdevkit/VOC2012")
    publisher("voc", "upstream", "tar")
    shutil.copytree("upstream", "data/voc")
    edited = save_image("data/voc/VOCdevkit/VOC2012/SegmentationObject/a.png", OBJECTS // 2)
    before = edited.read_bytes()
    assert "SegmentationObject/a.png" in cli("plap generate --dataset voc --download", status=1)
    assert edited.read_bytes() == before
