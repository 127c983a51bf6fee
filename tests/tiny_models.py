"""Tiny models from the same constructors as the real ones, with no tensor left at zero."""

import torch
from safetensors.torch import save_file

from lca.modeling.backbones.sam_weights import build_sam


def _stirred(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def save_tiny_sam(path, seed=0):
    torch.manual_seed(seed)
    sam = build_sam(width=64, depth=3, heads=2, global_blocks=(2,), window=6, grid=16, decoder_width=32)
    save_file(_stirred(sam).state_dict(), path)
    return path


def save_tiny_sam2(folder):
    import transformers

    torch.manual_seed(0)
    widths = [8, 16, 32, 64]
    hiera = transformers.Sam2HieraDetConfig(
        hidden_size=8,
        embed_dim_per_stage=widths,
        blocks_per_stage=[1, 2, 2, 2],
        num_attention_heads_per_stage=[1, 1, 2, 2],
        global_attention_blocks=[4],
        image_size=[256, 256],
    )
    vision = transformers.Sam2VisionConfig(
        backbone_config=hiera,
        backbone_channel_list=widths[::-1],
        backbone_feature_sizes=[[64, 64], [32, 32], [16, 16]],
        fpn_hidden_size=32,
    )
    config = transformers.Sam2Config(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": 256},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 64, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
    )
    model = _stirred(transformers.Sam2Model(config))
    frequencies = model.shared_image_embedding.positional_embedding  # Meta's weights hold one matrix twice
    model.prompt_encoder.shared_embedding.positional_embedding.copy_(frequencies)
    model.save_pretrained(folder)
    return folder


COCO_LIKE = ["N/A", "person", "Ball", "car"]


def save_tiny_detector(folder, family):
    """DETR has a softmax and keeps the aspect ratio. The others score each class alone, and stretch."""
    import transformers

    torch.manual_seed(0)
    names = COCO_LIKE if family == "detr" else COCO_LIKE[1:]
    shared = {"id2label": dict(enumerate(names)), "d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32}
    shared["num_queries"] = 12
    square = {"size": {"height": 128, "width": 128}}
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4, "layer_type": "basic"}
    if family == "detr":
        backbone = transformers.ResNetConfig(**resnet, out_features=["stage4"])
        config = transformers.DetrConfig(backbone_config=backbone, encoder_layers=1, encoder_ffn_dim=32, **shared)
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 160, "longest_edge": 266})
    elif family == "rf_detr":
        backbone = transformers.RfDetrDinov2Config(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            patch_size=16,
            image_size=128,
            num_windows=2,
            out_indices=[1, 2],
        )
        config = transformers.RfDetrConfig(backbone_config=backbone, group_detr=2, **shared)
        processor = transformers.RfDetrImageProcessor(**square)
    else:
        backbone = transformers.RTDetrResNetConfig(**resnet, out_indices=[2, 3, 4])
        config = transformers.AutoConfig.for_model(
            family,
            backbone_config=backbone,
            encoder_in_channels=[16, 16, 32],
            encoder_hidden_dim=32,
            encoder_ffn_dim=32,
            decoder_in_channels=[32] * 3,
            num_denoising=8,
            **shared,
        )
        processor = transformers.RTDetrImageProcessor(**square)
    model = _stirred(transformers.AutoModelForObjectDetection.from_config(config))
    for name, statistic in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            statistic += 0.2 * torch.rand_like(statistic)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
