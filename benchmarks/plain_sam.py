"""The plain implementations: `segment_anything` as it comes, two streams, the decoder called for each image."""

import numpy as np
import torch
from segment_anything import SamPredictor
from segment_anything.utils.transforms import ResizeLongestSide
from torch.nn import functional as F

from lca.modeling.additions.adapter import Adapter


class _Adapted(torch.nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block, self.adapter = block, Adapter(block.norm1.normalized_shape[0])

    def forward(self, x):
        return self.block(x) + self.adapter(x)


def _prompts(instance):
    x, y, width, height = instance.rle.box
    return np.array([x, y, x + width, y + height]), np.argwhere(instance.mask())[None, 0, ::-1].copy()


def training_step(sam, samples, instances, device):
    """One step as a function. Its data is already on the device; a GPU runs it under bf16 autocast."""
    sam.requires_grad_(False).mask_decoder.requires_grad_(True)
    for index in (-2, -1):
        sam.image_encoder.blocks[index] = _Adapted(sam.image_encoder.blocks[index])
    trained = [parameter for parameter in sam.to(device).parameters() if parameter.requires_grad]
    optimizer, transform = torch.optim.AdamW(trained, 1e-4), ResizeLongestSide(1024)

    def tensor(array):
        return torch.as_tensor(np.array(array), dtype=torch.float, device=device)

    streams = [
        torch.stack(
            [sam.preprocess(tensor(transform.apply_image(view.image.pixels())).permute(2, 0, 1)) for view in stream]
        )
        for stream in (samples, [sample.variants[-1] for sample in samples])
    ]
    labels = []
    for sample in samples:
        size, objects = (sample.height, sample.width), sample.objects[:instances]
        boxes, points = map(np.array, zip(*map(_prompts, objects), strict=True))
        masks = tensor([transform.apply_image(instance.mask().astype(np.uint8)) for instance in objects])[:, None]
        masks = F.avg_pool2d(F.pad(masks, (0, 1024 - masks.shape[3], 0, 1024 - masks.shape[2])), 4)
        labels.append((tensor(transform.apply_coords(points, size)), tensor(transform.apply_boxes(boxes, size)), masks))

    def step():
        loss = 0
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            embeddings = [sam.image_encoder(stream) for stream in streams]
            for row, (points, boxes, masks) in enumerate(labels):
                prompts = sam.prompt_encoder((points, torch.ones_like(points[..., 0])), boxes, None)
                position = sam.prompt_encoder.get_dense_pe()
                both = [
                    sam.mask_decoder(stream[row, None], position, *prompts, False)[0].float() for stream in embeddings
                ]
                for logits in both:
                    dice = 1 - (2 * (logits.sigmoid() * masks).sum() + 1) / (logits.sigmoid().sum() + masks.sum() + 1)
                    loss = loss + 0.5 * (F.binary_cross_entropy_with_logits(logits, masks) + dice)
                loss = loss + 0.1 * (both[0].sigmoid() - both[1].sigmoid()).abs().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return step


def predictor_loop(sam, samples):
    """Every picture, object and prompt kind through `SamPredictor`, to an IoU."""
    predictor, ious = SamPredictor(sam), []
    for sample in samples:
        labels = [(instance.mask(), *_prompts(instance)) for instance in sample.objects]
        for view in (sample, *sample.variants):
            predictor.set_image(view.image.pixels())
            for truth, box, point in labels:
                for points, boxes in ((point, box), (None, box), (point, None)):
                    masks, scores, _ = predictor.predict(points, np.ones(1), boxes, multimask_output=boxes is None)
                    found = masks[scores.argmax()]
                    ious.append((found & truth).sum() / (found | truth).sum())
    return ious
