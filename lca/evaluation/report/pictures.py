"""The page's photographs: single objects (the paper's Fig. 5) and what the model attends to (Fig. 6)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from lca.data.prompts import make_prompts
from lca.evaluation.report.charts import channel_gate, data_uri
from lca.evaluation.samples import CLEAN_VARIANT, Scoring
from lca.hardware import Hardware
from lca.modeling.outputs import choose_output
from lca.modeling.placement import Placement
from lca.modeling.segmenter import Segmenter
from plap.pictures import codecs
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.pictures.overlay import Mask, outline, resample, shrink
from plap.records import CLEAN, Sample

EXAMPLES = 3
_PANEL = 360
_TRUTH, _MASK, _REMOVED, _ADDED = (60, 255, 60), (255, 200, 0), (235, 45, 45), (40, 120, 255)


@dataclass(frozen=True)
class Strip:
    title: str
    panels: list[tuple[str, str]]
    """A caption and a data URI."""


def jpeg_uri(pixels: Pixels) -> str:
    return data_uri(codecs.encode_jpeg(np.ascontiguousarray(pixels), 88, "444"), "jpeg")


def pixels_of(sample: Sample, variant: int) -> Pixels:
    return (sample.image if variant == CLEAN_VARIANT else sample.variants[variant].image).pixels()


def extremes(both: pa.Table, sign: int) -> list[dict[str, Any]]:
    """The largest gains (+1) or regressions (−1), one for each image."""
    rows: dict[int, dict[str, Any]] = {}
    for index in range(len(both))[::sign]:
        (row,) = both.slice(index, 1).to_pylist()
        if len(rows) == EXAMPLES or sign * row["gain"] <= 0:
            break
        rows.setdefault(row["sample"], row)
    return list(rows.values())


def example(row: dict[str, Any], scoring: Scoring) -> Strip:
    sample = scoring.shards[row["sample"]]
    rles = [
        scoring.targets_of(sample).objects[row["instance"]].rle,
        *(Rle(sample.height, sample.width, row[k]) for k in ("stock_mask", "mask")),
    ]
    window = _window(Rle.union(rles))
    crop = Image.fromarray(pixels_of(sample, row["variant"])[window])
    scale = _PANEL / max(crop.size)
    pixels = np.array(crop.resize((max(1, round(crop.width * scale)), max(1, round(crop.height * scale)))))
    truth, stock, tuned = (resample(rle.decode()[window], pixels) for rle in rles)

    def painted(*layers: tuple[Mask, tuple[int, int, int]]) -> str:
        out = pixels.copy()
        for mask, shade in layers:
            out[mask] = 0.45 * out[mask] + 0.55 * np.array(shade)
        out[outline(truth, 2)] = _TRUTH
        return jpeg_uri(out)

    return Strip(
        f"{row['category']} in {row['sample_id']}, {row['condition']}",
        [
            ("label", painted()),
            (f"stock: IoU {row['stock_iou']:.2f}", painted((stock, _MASK))),
            (f"{row['model']}: IoU {row['iou']:.2f}", painted((tuned, _MASK))),
            ("difference", painted((stock & ~tuned, _REMOVED), (tuned & ~stock, _ADDED))),
        ],
    )


def _window(rle: Rle) -> tuple[slice, slice]:
    """A square around the mask with some context, as far as the picture allows."""
    x, y, width, height = rle.box
    side = max(48, round(1.5 * max(width, height)))
    top, left = (
        max(0, min(start + (length - side) // 2, most - side))
        for start, length, most in ((y, height, rle.height), (x, width, rle.width))
    )
    return slice(top, top + side), slice(left, left + side)


def attention(
    row: dict[str, Any], stock: Segmenter, model: Segmenter, scoring: Scoring, hardware: Hardware
) -> tuple[list[Strip], str | None]:
    """Grad-CAM and the last adapter's gates, clean and relit; then the chart of its channel gate."""
    sample = scoring.shards[row["sample"]]
    placement, truth = scoring.placement(sample), scoring.targets_of(sample).objects[row["instance"]].mask()
    strips, channels = [], {}
    for condition, variant in {CLEAN: CLEAN_VARIANT, row["condition"]: row["variant"]}.items():
        pixels = pixels_of(sample, variant)
        small = shrink(pixels, _PANEL)
        marked = small.copy()
        marked[outline(resample(truth, small), 2)] = _TRUTH
        canvas = placement.place(pixels)[None].to(hardware.device)
        stock_map, _ = _grad_cam(stock, canvas, sample, row["instance"], scoring, hardware)
        tuned_map, gates = _grad_cam(model, canvas, sample, row["instance"], scoring, hardware)
        maps = {"Grad-CAM, stock": stock_map, f"Grad-CAM, {row['model']}": tuned_map}
        if gates:
            channels[condition] = gates.pop("channel").flatten().cpu().numpy()
            maps |= {f"{name} gate ({gate.min():.2f} to {gate.max():.2f})": gate for name, gate in gates.items()}
        panels = [(name, _heat(values, small, placement)) for name, values in maps.items()]
        strips.append(Strip(f"{row['category']} in {sample.id}, {condition}", [("label", jpeg_uri(marked)), *panels]))
    return strips, channel_gate(channels, height=2.2) if channels else None


def _grad_cam(
    model: Segmenter, canvas: Tensor, sample: Sample, instance: int, scoring: Scoring, hardware: Hardware
) -> tuple[Tensor, dict[str, Tensor]]:
    """Grad-CAM on the image embedding for the object's logits, and the gates' values on the way."""
    gates: dict[str, Tensor] = {}
    modules = {name: gate for addition in model.additions for name, gate in addition.gates().items()}

    def record(name: str, module: object, inputs: object, output: Tensor) -> None:
        gates[name] = output.float()

    hooks = [module.register_forward_hook(partial(record, name)) for name, module in modules.items()]
    kind = scoring.prompt_kinds[0]
    prompts = make_prompts([scoring.object_prompts(sample)[instance]], kind, scoring.protocol).to(hardware.device)
    with hardware.autocast(), torch.enable_grad():
        embedding, *finer = model.encode(model.expose(canvas))
        embedding = embedding.detach().float().requires_grad_()
        logits, _ = choose_output(*model.decode((embedding, *finer), prompts), scoring.protocol.is_multimask(kind))
        inside = torch.from_numpy(scoring.targets_of(sample).objects[instance].mask()).to(hardware.device)
        target = scoring.placement(sample).restore(logits)[0, 0][inside].mean()
    (gradient,) = torch.autograd.grad(target, embedding)
    for hook in hooks:
        hook.remove()
    channel_weights = gradient.mean((2, 3), keepdim=True)
    return (channel_weights * embedding.detach()).sum(1, keepdim=True).relu(), gates


def _heat(values: Tensor, pixels: Pixels, placement: Placement) -> str:
    heat = placement.restore(values, pixels.shape[:2])[0, 0].cpu().numpy()
    colours = matplotlib.colormaps["turbo"]((heat - heat.min()) / (np.ptp(heat) or 1), bytes=True)[..., :3]
    return jpeg_uri((0.4 * pixels + 0.6 * colours).astype(np.uint8))
