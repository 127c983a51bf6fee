"""Masks from the ONNX graphs beside this file. It needs only NumPy, Pillow and onnxruntime.

python segment.py photo.jpg                         # With a detector.
python segment.py photo.jpg --box 120,80,400,360
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

PROMPTS_AT_A_TIME = 8


class Found(NamedTuple):
    name: str
    score: float
    box: list[float]
    """Left, top, right, bottom."""
    mask: np.ndarray
    """H x W bool."""


class Runner:
    def __init__(self, folder: str | Path = Path(__file__).parent, providers: list[str] | None = None) -> None:
        self.how = json.loads(Path(folder, "preprocessing.json").read_text("utf-8"))
        names = ["exposure", "encoder", "decoder", *["detector"] * ("detector" in self.how)]
        self.graphs = {
            name: onnxruntime.InferenceSession(
                Path(folder, f"{name}.onnx"), providers=providers or ["CPUExecutionProvider"]
            )
            for name in names
        }

    def __call__(self, image: Image.Image, boxes: Any = None, min_score: float = 0.5) -> list[Found]:
        """An object for each of the N x 4 boxes, or without them for each that the detector finds."""
        if image.mode.startswith(("I", "F")):
            raise ValueError("Scale the picture to 8 bits first, by its camera's white level.")
        image = ImageOps.exif_transpose(image).convert("RGB")
        if boxes is None:
            names, scores, boxes = self.detect(image, min_score)
            masks, _ = self.segment(image, boxes)
        else:
            masks, scores = self.segment(image, boxes := np.reshape(boxes, (-1, 4)))
            names = ["object"] * len(boxes)
        return list(map(Found, names, scores, boxes.tolist(), masks))

    def detect(self, image: Image.Image, min_score: float) -> tuple[list[str], list[float], np.ndarray]:
        how = self.how["detector"]
        size: Any = how["width"], how["height"]
        if how["keeps_aspect"]:
            scale = min(how["height"] / min(image.size), how["width"] / max(image.size))
            size = tuple(max(32, int(side * scale + 1e-6)) for side in image.size)
        resized = self.brighten(image).resize(size, Image.Resampling.BILINEAR)
        fractions, scores, labels = self.graphs["detector"].run(None, {"image": np.asarray(resized)})
        names = np.array(how["classes"])[labels]
        is_kept = (scores >= min_score) & (names != "N/A") & (fractions[:, 2:] > fractions[:, :2]).all(1)
        return names[is_kept].tolist(), scores[is_kept].tolist(), fractions[is_kept] * (image.size * 2)

    def brighten(self, image: Image.Image) -> Image.Image:
        # A large photograph is judged shrunk, which averages the noise out of its highlights.
        reduced = image.reduce(max(1, min(max(image.size) // 1024, *image.size)))
        (curve,) = self.graphs["exposure"].run(None, {"image": np.asarray(reduced)})
        return image.point(curve.astype(int).tolist() * 3)

    def segment(self, image: Image.Image, boxes: np.ndarray) -> tuple[list[np.ndarray], list[float]]:
        """Each box's mask and predicted IoU."""
        if not len(boxes):
            return [], []
        how, own = self.how, np.array(image.size)
        scale = how["size"] / (own if how["resize"] == "stretch" else own.max())
        size = np.maximum((own * scale + 0.5).astype(int), 1)
        resized = image.resize(tuple(size), Image.Resampling.BILINEAR)
        encoder, decoder, side = self.graphs["encoder"], self.graphs["decoder"], how["mask_input_size"]
        outputs = encoder.run(
            None, {"image": np.asarray(resized if how["encoder_brightens"] else self.brighten(resized))}
        )
        feed = {output.name: value for output, value in zip(encoder.get_outputs(), outputs, strict=True)}
        feed |= {"mask_input": np.zeros((1, 1, side, side), np.float32), "has_mask_input": np.zeros(1, np.float32)}
        if any(given.name == "orig_im_size" for given in decoder.get_inputs()):
            feed["orig_im_size"] = np.array([2, 2], np.int64)  # Only the low-resolution masks are used here.

        labels = [2, 3, -1] if how["padding_point_after_box"] else [2, 3]
        points = np.pad(boxes.reshape(-1, 2, 2) * size / own, [(0, 0), (0, len(labels) - 2), (0, 0)]).astype(np.float32)
        masks, scores = [], []
        for chunk in np.split(points, range(PROMPTS_AT_A_TIME, len(points), PROMPTS_AT_A_TIME)):
            prompts = {"point_coords": chunk, "point_labels": np.tile(labels, (len(chunk), 1)).astype(np.float32)}
            ious, logits = decoder.run(["iou_predictions", "low_res_masks"], feed | prompts)
            scores += ious[:, 0].tolist()
            for low_res in logits[:, 0]:
                # The logits cover the model's whole square, at a quarter of its size.
                restored = Image.fromarray(low_res).resize(
                    image.size, Image.Resampling.BILINEAR, (0, 0, size[0] / 4, size[1] / 4)
                )
                masks.append(np.asarray(restored) > 0)
        return masks, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--box", action="append", type=lambda text: [float(part) for part in text.split(",")])
    parser.add_argument("--min-score", type=float, default=0.5)
    parser.add_argument("--out", type=Path, help="a new folder for the masks, as PNG files")
    options = parser.parse_args()
    runner = Runner()
    if not options.box and "detector" not in runner.graphs:
        parser.error("This export has no detector, so give a --box.")
    objects = runner(Image.open(options.photo), options.box, options.min_score)
    if options.out:
        options.out.mkdir(parents=True)
    for number, found in enumerate(objects):
        print(json.dumps({"name": found.name, "score": found.score, "box": found.box, "area": int(found.mask.sum())}))
        if options.out:
            Image.fromarray(found.mask).save(options.out / f"{number}.png")


if __name__ == "__main__":
    main()
