"""A detector, from a picture to named boxes. The families differ only in their input's size and in their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert

from lca.hardware import Hardware
from lca.modeling import exposure
from lca.modeling.detector.classes import UNUSED_LABEL, class_names, relabel
from lca.modeling.detector.layers import fold_frozen_norms, keep_heads_in_float32
from lca.modeling.detector.pretrained import Pretrained
from lca.modeling.windows import Boxes, Size, merge_tiles, plan_tiles
from plap.errors import require
from plap.pictures.codecs import Pixels
from plap.progress import Progress, silent

_LEAST_SIDE = 32  # A backbone halves its input five times.


@dataclass(frozen=True)
class Sizing:
    """A detector's rule for resizing pictures."""

    height: int
    width: int
    keeps_aspect: bool
    """If so, the two are the shorter side and the most that the longer one may be."""

    @classmethod
    def of(cls, processor: Any) -> Self:
        size = dict(processor.size)
        if size.get("height"):
            return cls(size["height"], size["width"], keeps_aspect=False)
        require(size.get("shortest_edge"), f"This detector's processor sizes pictures in an unknown way: {size}.")
        return cls(size["shortest_edge"], size.get("longest_edge") or 2 * size["shortest_edge"], keeps_aspect=True)

    def with_side(self, shorter_side: int) -> "Sizing":
        return Sizing(shorter_side, round(self.width * shorter_side / self.height), self.keeps_aspect)

    def input_size(self, size: Size) -> Size:
        if not self.keeps_aspect:
            return self.height, self.width
        scale = min(self.height / min(size), self.width / max(size))
        height, width = (max(_LEAST_SIDE, int(side * scale + 1e-6)) for side in size)
        return height, width

    def resize(self, pixels: Pixels) -> Tensor:
        """3 x h x w uint8."""
        height, width = self.input_size(pixels.shape[:2])
        resized = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


class Detector(nn.Module):
    """It takes the pretrained model over, and changes it in place."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self, pretrained: Pretrained, hardware: Hardware, classes: Sequence[str] | None = None, size: int | None = None
    ) -> None:
        """By default it has the pretrained model's classes and size."""
        super().__init__()
        self.base, self.model, self.hardware = pretrained.base, pretrained.model, hardware
        self.class_parameters = [] if classes is None else relabel(self.model, classes)
        self.classes = class_names(self.model)
        self.sizing = Sizing.of(pretrained.processor)
        if size not in (None, self.sizing.height):
            require(self.sizing.keeps_aspect, f"{self.base.name} is made for {self.sizing.height} px and no other.")
            self.sizing = self.sizing.with_side(size or 0)

        processor = pretrained.processor
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
        self.register_buffer("pixel_mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))
        fold_frozen_norms(self.model)
        keep_heads_in_float32(self.model)
        self.to(hardware.device).to(memory_format=torch.channels_last).eval()

    def weights(self) -> dict[str, Tensor]:
        """All that training changes. The buffers stay those of the pretrained model."""
        return dict(self.model.named_parameters())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # A few dark pictures would give poor statistics, and those of each process would differ.
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, images: Tensor, inside: Tensor | None = None, labels: Any = None) -> Any:
        """`images` is B x 3 x h x w from 0 to 255, and `inside` is B x h x w and 0 on any padding."""
        normalised = (images / 255 - self.pixel_mean) / self.pixel_std
        given = {} if labels is None else {"labels": labels}
        if inside is not None:
            normalised = normalised * inside[:, None]
            given["pixel_mask"] = inside.long()
        with self.hardware.autocast():
            return self.model(normalised.contiguous(memory_format=torch.channels_last), **given)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """B x Q x 4 corners as fractions of the picture, B x Q scores from the highest, and B x Q labels."""
        outputs = self(images)
        logits, corners = outputs.logits.float(), box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy")
        queries, columns = logits.shape[1:]
        if columns > len(self.classes):
            # DETR's classes compete with each other and with a last column for no object.
            best_scores, best_labels = logits.softmax(2)[..., :-1].max(2)
            scores, rows = best_scores.topk(queries)
            labels = best_labels.gather(1, rows)
        else:
            # Later families score each class alone, so one box may have several.
            scores, cells = logits.sigmoid().flatten(1).topk(queries)
            rows, labels = cells // columns, cells % columns
        return corners.gather(1, rows[..., None].expand(-1, -1, 4)).clamp(0, 1), scores, labels

    def detect(self, pixels: Pixels, min_score: float, *, brighten: bool = True, progress: Progress = silent) -> Boxes:
        """A large picture is seen in tiles. Exposure is decided once, on the whole of it."""
        if brighten:
            pixels = exposure.brighten(pixels)
        size = pixels.shape[:2]
        input_size = max(self.sizing.input_size(size))
        tiles, found = plan_tiles(size, input_size), []
        for tile in tiles:
            found.append(self.detect_in_one_pass(pixels[tile.slices], min_score))
            progress("Detecting", len(found), len(tiles))
        return merge_tiles(tiles, found, size)

    @torch.inference_mode()
    def detect_in_one_pass(self, pixels: Pixels, min_score: float) -> Boxes:
        image = self.sizing.resize(pixels)
        fractions, scores, labels = (part[0].cpu().numpy() for part in self.candidates(image[None].to(self.device)))
        corners = fractions * np.array(pixels.shape[1::-1] * 2, np.float32)
        has_area = (corners[:, 2:] > corners[:, :2]).all(1)
        is_named = np.array(self.classes)[labels] != UNUSED_LABEL
        return Boxes(corners, scores, labels).rows((scores >= min_score) & has_area & is_named)

    @property
    def device(self) -> torch.device:
        return self.hardware.device
