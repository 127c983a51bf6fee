"""Captures as Perception writes them."""

import json
from pathlib import Path

import numpy as np

from datasets_on_disk import HEIGHT, WIDTH, noise, save_image, save_json

LEVELS = ["reference", "mild", "moderate", "severe"]
SOLO = "type.unity.com/unity.solo."
COLOURS = [[255, 0, 0, 255], [0, 0, 1, 254], [0, 0, 1, 255]]  # the last two differ only in alpha
NAMES = ["crate", "lamp", "crate"]


def regions(shift=0):
    labels = np.zeros((HEIGHT, WIDTH), int)
    labels[2:12, 2 + shift : 14 + shift], labels[14:30, 20:30], labels[14:30, 30:44] = 1, 2, 3
    return labels


def picture(viewpoint, step):
    """Brighter with each step, so that a guess from brightness would be wrong. Its alpha is not opaque."""
    return np.dstack([noise(viewpoint) // 8 * (step + 1), np.full((HEIGHT, WIDTH), 200, np.uint8)])


def save_mask(path, labels, colours=COLOURS):
    return save_image(path, np.array([[0, 0, 0, 255], *colours], np.uint8)[labels])


def metric(name, value):
    return {
        "@type": SOLO + "GenericMetric",
        "id": name,
        "sensorId": "",
        "values" if isinstance(value, list) else "value": value,
    }


def save_solo(root="solo", sequences=2, steps=4, cameras=("camera",), edit=None, moving=False, first_light=0):
    """Each sequence is one viewpoint. `edit(frame, sequence, step)` may change a frame before it is saved."""
    for sequence in range(sequences):
        for step in range(steps):
            folder, captures = Path(root, f"sequence.{sequence}"), []
            colours = COLOURS if (step + first_light) % 2 == 0 else COLOURS[::-1]  # respawned objects change colour
            for number, camera in enumerate(cameras):
                rgb = save_image(
                    folder / f"step{step}.{camera}.png", picture(10 * sequence + number, step + first_light)
                )
                mask = save_mask(folder / f"step{step}.{camera}.my masks.png", regions(number + moving * step), colours)
                instances = [
                    {"instanceId": n, "labelId": 1 + (name == "lamp"), "labelName": name, "color": colour}
                    for n, (name, colour) in enumerate(zip(NAMES, colours, strict=True), 1)
                ]
                semantic = {"@type": SOLO + "SemanticSegmentationAnnotation", "id": "instance segmentation"}
                masks = {"@type": SOLO + "InstanceSegmentationAnnotation", "id": "my masks", "filename": mask.name}
                captures.append(
                    {
                        "@type": SOLO + "RGBCamera",
                        "id": camera,
                        "filename": rgb.name,
                        "dimension": [float(WIDTH), float(HEIGHT)],
                        "position": [sequence + 1e-7 * step, 1.5, number],
                        "rotation": [0, 0, 0, (-1) ** step],
                        "projection": "Perspective",
                        "matrix": [1.3, 0, 0, 0, 1.7, 0, 0, 0, -1],
                        "annotations": [
                            semantic | {"filename": "x.png", "instances": [{}] * 9},
                            masks | {"instances": instances},
                        ],
                    }
                )
            frame = {"frame": 2 + sequence * steps + step, "sequence": sequence, "step": step, "captures": captures}
            if edit:
                edit(frame, sequence, step)
            save_json(folder / f"step{step}.frame_data.json", frame)
    return Path(root)


def playing(rig_file, scenes=("flat",)):
    """An edit that reports configs as our randomizer does."""
    configs = json.loads(Path(rig_file).read_text())["configs"]

    def edit(frame, sequence, step):
        config = configs[4 * sequence + step] | {"scene": scenes[sequence % len(scenes)]}
        frame["metrics"] = [metric("plap_lighting", json.dumps(config))]

    return edit


def save_legacy(root="legacy", labels="boxes", definitions=True):
    """Perception 0.9: the pose is the ego's, and mask entries have no label."""
    captures, metrics = [], []
    for sequence, guid in enumerate(["f-first", "a-second"]):
        for step in range(2):
            number = 2 * sequence + step
            save_image(f"{root}/RGBx/rgb_{number}.png", picture(sequence, step))
            save_mask(f"{root}/InstanceSegmentationy/Instance_{number}.png", regions())
            entries = [
                {"instance_id": n, "color": dict(zip("rgba", own, strict=True))} for n, own in enumerate(COLOURS)
            ]
            annotations = [
                {"values": [{"custom": 1}]},
                {
                    "annotation_definition": "m",
                    "filename": f"InstanceSegmentationy\\Instance_{number}.png",
                    "values": entries,
                },
            ]
            where = {"sequence_id": guid, "step": step, "capture_id": None}
            if labels == "boxes":
                boxes = [{"instance_id": n, "label_name": name} for n, name in enumerate(NAMES)]
                annotations.append({"annotation_definition": "b", "values": boxes})
            elif labels == "info":
                info = [{"instance_id": n, "label_id": 1 + (name == "lamp")} for n, name in enumerate(NAMES)]
                metrics.append(where | {"metric_definition": "info", "values": info})
            metrics += [where | {"metric_definition": "lux", "values": [{f"Intensity_{n}": step}]} for n in ("A", "B")]
            sensor = {
                "sensor_id": "cam",
                "translation": [0, 0, 0],
                "rotation": [0, 0, 0, 1],
                "camera_intrinsic": np.eye(3).tolist(),
            }
            ego = {"translation": [sequence, 0, 0], "rotation": [0, 0, 0, 1]}
            captures.append(
                where
                | {
                    "id": str(number),
                    "filename": f"RGBx/rgb_{number}.png",
                    "sensor": sensor,
                    "ego": ego,
                    "annotations": annotations,
                }
            )
    tables = {
        "captures_000": {"captures": captures[:3]},
        "captures_001": {"captures": captures[3:]},
        "metrics_000": {"metrics": metrics},
    }
    if definitions:
        spec = [{"label_id": 1, "label_name": "crate"}, {"label_id": 2, "label_name": "lamp"}]
        tables["annotation_definitions"] = {
            "annotation_definitions": [{"id": "m", "name": "instance segmentation", "spec": spec}]
        }
        tables["metric_definitions"] = {"metric_definitions": [{"id": "lux", "name": "Light intensity"}]}
    for name, table in tables.items():
        save_json(f"{root}/Datasetz/{name}.json", {"version": "0.0.1", **table})
    return Path(root)
