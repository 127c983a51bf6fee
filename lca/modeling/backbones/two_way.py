"""The mask decoder's two-way transformer, on the installed layers' weights and with a third of their arithmetic.

The stock layers project each of the image's 4,096 features, for every prompt. A prompt has only about eight tokens,
so here the projections are applied to the tokens instead. The result is the same.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class LayerNames(NamedTuple):
    """What a family calls the parts that the two families name differently."""

    norm: str
    final_norm: str
    out_projection: str
    heads: str


class _Attention:
    """One installed attention layer. Its inputs are ... x length x C, and its heads are ... x heads x length x d."""

    def __init__(self, layer: Any, names: LayerNames) -> None:
        self.layer, self.out = layer, getattr(layer, names.out_projection)
        self.heads = getattr(layer, names.heads)
        self.scale = (layer.q_proj.out_features // self.heads) ** -0.5

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def by_head(self, parameter: Tensor) -> Tensor:
        return parameter.unflatten(0, (self.heads, -1))

    def plain(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        layer = self.layer
        heads = self.split(layer.q_proj(queries)), self.split(layer.k_proj(keys)), self.split(layer.v_proj(values))
        return self.out(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))

    def tokens_read_image(self, queries: Tensor, placed: Tensor, image: Tensor, is_shared: bool) -> Tensor:
        """N x T x C. `placed` is the image with its positions added."""
        if is_shared:  # Every prompt's tokens ask the one image, as one long sequence.
            return self.plain(queries.flatten(0, 1)[None], placed, image).view(queries.shape)
        # The keys' bias adds the same to each of a query's scores, so the softmax cancels it.
        folded = self.split(self.layer.q_proj(queries)) @ self.by_head(self.layer.k_proj.weight)
        read = F.scaled_dot_product_attention(
            folded.flatten(1, 2)[:, None], placed[:, None], image[:, None], scale=self.scale
        )
        values = read[:, 0].unflatten(1, (self.heads, -1)) @ self.by_head(self.layer.v_proj.weight).mT
        # Processes exchange a gradient for every parameter, so the keys' bias still gets its zero.
        bias = self.layer.v_proj.bias + 0 * self.layer.k_proj.bias
        return self.out(values.transpose(1, 2).flatten(2) + bias)

    def image_reads_tokens(self, placed: Tensor, keys: Tensor, tokens: Tensor, is_shared: bool) -> Tensor:
        """N x P x C."""
        layer = self.layer
        key_heads = self.split(layer.k_proj(keys)) * self.scale
        if is_shared:
            scores = torch.einsum("nhtd,hpd->nhtp", key_heads, self.split(layer.q_proj(placed))[0])
        else:
            folded = (key_heads @ self.by_head(layer.q_proj.weight)).flatten(1, 2)
            bias = (key_heads @ self.by_head(layer.q_proj.bias)[..., None]).flatten(1, 2)
            scores = torch.baddbmm(bias, folded, placed.mT).unflatten(1, (self.heads, -1))
        # Each head's weights sum to 1, so each can carry an equal part of the output's bias.
        values = self.split(layer.v_proj(tokens)) @ self.by_head(self.out.weight.T) + self.out.bias / self.heads
        return scores.softmax(2).flatten(1, 2).mT @ values.flatten(1, 2)


def two_way(
    transformer: Any, names: LayerNames, image: Tensor, positions: Tensor, prompts: Tensor
) -> tuple[Tensor, Tensor]:
    """N x T x C tokens and N x C x h x w features, for N x T x C prompts on an image that has N rows or one."""
    grid = image.shape[2:]
    image, positions = image.flatten(2).mT.contiguous(), positions.flatten(2).mT.contiguous()
    tokens = prompts
    for depth, layer in enumerate(transformer.layers):
        norms = [getattr(layer, f"{names.norm}{number}") for number in range(1, 5)]
        among_tokens, to_image, to_tokens = (
            _Attention(attention, names)
            for attention in (layer.self_attn, layer.cross_attn_token_to_image, layer.cross_attn_image_to_token)
        )
        if depth == 0:
            tokens = norms[0](among_tokens.plain(tokens, tokens, tokens))
        else:
            tokens = norms[0](tokens + among_tokens.plain(tokens + prompts, tokens + prompts, tokens))
        # Until the first layer has changed it, one image serves all the prompts.
        placed, is_shared = image + positions, depth == 0 and image.shape[0] == 1
        tokens = norms[1](tokens + to_image.tokens_read_image(tokens + prompts, placed, image, is_shared))
        tokens = norms[2](tokens + layer.mlp(tokens))
        image = norms[3](image + to_tokens.image_reads_tokens(placed, tokens + prompts, tokens, is_shared))
    final = _Attention(transformer.final_attn_token_to_image, names)
    tokens = tokens + final.tokens_read_image(tokens + prompts, image + positions, image, is_shared=False)
    return getattr(transformer, names.final_norm)(tokens), image.unflatten(1, grid).permute(0, 3, 1, 2)
