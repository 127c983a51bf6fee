"""Meta's SAM weights, under Meta's names or those of transformers, as a `segment_anything` model."""

import pickle
import re
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from segment_anything.modeling import ImageEncoderViT, MaskDecoder, PromptEncoder, Sam, TwoWayTransformer
from torch import Tensor, nn

from plap.errors import PlapError

_POSITIONS = "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"
_RENAMES = [  # These turn transformers' names into Meta's, and apply in order.
    (r"^vision_encoder\.layers\.", "image_encoder.blocks."),
    (r"^vision_encoder\.", "image_encoder."),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"(neck|mask_embed)\.conv1", r"\1.0"),
    (r"(neck|mask_embed)\.layer_norm1", r"\1.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv2", "mask_embed.3"),
    (r"mask_embed\.layer_norm2", "mask_embed.4"),
    (r"mask_embed\.conv3", "mask_embed.6"),
    (r"\.mask_embed\.", ".mask_downscaling."),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"\.layer_norm", ".norm"),
    (r"(head|mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in\.", ".layers.0."),
    (r"\.proj_out\.", ".layers.2."),
    (r"^(shared_image_embedding|prompt_encoder\.shared_embedding)\.positional_embedding", _POSITIONS),
]


def read_sam(path: Path) -> Sam:
    """Load a `.pth` or safetensors file, or a folder's, strictly. The architecture is read from the shapes."""
    path = path / "model.safetensors" if path.is_dir() else path
    try:
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise PlapError(
            f"{path} is not a complete file of plain tensors. Pickled objects are never loaded; "
            "if it is a download, fetch it again."
        ) from error
    try:
        if "vision_encoder.pos_embed" in weights:
            weights = {meta_name(name): tensor for name, tensor in weights.items()}
        with torch.device("meta"):
            sam = _empty_sam(weights)
        sam.load_state_dict({name: tensor.float() for name, tensor in weights.items()}, strict=True, assign=True)
    except (KeyError, RuntimeError, TypeError) as error:
        raise PlapError(f"{path} does not hold the weights of SAM ViT-B, L or H: {str(error)[:400]}") from error
    # Building it again gives it real pixel statistics, in place of those on the meta device.
    return Sam(sam.image_encoder, sam.prompt_encoder, sam.mask_decoder).eval()


def meta_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _empty_sam(weights: dict[str, Tensor]) -> Sam:
    _, grid, _, width = weights["image_encoder.pos_embed"].shape
    depth = sum(name.endswith("attn.rel_pos_h") for name in weights)
    tables = [weights[f"image_encoder.blocks.{index}.attn.rel_pos_h"].shape for index in range(depth)]
    sides = [(length + 1) // 2 for length, _ in tables]
    return build_sam(
        width=width,
        depth=depth,
        heads=width // tables[0][1],
        global_blocks=tuple(index for index, side in enumerate(sides) if side == grid),
        window=min(sides),
        grid=grid,
        decoder_width=len(weights["image_encoder.neck.0.weight"]),
    )


def build_sam(
    *, width: int, depth: int, heads: int, global_blocks: tuple[int, ...], window: int, grid: int, decoder_width: int
) -> Sam:
    size = 16 * grid
    return Sam(
        ImageEncoderViT(
            img_size=size,
            embed_dim=width,
            depth=depth,
            num_heads=heads,
            out_chans=decoder_width,
            norm_layer=partial(nn.LayerNorm, eps=1e-6),
            use_rel_pos=True,
            window_size=window,
            global_attn_indexes=global_blocks,
        ),
        PromptEncoder(decoder_width, (grid, grid), (size, size), mask_in_chans=16),
        MaskDecoder(
            transformer_dim=decoder_width,
            transformer=TwoWayTransformer(2, decoder_width, num_heads=8, mlp_dim=8 * decoder_width),
            iou_head_hidden_dim=decoder_width,
        ),
    )
