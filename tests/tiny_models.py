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
