"""The encoder and decoder as ONNX graphs, and the check that they agree with PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lca.inference.exports.graphs import check_picture, check_sample, open_graph, save_graph
from lca.inference.exports.onnx_files import DECODER, ENCODER
from lca.inference.predictor import DropInSam, Predictor
from lca.modeling.backbones.prompt_embedder import BOTTOM_RIGHT, FOREGROUND, PADDING, TOP_LEFT
from lca.modeling.placement import Framing, Placement, pad_to_canvas
from lca.modeling.segmenter import Segmenter
from lca.modeling.windows import Size, Window
from plap.pictures.codecs import Pixels

DECODER_INPUTS = ("point_coords", "point_labels", "mask_input", "has_mask_input", "orig_im_size")
DECODER_OUTPUTS = ("masks", "iou_predictions", "low_res_masks")


class _Graph(nn.Module):
    def __init__(self, model: Segmenter, framing: Framing) -> None:
        super().__init__()
        self.model, self.backbone, self.framing = model, model.backbone, framing


class _Encoder(_Graph):
    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        # TensorRT does nothing with uint8 but cast it.
        canvas = pad_to_canvas(image.float().permute(2, 0, 1), self.framing.canvas)
        return self.model.encode(self.model.expose(canvas[None]))


class _Decoder(_Graph):
    def forward(
        self,
        features: tuple[Tensor, ...],
        points: Tensor,
        labels: Tensor,
        mask: Tensor,
        has_mask: Tensor,
        size: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        embedder = self.backbone.prompts
        dense = has_mask * embedder.mask_net(mask) + (1 - has_mask) * embedder.no_mask
        logits, ious = self.model.decode_embedded(features, embedder(points, labels), dense)
        return (ious, logits) if size is None else (self._placement(size).restore(logits), ious, logits)

    def _placement(self, size: Tensor) -> Placement:
        # TensorRT lets only integers decide a shape, so this rounds without floats.
        longest = torch.maximum(size[:1], size[1:])
        resized = torch.div(2 * self.framing.image_size * size + longest, 2 * longest, rounding_mode="floor")
        sides: list[Any] = [side.item() for side in torch.cat([size, resized])]
        for side in sides:
            torch.sym_constrain_range(side, min=2)
        for side in sides[2:]:
            torch.sym_constrain_range(side, max=self.framing.canvas)
        return Placement(Window(0, 0, *sides[:2]), Window(0, 0, *sides[2:]), self.framing.canvas, self.framing.stretch)


def write_graphs(model: Segmenter, framing: Framing, folder: Path, *, low_res: bool = False) -> None:
    names, side = model.backbone.feature_names, framing.canvas // 4
    image = torch.zeros(*framing.placement((300, 400)).target.size, 3, dtype=torch.uint8)
    image_axes = (
        {}
        if framing.stretch
        else {axis: torch.export.Dim(name, max=framing.canvas) for axis, name in enumerate(("height", "width"))}
    )
    encoder = _Encoder(model, framing).eval()
    with torch.no_grad():
        features = tuple(maps.contiguous() for maps in encoder(image))
    save_graph(encoder, folder / ENCODER, (image,), (image_axes,), ["image"], names)

    prompts = [torch.zeros(2, 3, 2), torch.ones(2, 3), torch.zeros(1, 1, side, side), torch.zeros(1)]
    prompts += [] if low_res else [torch.tensor([300, 400])]
    batch = {0: torch.export.Dim("num_prompts"), 1: torch.export.Dim("num_points")}
    axes: Any = (({},) * len(names), batch, batch, *[{}] * (len(prompts) - 2))
    inputs, outputs = [*names, *DECODER_INPUTS[: len(prompts)]], DECODER_OUTPUTS[low_res:]
    save_graph(_Decoder(model, framing), folder / DECODER, (features, *prompts), axes, inputs, outputs)


def agreement(model: Segmenter, framing: Framing, folder: Path, pixels: Pixels | None = None) -> float:
    """The lowest IoU between onnxruntime's masks and PyTorch's, over a box, a click and a click with a mask."""
    if pixels is None:
        pixels = check_picture(dark=model.brightens)
    size = pixels.shape[:2]
    placement = framing.placement(size)
    encoder, decoder = open_graph(folder / ENCODER), open_graph(folder / DECODER)
    features = dict(
        zip(model.backbone.feature_names, encoder.run(None, {"image": placement.resize(pixels)}), strict=True)
    )
    predictor = Predictor(DropInSam(model, framing))
    predictor.set_image(pixels)

    box, click = _check_prompts(size)
    earlier = predictor.predict(box=box, multimask_output=False)[2]
    padding = [(0, 0, PADDING)]
    corners = [(*box[:2], TOP_LEFT), (*box[2:], BOTTOM_RIGHT)]
    if model.backbone.pads_boxes:
        corners += padding
    clicked = {"point_coords": click, "point_labels": np.array([1])}
    worst = 1.0
    for prompt, points in (
        ({"box": box}, corners),
        (clicked, [(*click[0], FOREGROUND), *padding]),
        (clicked | {"mask_input": earlier}, [(*click[0], FOREGROUND), *padding]),
    ):
        table = np.array([points])
        values = (placement.to_canvas(table[..., :2]), table[..., 2], earlier[None], ["mask_input" in prompt])
        feed = {name: np.asarray(value, np.float32) for name, value in zip(DECODER_INPUTS, values, strict=False)}
        if len(decoder.get_outputs()) == len(DECODER_OUTPUTS):
            exported = decoder.run(None, features | feed | {"orig_im_size": np.array(size, np.int64)})[0][0] > 0
        else:
            exported = placement.restore(torch.from_numpy(decoder.run(None, features | feed)[1]))[0].numpy() > 0
        expected = np.concatenate([predictor.predict(**prompt, multimask_output=many)[0] for many in (False, True)])
        # Adding one makes two empty masks agree.
        intersection, union = ((masks.sum((1, 2)) + 1) for masks in (exported & expected, exported | expected))
        worst = min(worst, (intersection / union).min())
    return float(worst)


def _check_prompts(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """A box and a click on the scene's largest object. Around no object, rounding alone would decide the masks."""
    rle = max((instance.rle for instance in check_sample().objects), key=lambda rle: rle.area)
    scale = np.divide(size, (rle.height, rle.width))[::-1]
    inside = np.argwhere(rle.decode().T)
    click = inside[np.square(inside - inside.mean(0)).sum(1).argmin()]
    return np.tile(scale, 2) * rle.corners, (scale * click)[None]
