"""Masks from the ONNX graphs beside this file. It needs only NumPy, Pillow and onnxruntime.

python segment.py photo.jpg                         # With a detector.
python segment.py photo.jpg --box 120,80,400,360
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from lca.modeling.windows import Boxes, Window, merge_tiles, plan_tiles, plan_windows

PROMPTS_AT_A_TIME = 8
BILINEAR = Image.Resampling.BILINEAR


class Found(NamedTuple):
    name: str
    score: float
    box: list[float]
    """Left, top, right, bottom."""
    patch: np.ndarray
    """The mask within `window`. It is empty everywhere else."""
    window: Window
    picture_size: tuple[int, int]

    @property
    def mask(self) -> np.ndarray:
        """H x W bool."""
        mask = np.zeros(self.picture_size, bool)
        mask[self.window.slices] = self.patch
        return mask


class Runner:
    def __init__(self, folder: str | Path = Path(__file__).parent, providers: list[str] | None = None) -> None:
        self.config = json.loads(Path(folder, "preprocessing.json").read_text("utf-8"))
        names = ["exposure", "encoder", "decoder"]
        if "detector" in self.config:
            names.append("detector")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # A CPU warns of every float16 constant that it cannot fold.
        providers = providers or ["CPUExecutionProvider"]
        self.graphs = {
            name: onnxruntime.InferenceSession(Path(folder, f"{name}.onnx"), options, providers) for name in names
        }

    def __call__(self, image: Image.Image, boxes: Any = None, min_score: float = 0.5) -> list[Found]:
        """An object for each of the N x 4 boxes, or without them for each that the detector finds."""
        if image.mode.startswith(("I", "F")):
            raise ValueError("Scale the picture to 8 bits first, by its camera's white level.")
        image = ImageOps.exif_transpose(image).convert("RGB")
        if boxes is not None:
            return self.segment(image, np.reshape(boxes, (-1, 4)))
        corners, scores, labels = self.detect(image, min_score)
        names = [self.config["detector"]["classes"][label] for label in labels]
        objects = zip(self.segment(image, corners), names, scores.tolist(), strict=True)
        return [found._replace(name=name, score=score) for found, name, score in objects]

    def tone_curve(self, image: Image.Image) -> list[int]:
        """For `Image.point`. It changes nothing in a picture that is not dark all over."""
        (curve,) = self.graphs["exposure"].run(None, {"image": np.asarray(image)})
        return curve.astype(int).tolist() * 3

    def detect(self, image: Image.Image, min_score: float) -> Boxes:
        # A large photograph is judged shrunk, which averages the noise out of its highlights.
        reduced = image.reduce(max(1, min(max(image.size) // 1024, *image.size)))
        image = image.point(self.tone_curve(reduced))
        size, input_size = (image.height, image.width), max(self._detector_size(image))
        tiles = plan_tiles(size, input_size)
        found = [self._detect_once(_crop(image, tile), min_score) for tile in tiles]
        return merge_tiles(tiles, found, size)

    def _detector_size(self, image: Image.Image) -> Any:
        sizing = self.config["detector"]
        if not sizing["keeps_aspect"]:
            return sizing["width"], sizing["height"]
        scale = min(sizing["height"] / min(image.size), sizing["width"] / max(image.size))
        return tuple(max(32, int(side * scale + 1e-6)) for side in image.size)

    def _detect_once(self, image: Image.Image, min_score: float) -> Boxes:
        resized = image.resize(self._detector_size(image), BILINEAR)
        fractions, scores, labels = self.graphs["detector"].run(None, {"image": np.asarray(resized)})
        is_named = np.array(self.config["detector"]["classes"])[labels] != "N/A"
        has_area = (fractions[:, 2:] > fractions[:, :2]).all(1)
        corners = fractions * np.array(image.size * 2, np.float32)
        return Boxes(corners, scores, labels).rows((scores >= min_score) & is_named & has_area)

    def segment(self, image: Image.Image, corners: np.ndarray) -> list[Found]:
        """Each box's mask, scored by its predicted IoU."""
        if not len(corners):
            return []
        size, found = (image.height, image.width), {}
        curve = self.tone_curve(self._resized(image))
        for window, rows in plan_windows(corners, size, self.config["size"]):
            resized = self._resized(_crop(image, window))
            if window.size != size or not self.config["encoder_brightens"]:
                resized = resized.point(curve)
            scale = np.divide(resized.size, window.size[::-1])
            points = (corners[rows].reshape(-1, 2, 2) - [window.left, window.top]) * scale
            for row, (score, logits) in zip(rows, self._decode(resized, points), strict=True):
                # The logits cover the model's whole square, at a quarter of its size.
                patch, place = _restore(logits, window, scale / 4)
                found[row] = Found("object", score, corners[row].tolist(), patch, place, size)
        return [found[row] for row in range(len(corners))]

    def _resized(self, image: Image.Image) -> Image.Image:
        sides = np.array(image.size)
        scale = self.config["size"] / (sides if self.config["resize"] == "stretch" else sides.max())
        return image.resize(np.maximum((sides * scale + 0.5).astype(int), 1).tolist(), BILINEAR)

    def _decode(self, resized: Image.Image, points: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        """The predicted IoU and the low-resolution logits for each of N x 2 x 2 corners."""
        encoder, decoder, side = self.graphs["encoder"], self.graphs["decoder"], self.config["mask_input_size"]
        features = encoder.run(None, {"image": np.asarray(resized)})
        feed = {output.name: value for output, value in zip(encoder.get_outputs(), features, strict=True)}
        feed |= {"mask_input": np.zeros((1, 1, side, side), np.float32), "has_mask_input": np.zeros(1, np.float32)}
        if any(given.name == "orig_im_size" for given in decoder.get_inputs()):
            feed["orig_im_size"] = np.array([2, 2], np.int64)  # Only the low-resolution masks are used here.

        labels = [2, 3, -1] if self.config["padding_point_after_box"] else [2, 3]
        points = np.pad(points, [(0, 0), (0, len(labels) - 2), (0, 0)]).astype(np.float32)
        for chunk in np.split(points, range(PROMPTS_AT_A_TIME, len(points), PROMPTS_AT_A_TIME)):
            prompts = {"point_coords": chunk, "point_labels": np.tile(labels, (len(chunk), 1)).astype(np.float32)}
            ious, logits = decoder.run(["iou_predictions", "low_res_masks"], feed | prompts)
            yield from zip(ious[:, 0].tolist(), logits[:, 0], strict=True)


def _crop(image: Image.Image, window: Window) -> Image.Image:
    return image.crop((window.left, window.top, window.left + window.width, window.top + window.height))


def _restore(logits: np.ndarray, window: Window, scale: np.ndarray) -> tuple[np.ndarray, Window]:
    """The mask at the picture's scale, drawn only around its positive logits, and where in the picture that is."""
    positive = np.argwhere(logits.T > 0)
    limits = np.array(window.size[::-1])
    first, last = (positive.min(0) - 1, positive.max(0) + 2) if len(positive) else (0, 0)
    start = np.floor(first / scale).clip(0, limits - 1).astype(int)
    end = np.ceil(last / scale).clip(start + 1, limits).astype(int)
    source = np.minimum([*start * scale, *end * scale], len(logits))
    (left, top), (width, height) = start.tolist(), (end - start).tolist()
    restored = Image.fromarray(logits).resize((width, height), BILINEAR, tuple(source))
    return np.asarray(restored) > 0, Window(window.top + top, window.left + left, height, width)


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
        print(json.dumps({"name": found.name, "score": found.score, "box": found.box, "area": int(found.patch.sum())}))
        if options.out:
            Image.fromarray(found.mask).save(options.out / f"{number}.png")


if __name__ == "__main__":
    main()
