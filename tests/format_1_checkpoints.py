"""Checkpoints of format 1 whose every number follows from NumPy's frozen `RandomState`, and what they predict."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import lca
from datasets_on_disk import noise
from tiny_models import save_tiny_sam, save_tiny_sam2

CASES = {
    "sam-v1": {"blocks": 2, "adapter": "v1"},
    "sam-v2-paper": {"blocks": 1, "adapter": "v2", "decoder": True},
    "sam-night": {"blocks": 3, "front": True, "decoder": True},
    "sam2-night": {"blocks": 4, "front": True, "decoder": True},
}


def seeded(tensors):
    """Values that depend on each tensor's name and shape alone, so a renamed or reshaped one changes the outputs."""
    filled = {}
    for name, tensor in tensors.items():
        key = "positions" if name.endswith("positional_embedding") else name  # SAM 2 holds one matrix twice.
        values = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(tensor.shape)
        fan_in = tensor[0].numel() if tensor.ndim > 1 else 1
        filled[name] = torch.tensor(values / fan_in**0.5, dtype=torch.float32)
    return filled


def save_base(case):
    base = save_tiny_sam2(Path("base")) if case.startswith("sam2") else save_tiny_sam(Path("base.safetensors"))
    file = base / "model.safetensors" if base.is_dir() else base
    save_file(seeded(load_file(file)), file, {"format": "pt"})
    return base


def save_checkpoint(case, base):
    from lca.modeling.segmenter import Segmenter

    backbone = lca.load(backbone=base, image_size=160, precision="float32").model.image_encoder.backbone
    tensors = seeded(Segmenter(backbone, CASES[case]).state_dict())
    description = {
        "format": "plap-lca-checkpoint",
        "version": 1,
        "base": {"name": base.name, "digest": backbone.base.digest},
        "additions": {"blocks": 0, "adapter": "v3", "front": False, "decoder": False} | CASES[case],
        "method": "night" if "night" in case else "lca",
        "protocol": "paper" if "paper" in case else "standard",
    } | {"image_size": 160, "step": 5, "steps": 5}
    save_file(tensors, "stored.safetensors", {"lca": json.dumps(description)})
    return "stored.safetensors"


def answers(checkpoint, base):
    """The predicted IoUs and a grid of standardised logits, for a box and for a click."""
    predictor = lca.load(checkpoint, backbone=base, precision="float32")
    predictor.set_image(noise(0, 90, 60))
    numbers = []
    for prompt in ({"box": np.array([5, 8, 50, 55])}, {"point_coords": np.array([[20, 30]]), "point_labels": [1]}):
        logits, ious, _ = predictor.predict(**prompt, multimask_output="box" not in prompt, return_logits=True)
        numbers += [*ious, *(logits[0, 3::14, 5::20] / logits.std()).ravel()]
    return [round(float(number), 5) for number in numbers]
