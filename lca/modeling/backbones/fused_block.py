"""A block of SAM's encoder, computed with fused attention and at any input size."""

import math

import torch
from segment_anything.modeling.image_encoder import Block
from torch import Tensor, nn
from torch.nn import functional as F

from lca.modeling.backbones.attention import attend


class FusedBlock(nn.Module):
    """The installed block's own layers, with its relative-position bias folded into queries and keys.

    The bias of query q for the key in row r and column c is q·Rh[r] + q·Rw[c]. Appending those terms to the
    query, and one-hot codes of r and c to the key, makes it part of their dot product. That is exact, and it
    lets `scaled_dot_product_attention` run without ever building the attention matrix.
    """

    row_bias: Tensor
    column_bias: Tensor
    key_codes: Tensor
    value_bias: Tensor

    def __init__(self, block: Block, grid: int) -> None:
        super().__init__()
        self.block = block
        self.side = block.window_size or grid
        self.register_buffer("row_bias", _relative_positions(block.attn.rel_pos_h, self.side))
        self.register_buffer("column_bias", _relative_positions(block.attn.rel_pos_w, self.side))
        query_bias, _, value_bias = block.attn.qkv.bias.detach().chunk(3)
        self.register_buffer("value_bias", value_bias.clone())
        block.attn.qkv.bias = nn.Parameter(F.pad(query_bias, (0, 2 * len(query_bias))))
        one_hot = torch.eye(self.side)
        codes = torch.cat([one_hot.repeat_interleave(self.side, 0), one_hot.repeat(self.side, 1)], 1)
        widened = block.attn.rel_pos_h.shape[1] + 2 * self.side
        self.spare = math.ceil(widened / 8) * 8 - widened  # CUDA's kernels want a multiple of 8.
        self.register_buffer("key_codes", F.pad(codes, (0, self.spare)))

    def forward(self, x: Tensor) -> Tensor:
        """B x H x W x C, in and out."""
        block, side = self.block, self.side
        batch, grid = x.shape[:2]
        # SAM pads its windows with zeros before this projection. Padding after it is cheaper, and the same
        # if keys and values get no bias: the keys' cancels in the softmax, and the values' passes through.
        qkv = block.attn.qkv(block.norm1(x))
        across = math.ceil(grid / side)
        if spill := across * side - grid:
            qkv = F.pad(qkv, (0, 0, 0, spill, 0, spill))
        windows = qkv.view(batch, across, side, across, side, -1).transpose(2, 3).flatten(0, 2)
        attended = self._attend(windows).view(batch, across, across, side, side, -1).transpose(2, 3)
        attended = attended.reshape(batch, across * side, across * side, -1)[:, :grid, :grid]
        x = x + block.attn.proj((attended + self.value_bias.to(x.dtype)).contiguous())
        return x + block.mlp(block.norm2(x))

    def _attend(self, qkv: Tensor) -> Tensor:
        """N x side x side x 3C to N x side² x C."""
        attention = self.block.attn
        heads = qkv.unflatten(-1, (3, attention.num_heads, -1))
        q, k, v = (part.permute(0, 3, 1, 2, 4) for part in heads.unbind(3))  # Each is N x heads x side x side x d.
        row_terms = torch.einsum("nhrcd,rkd->nhrck", q, self.row_bias.to(q.dtype))
        column_terms = torch.einsum("nhrcd,ckd->nhrck", q, self.column_bias.to(q.dtype))
        spare = q.new_zeros(*q.shape[:-1], self.spare)
        q = torch.cat([q * attention.scale, row_terms, column_terms, spare], -1).flatten(2, 3)
        k = torch.cat([k.flatten(2, 3), self.key_codes.to(k.dtype).expand(*k.shape[:2], -1, -1)], -1)
        return attend(q, k, v.flatten(2, 3)).transpose(1, 2).flatten(2)


def _relative_positions(table: Tensor, side: int) -> Tensor:
    """side x side x d. On a coarser grid one step spans several of the table's, so it is read with a stride."""
    trained_side = (len(table) + 1) // 2
    steps = torch.arange(side)
    places = ((steps[:, None] - steps) * (trained_side / side) + trained_side - 1).clamp(0, len(table) - 1)
    below, above = table.detach()[places.floor().long()], table.detach()[places.ceil().long()]
    return torch.lerp(below, above, places.frac()[..., None])
