"""SAM ViT-B, L and H, wrapping the installed `segment_anything` modules."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lca.modeling.backbones.base import Backbone, Features
from lca.modeling.backbones.fused_block import FusedBlock
from lca.modeling.backbones.prompt_embedder import PromptEmbedder
from lca.modeling.backbones.sam_weights import meta_name, read_sam
from lca.modeling.backbones.two_way import LayerNames, two_way

PATCH = 16
_NAMES = LayerNames(norm="norm", final_norm="norm_final_attn", out_projection="out_proj", heads="num_heads")


class SamBackbone(Backbone):
    stretches = False
    pads_boxes = False
    feature_names = ("image_embeddings",)
    plain_formats = ("sam", "transformers")

    positions: Tensor

    def __init__(self, name: str, path: Path, image_size: int) -> None:
        sam = read_sam(path)
        super().__init__(name, sam, image_size, PATCH)
        self.path = path
        encoder, prompts = sam.image_encoder, sam.prompt_encoder
        grid, width = self.canvas // PATCH, encoder.pos_embed.shape[-1]

        self.patch_embed = encoder.patch_embed
        positions = encoder.pos_embed.detach().permute(0, 3, 1, 2)
        positions = F.interpolate(positions, (grid, grid), mode="bicubic", antialias=True)
        self.register_buffer("positions", positions.permute(0, 2, 3, 1).contiguous())
        self.blocks = nn.ModuleList(FusedBlock(block, grid) for block in encoder.blocks)
        self.adaptable = dict.fromkeys(range(len(self.blocks)), width)
        self.feature_taps = (len(self.blocks),)
        self.neck_layers = encoder.neck
        self.prompts = PromptEmbedder(
            prompts.pe_layer.positional_encoding_gaussian_matrix,
            torch.cat([label.weight for label in (prompts.not_a_point_embed, *prompts.point_embeddings)]),
            prompts.no_mask_embed.weight,
            prompts.mask_downscaling,
            self.canvas,
            grid,
        )
        self.decoder = sam.mask_decoder

    def stem(self, image: Tensor) -> Tensor:
        return self.patch_embed(image) + self.positions

    def neck(self, tapped: list[Tensor]) -> Features:
        project, first_norm, mix, second_norm = self.neck_layers
        x = _channel_norm(first_norm, project(tapped[0].permute(0, 3, 1, 2)))
        return (_channel_norm(second_norm, mix(x)),)

    def attend(self, decoder: Any, image: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        outputs = torch.cat([decoder.iou_token.weight, decoder.mask_tokens.weight]).expand(tokens.shape[0], -1, -1)
        positions = self.prompts.grid_positions.to(image.dtype)
        tokens, attended = two_way(decoder.transformer, _NAMES, image, positions, torch.cat([outputs, tokens], 1))
        return tokens[:, :5], attended

    def upscale(self, decoder: Any, attended: Tensor, finer: Features) -> Tensor:
        first_upscale, norm, activation, second_upscale, _ = decoder.output_upscaling
        return activation(second_upscale(activation(_channel_norm(norm, first_upscale(attended)))))

    def read_stock_model(self) -> nn.Module:
        return read_sam(self.path)

    def stock_layer_name(self, name: str) -> str:
        return "image_encoder." + name.replace(".block.", ".")

    def name_in_stock(self, published_name: str) -> str:
        return meta_name(published_name)

    def processor(self) -> Any:
        import transformers  # This family needs it for nothing else.

        return transformers.SamProcessor(transformers.SamImageProcessor())


def _channel_norm(norm: Any, x: Tensor) -> Tensor:
    """SAM's LayerNorm2d in one kernel. Its own squares the input, which overflows float16."""
    return F.layer_norm(x.permute(0, 2, 3, 1), norm.weight.shape, norm.weight, norm.bias, norm.eps).permute(0, 3, 1, 2)
