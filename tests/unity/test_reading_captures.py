import json
from pathlib import Path

import numpy as np
import pytest

import plap
from datasets_on_disk import HEIGHT, WIDTH, files_in, rle_of, save_image, save_json
from plap import PlapError
from unity_captures import COLOURS, LEVELS, NAMES, SOLO, metric, picture, regions, save_legacy, save_mask, save_solo
from unity_tools import ingest_unity


def ingest(captures="solo", **options):
    return ingest_unity(captures, **{"order": LEVELS, "out": "out", "workers": 1} | options)["train"]


def assert_objects(sample, names=NAMES):
    assert [instance.category for instance in sample.instances] == names
    for number, instance in enumerate(sample.instances, 1):
        assert np.array_equal(instance.mask(), regions() == number)


def test_solo_without_metadata_keeps_its_bytes_and_drops_alpha():
    save_solo(sequences=11)
    shards = ingest()
    sample = shards[10]
    assert sample.id == "solo/sequence00010/step000/camera"
    assert_objects(sample)
    assert sample.image.data == Path("solo/sequence.10/step0.camera.png").read_bytes()
    assert [variant.severity for variant in sample.variants] == LEVELS[1:]
    assert np.array_equal(sample.variants[2].image.pixels(), picture(100, 3)[..., :3])


def test_any_number_of_workers_writes_the_same_bytes():
    save_solo(sequences=17)
    ingest(shard_size=4)
    ingest(shard_size=4, workers=2, out="other")
    assert files_in("out") == files_in("other")


def test_the_snake_case_dialect_joins_labels_from_the_boxes():
    def edit(frame, sequence, step):
        view = frame["captures"][0]
        view["intrinsic"] = view.pop("matrix")
        masks = view["annotations"][1]
        view["annotations"].append({"@type": SOLO + "BoundingBox2DAnnotation", "values": masks["instances"]})
        masks["instances"] = [{"instance_id": own["instanceId"], "rgba": own["color"]} for own in masks["instances"]]
        frame["metrics"] = [{"id": "count", "sensor_id": None, "values": {"labelId": 1, "count": 2}}]

    save_solo(edit=edit)
    assert_objects(ingest()[0])


def test_steps_without_captures_and_masks_without_objects():
    def edit(frame, sequence, step):
        if step == 0:
            del frame["captures"]
        elif sequence == 1:
            del frame["captures"][0]["annotations"][1]["instances"]

    save_json(save_solo(steps=5, edit=edit) / "metadata.json", {"totalSequences": 9})
    shards = ingest()
    assert [len(sample.instances) for sample in shards] == [3, 0]
    assert shards.manifest.counts.dropped == {"object missing from the label config": 3}


def test_a_frame_cut_short_by_a_crash_is_named():
    path = save_solo() / "sequence.1/step3.frame_data.json"
    path.write_text(path.read_text()[:50])
    with pytest.raises(PlapError, match=r"step3\.frame_data\.json"):
        ingest()
    shards = ingest(skip_bad=True)
    assert [len(sample.variants) for sample in shards] == [3, 2]
    assert shards.manifest.counts.dropped == {"unreadable frame file": 1}


def test_a_picture_cut_short_is_named():
    path = save_solo() / "sequence.1/step3.camera.png"
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(PlapError, match=r"step3\.camera\.png"):
        ingest()


def test_a_mask_whose_colours_were_converted_is_refused():
    for path in save_solo(sequences=1).glob("*/*masks.png"):
        save_mask(path, regions(), [[own[0] ^ 8, own[1], own[2], own[3]] for own in COLOURS])
    with pytest.raises(PlapError, match="none of its listed colours"):
        ingest()


def test_flip_turns_the_pictures_and_leaves_the_masks():
    save_solo()
    sample = ingest(flip=True)[0]
    assert_objects(sample)
    for step, own in enumerate((sample, *sample.variants)):
        assert np.array_equal(own.image.pixels(), picture(0, step)[::-1, :, :3])


@pytest.mark.parametrize(
    ("labels", "definitions", "names"),
    [("boxes", True, NAMES), ("info", True, NAMES), ("boxes", False, NAMES), (None, True, ["unlabelled"] * 3)],
)
def test_the_legacy_layout(labels, definitions, names):
    save_legacy(labels=labels, definitions=definitions)
    first, second = ingest("legacy", order="reference,severe")
    assert_objects(first, names)
    assert np.array_equal(second.variants[0].image.pixels(), picture(1, 1)[..., :3])
    if definitions:
        assert first.variants[0].lighting == {"metrics": {"Light intensity": [{"Intensity_A": 1}, {"Intensity_B": 1}]}}


@pytest.mark.parametrize("masked_once", [False, True])
def test_a_coco_export(masked_once):
    images, annotations = [], []
    for number in range(12):
        view, step = divmod(number, 4)
        save_image(f"export/images/camera_{number}.png", picture(view, step))
        images.append(
            {
                "id": number,
                "file_name": f"camera_{number}.png",
                "width": WIDTH,
                "height": HEIGHT,
                "view": view,
                "light": step,
            }
        )
        annotations += [
            {"image_id": number, "category_id": name, "segmentation": rle_of(regions(view) == region), "iscrowd": 1}
            for region, name in enumerate(NAMES, 1)
            if not (masked_once and step)
        ]
    document = {"images": images, "annotations": annotations, "categories": [{"id": n, "name": n} for n in set(NAMES)]}
    for name in ("instances", "bbox"):
        save_json(f"export/{name}.json", document)
    shards = ingest(
        "export", **({"order": None, "level_field": "light", "viewpoint_field": "view"} if masked_once else {})
    )
    assert_objects(shards[0])
    assert len(shards) == 3 and len(shards[0].objects) == 3
    assert np.array_equal(shards[2].variants[2].image.pixels(), picture(2, 3)[..., :3])


def test_a_capture_without_masks_names_the_labeler(cli):
    save_solo(edit=lambda frame, *_: frame["captures"][0].pop("annotations"))
    assert "Instance Segmentation Labeler" in cli("plap ingest-unity solo", status=1)


def test_a_folder_of_several_captures_or_of_none_says_so(cli):
    for name in ("solo", "solo_1"):
        save_solo(f"runs/{name}", sequences=1)
    assert "runs/solo_1" in cli("plap ingest-unity runs", status=1)
    assert "not a Unity capture" in cli("plap ingest-unity runs/solo/sequence.0", status=1)


def test_generate_relights_a_capture_that_has_no_pairs(cli):
    sun = [{"SceneLight-Sun": {"Intensity": 5}, "instances": []}]
    save_solo(moving=True, edit=lambda frame, *_: frame.update(metrics=[metric("metadata", sun)]))
    cli("plap generate --dataset unity --root solo --severity night --workers 1")
    shards = plap.open_shards("shards/unity-train")
    assert len(shards) == 8 and shards[0].variants[0].operations == ["night"]
    assert shards[0].metadata["lighting"] == {"metrics": {"SceneLight-Sun": {"Intensity": 5}}}
    assert_objects(shards[0])


def test_nulls_among_the_legacy_definitions():
    for path in save_legacy().glob("*/*_definitions.json"):
        table = json.loads(path.read_text())
        save_json(path, table | {path.stem: [None, *table[path.stem]]})
    assert_objects(ingest("legacy", order="reference,severe")[0])


def test_an_entry_in_the_backgrounds_colour_is_dropped_and_counted():
    def edit(frame, sequence, step):
        lost = {"instanceId": 255, "labelName": "lost", "color": [0, 0, 0, 255]}
        frame["captures"][0]["annotations"][1]["instances"].append(lost)

    shards = ingest(save_solo(sequences=1, edit=edit))
    assert_objects(shards[0])
    assert shards.manifest.counts.dropped == {"listed object in the background's colour": 1}
