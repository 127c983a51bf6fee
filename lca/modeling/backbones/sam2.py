"""SAM 2.1 on single images, wrapping the modules of `transformers`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lca.modeling.backbones.attention import attend
from lca.modeling.backbones.base import Backbone, Features
from lca.modeling.backbones.prompt_embedder import PromptEmbedder
from lca.modeling.backbones.two_way import LayerNames, two_way
from lca.modeling.hub import read_pretrained
from lca.modeling.outputs import MULTIMASK, choose_output
from plap.errors import needs_extra

with needs_extra("sam2"):
    import transformers

_NAMES = LayerNames(
    norm="layer_norm", final_norm="layer_norm_final_attn", out_projection="o_proj", heads="num_attention_heads"
)


class Sam2Backbone(Backbone):
    stretches = True
    pads_boxes = True
    feature_names = ("image_embeddings", "high_res_features_0", "high_res_features_1")
    plain_formats = ("transformers",)

    positions: Tensor
    no_memory: Tensor

    def __init__(self, name: str, folder: Path, image_size: int) -> None:
        model = _read_model(folder)
        super().__init__(name, model, image_size, multiple=32)
        self.path = folder
        hiera, prompts, decoder = model.vision_encoder.backbone, model.prompt_encoder, model.mask_decoder

        self.patch_embed = hiera.patch_embed
        grid, window = self.canvas // 4, hiera.pos_embed_window.detach()
        positions = F.interpolate(hiera.pos_embed.detach(), (grid, grid), mode="bicubic")
        positions = positions + window.tile(grid // window.shape[2], grid // window.shape[3])
        self.register_buffer("positions", positions.permute(0, 2, 3, 1).contiguous())
        self.blocks = hiera.blocks
        for block in self.blocks:
            block.attn = _HieraAttention(block.attn)
        # A stage's first block halves the grid and widens the tokens, so nothing can be added across it.
        self.adaptable = {i: block.dim for i, block in enumerate(hiera.blocks) if block.dim == block.dim_out}
        self.feature_taps = tuple(end + 1 for end in hiera.stage_ends)
        self.laterals = nn.ModuleList(reversed(model.vision_encoder.neck.convs))
        self.register_buffer("no_memory", model.no_memory_embedding.detach().view(1, -1, 1, 1))
        self.prompts = PromptEmbedder(
            prompts.shared_embedding.positional_embedding,
            torch.cat([prompts.not_a_point_embed.weight, prompts.point_embed.weight]),
            prompts.no_mask_embed.weight,
            prompts.mask_embed,
            self.canvas,
            self.canvas // 16,
        )
        # These two run once an image, so they belong with the frozen neck. Only videos use the object score.
        self.narrow = nn.ModuleList([decoder.conv_s0, decoder.conv_s1])
        del decoder.conv_s0, decoder.conv_s1, decoder.pred_obj_score_head
        self.decoder = decoder

    def stem(self, image: Tensor) -> Tensor:
        return self.patch_embed(image) + self.positions

    def neck(self, tapped: list[Tensor]) -> Features:
        finest, fine, middle, coarse = (
            lateral(x.permute(0, 3, 1, 2)) for lateral, x in zip(self.laterals, tapped, strict=True)
        )
        embedding = middle + F.interpolate(coarse, scale_factor=2.0) + self.no_memory
        return embedding, self.narrow[0](finest), self.narrow[1](fine)

    def attend(self, decoder: Any, image: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        outputs = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        tokens = torch.cat([outputs.expand(tokens.shape[0], -1, -1), tokens], 1)
        positions = self.prompts.grid_positions.to(image.dtype)
        tokens, attended = two_way(decoder.transformer, _NAMES, image, positions, tokens)
        return tokens[:, 1:6], attended

    def upscale(self, decoder: Any, attended: Tensor, finer: Features) -> Tensor:
        finest, fine = finer
        upscaled = decoder.activation(decoder.upscale_layer_norm(decoder.upscale_conv1(attended) + fine))
        return decoder.activation(decoder.upscale_conv2(upscaled) + finest)

    def read_stock_model(self) -> nn.Module:
        return _read_model(self.path)

    def stock_layer_name(self, name: str) -> str:
        return "vision_encoder.backbone." + name.replace(".installed.", ".")

    def processor(self) -> Any:
        """The video processor holds the one for images, so its file serves both."""
        for_images, for_videos = transformers.Sam2ImageProcessor(), transformers.Sam2VideoVideoProcessor()
        return transformers.Sam2VideoProcessor(for_images, for_videos)

    def postprocess(self, logits: Tensor, ious: Tensor) -> tuple[Tensor, Tensor]:
        """SAM 2 replaces its single mask by the best of the other three if moving the threshold changes its area."""
        decoder: Any = self.decoder
        if not decoder.dynamic_multimask_via_stability:
            return logits, ious
        single, single_iou = choose_output(logits, ious, multimask=False)
        best, best_iou = choose_output(logits, ious, multimask=True)
        delta = decoder.dynamic_multimask_stability_delta
        tight_area, loose_area = ((single > threshold).sum((1, 2, 3)).float() for threshold in (delta, -delta))
        stability = (tight_area / loose_area).masked_fill(loose_area == 0, 1)
        is_stable = stability >= decoder.dynamic_multimask_stability_thresh
        single = torch.where(is_stable[:, None, None, None], single, best)
        single_iou = torch.where(is_stable, single_iou, best_iou)
        return torch.cat([single, logits[:, MULTIMASK]], 1), torch.cat([single_iou[:, None], ious[:, MULTIMASK]], 1)


class _HieraAttention(nn.Module):
    """The installed layer's weights, without the extra set of attention weights that it computes and discards."""

    def __init__(self, installed: Any) -> None:
        super().__init__()
        self.installed = installed

    def forward(self, hidden_states: Tensor) -> Tensor:
        """N x H x W x C. A stage's first block pools its queries, which halves H and W."""
        layer = self.installed
        q, k, v = layer.qkv(hidden_states).chunk(3, -1)
        if layer.query_stride:
            q = F.max_pool2d(q.permute(0, 3, 1, 2), layer.query_stride).permute(0, 2, 3, 1)
        heads = (
            x.flatten(1, 2).unflatten(2, (layer.num_attention_heads, -1)).transpose(1, 2)
            for x in (q * layer.scale, k, v)
        )
        return layer.proj(attend(*heads).transpose(1, 2).reshape(q.shape))


def _read_model(folder: Path) -> Any:
    return read_pretrained(transformers.Sam2Model, folder, "SAM 2.1")
