"""Other people's implementations, to compare ours with."""

import functools

import torch
import transformers


@functools.cache
def _sam2(source):
    return transformers.Sam2Model.from_pretrained(source)


@torch.no_grad()
def transformers_logits(source, pixels, size, prompt, multimask):
    """SAM 2's low-resolution logits and predicted IoUs for a `SamPredictor` prompt."""
    images = transformers.Sam2ImageProcessor(size={"height": size, "width": size})
    inputs = transformers.Sam2Processor(images)(
        images=pixels,
        input_points=[[prompt["point_coords"].tolist()]] if "point_coords" in prompt else None,
        input_labels=[[prompt["point_labels"].tolist()]] if "point_coords" in prompt else None,
        input_boxes=[[prompt["box"].tolist()]] if "box" in prompt else None,
        return_tensors="pt",
    )
    outputs = _sam2(source)(**inputs, multimask_output=multimask)
    return outputs.pred_masks[0, 0].numpy(), outputs.iou_scores[0, 0].numpy()
