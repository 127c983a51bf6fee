"""A trained model in the shape that `SamPredictor` and `SamAutomaticMaskGenerator` expect."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from segment_anything import SamPredictor
from segment_anything.utils.transforms import ResizeLongestSide
from torch import Tensor, nn
from torch.nn import functional as F

from lca.checkpoint import read_checkpoint
from lca.hardware import Hardware, choose_hardware
from lca.inference.views import Viewer
from lca.modeling import exposure
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.outputs import MULTIMASK, SINGLE
from lca.modeling.placement import Framing, pad_to_canvas
from lca.modeling.segmenter import Prompts, Segmenter
from lca.modeling.windows import Size
from lca.protocols import PROTOCOLS
from lca.settings import DEFAULT_BACKBONE, FULL_SIZE
from plap.errors import require
from plap.pictures.codecs import Pixels
from plap.pictures.reading import rgb_pixels


class _Placed(NamedTuple):
    canvases: Tensor
    stretch: tuple[float, float]
    """From `SamPredictor`'s coordinates, which keep the aspect ratio, to the canvas: x, y."""


class _ImageEncoder(nn.Module):
    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter, self.backbone = segmenter, segmenter.backbone
        self.img_size = segmenter.backbone.image_size

    def forward(self, placed: _Placed) -> Tensor:
        with self.backbone.hardware.autocast():
            embedding, *finer = self.segmenter.encode(self.segmenter.expose(placed.canvases))
        # SamPredictor keeps one tensor for an image, so whatever else the decoder needs rides on it.
        carrier: Any = embedding.float().contiguous()
        carrier.context = finer, placed.stretch
        return carrier


class _PromptEncoder(nn.Module):
    """Hands the prompts on as they are, since embedding them needs the image's stretch."""

    def forward(self, points: tuple[Tensor, Tensor] | None, boxes: Tensor | None, masks: Tensor | None) -> Any:
        coordinates, labels = points or (None, None)
        return Prompts(coordinates, labels, None if boxes is None else boxes.reshape(-1, 4), masks), None

    def get_dense_pe(self) -> None:
        return None


class DropInSam(nn.Module):
    mask_threshold = 0.0
    image_format = "RGB"

    def __init__(self, segmenter: Segmenter, framing: Framing) -> None:
        super().__init__()
        self.framing = framing
        self.image_encoder = _ImageEncoder(segmenter)
        self.prompt_encoder = _PromptEncoder()

    @property
    def device(self) -> torch.device:
        return self.image_encoder.backbone.pixel_mean.device

    def stretch(self, resized: Size) -> tuple[float, float]:
        canvas = self.framing.canvas
        return (canvas / resized[1], canvas / resized[0]) if self.framing.stretch else (1.0, 1.0)

    def preprocess(self, image: Tensor) -> _Placed:
        """`image` is 1 x 3 x h x w from 0 to 255, with its longer side at the model's size."""
        stretch = self.stretch((image.shape[2], image.shape[3]))
        if self.framing.stretch:
            image = F.interpolate(image.float(), (self.framing.canvas, self.framing.canvas), mode="bilinear")
        return _Placed(pad_to_canvas(image[0], self.framing.canvas)[None], stretch)

    def mask_decoder(
        self, image_embeddings: Tensor, sparse_prompt_embeddings: Prompts, multimask_output: bool, **unused: None
    ) -> tuple[Tensor, Tensor]:
        logits, ious = self.decode(image_embeddings, sparse_prompt_embeddings)
        outputs = MULTIMASK if multimask_output else SINGLE
        return logits[:, outputs], ious[:, outputs]

    def decode(self, image_embeddings: Tensor, asked: Prompts) -> tuple[Tensor, Tensor]:
        """All four outputs, for prompts in `SamPredictor`'s coordinates."""
        finer, stretch = getattr(image_embeddings, "context", ((), (1.0, 1.0)))
        require(
            hasattr(image_embeddings, "context") or not self.framing.stretch,
            "This model needs the very tensor that set_image() left in `features`, not a copy.",
        )
        points, labels, boxes, masks = asked
        scale, side = image_embeddings.new_tensor(stretch), self.framing.canvas // 4
        prompts = Prompts(
            None if points is None else points * scale,
            labels,
            None if boxes is None else boxes * scale.repeat(2),
            None if masks is None else F.interpolate(masks, (side, side), mode="bilinear"),
        )
        return self.image_encoder.segmenter.decode((image_embeddings, *finer), prompts)

    def postprocess_masks(self, masks: Tensor, input_size: Size, original_size: Size) -> Tensor:
        return self.framing.placement(original_size).restore(masks)


class _Resize(ResizeLongestSide):
    def apply_coords(self, coords: Any, original_size: Size) -> Any:
        # The automatic mask generator sends these to the device as they are, and MPS has no float64.
        return super().apply_coords(coords, original_size).astype(np.float32)

    @staticmethod
    def get_preprocess_shape(oldh: int, oldw: int, long_side_length: int) -> Size:
        # The stock method rounds the short side of a very thin image down to nothing.
        height, width = ResizeLongestSide.get_preprocess_shape(oldh, oldw, long_side_length)
        return max(1, height), max(1, width)


class Predictor(SamPredictor):
    """`segment_anything`'s own predictor, on a `DropInSam`."""

    def __init__(self, model: DropInSam) -> None:
        super().__init__(model)
        self.transform = _Resize(model.image_encoder.img_size)
        self.segmenter = model.image_encoder.segmenter

    @torch.no_grad()
    def set_image(self, image: Pixels | Image.Image, image_format: str = "RGB") -> None:
        require(image_format in ("RGB", "BGR"), f"image_format must be RGB or BGR, not {image_format!r}.")
        image = rgb_pixels(image)
        # As the stock method, but a model that stretches its input resizes once instead of twice.
        self.original_size = image.shape[:2]
        self.input_size = self.transform.get_preprocess_shape(len(image), image.shape[1], self.transform.target_length)
        canvas = self.model.framing.place(image if image_format == "RGB" else image[..., ::-1])
        self.features = self.model.image_encoder(
            _Placed(canvas[None].to(self.device), self.model.stretch(self.input_size))
        )
        self.is_image_set = True

    def predict(
        self,
        point_coords: Any = None,
        point_labels: Any = None,
        box: Any = None,
        mask_input: Any = None,
        multimask_output: bool = True,
        return_logits: bool = False,
    ) -> tuple[Any, Any, Any]:
        """Masks, predicted IoUs and low-resolution logits, as `SamPredictor.predict` gives them.

        With N x 4 boxes for N other than 1, each of the three gains a first axis of length N. Points are then
        N x K x 2, their labels N x K, and a mask input N x 1 x h x w.
        """
        points, labels, boxes, masks = (_as_array(part) for part in (point_coords, point_labels, box, mask_input))
        require(boxes is None or boxes.size % 4 == 0, "A box is four numbers: left, top, right, bottom.")
        if boxes is None or boxes.size == 4:
            require(points is None or points.ndim == 2, "Give one object's points as K x 2, or use predict_torch.")
            return super().predict(points, labels, boxes, masks, multimask_output, return_logits)

        boxes = boxes.reshape(-1, 4)
        for name, part, axes in (("point_coords", points, 3), ("point_labels", labels, 2), ("mask_input", masks, 4)):
            is_batched = part is None or (part.ndim == axes and len(part) == len(boxes))
            require(is_batched, f"With {len(boxes)} boxes, {name} needs a first axis of that length too.")
        parts = (points, labels, boxes, masks)
        prompts = [[None if part is None else part[row] for part in parts] for row in range(len(boxes))]
        options = {"multimask_output": multimask_output, "return_logits": return_logits}
        # With no boxes, an empty prompt shows what shape the empty results have.
        outputs = [SamPredictor.predict(self, *prompt, **options) for prompt in prompts or [[]]]
        found, ious, logits = (np.stack(rows)[: len(boxes)] for rows in zip(*outputs, strict=True))
        return found, ious, logits

    def viewer(self, pixels: Pixels) -> Viewer:
        return Viewer(self.segmenter, self.model.framing, pixels)


def _as_array(given: Any) -> Any:
    return None if given is None else np.asarray(given.cpu() if isinstance(given, Tensor) else given)


def load_segmenter(
    run: str | Path | None, backbone: str | Path | None, image_size: int | None, hardware: Hardware
) -> tuple[Segmenter, Framing]:
    """A run's model and how it frames a picture; the stock model if `run` is None."""
    if run is None:
        base = load_backbone(backbone or DEFAULT_BACKBONE, FULL_SIZE if image_size is None else image_size, hardware)
        return Segmenter(base), base.framing()
    checkpoint = read_checkpoint(run)
    base = checkpoint.load_backbone(hardware, backbone, image_size)
    return checkpoint.attach(base), base.framing(PROTOCOLS[checkpoint.description.protocol])


def load(
    run: str | Path | None = None,
    *,
    backbone: str | Path | None = None,
    image_size: int | None = None,
    brighten: bool | None = None,
    device: str | None = None,
    precision: str = "auto",
) -> Predictor:
    """A predictor for a run folder or checkpoint, or for the stock backbone if `run` is None.

    Its `model` works with `SamAutomaticMaskGenerator`. Base weights other than the run's are refused. Dark
    pictures are brightened if `brighten` says so, and by default if the run was trained that way.
    """
    model, framing = load_segmenter(run, backbone, image_size, choose_hardware(device, precision))
    if brighten is not None:
        model.brightens = brighten
    return Predictor(DropInSam(model, framing))


def brighten(image: Pixels | Image.Image) -> Pixels:
    """The picture as H x W x 3 uint8, lifted if it is dark all over and otherwise as it was."""
    return exposure.brighten(rgb_pixels(image))
