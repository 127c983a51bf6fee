"""Attention that never builds its whole matrix, by the quickest route on each device."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

# This many attention weights are computed at a time. On a CPU they then stay in the cache.
_TILE = 2**22
_GPU_TILE = 2**25


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q kᵀ) v, each N x heads x L x d. The values may be narrower than the queries and keys."""
    if has_fused_kernel(q.device, q.dtype) or _is_exporting():
        # The fused kernels want the values as wide as the queries.
        widened = F.pad(v, (0, q.shape[-1] - v.shape[-1]))
        return F.scaled_dot_product_attention(q, k, widened, scale=1.0)[..., : v.shape[-1]]
    return _attend_in_tiles(q, k, v, recompute=q.device.type != "cpu")


def has_fused_kernel(device: torch.device, dtype: torch.dtype) -> bool:
    """Elsewhere PyTorch falls back, without a word, to building the whole matrix and keeping it for the backward pass.

    MPS has no fused backward pass, and GPUs before Ampere have no kernel for bfloat16. The CPU's fused kernel is no
    quicker in bfloat16 than in float32, while plain products are.
    """
    return device.type == "cuda" and (dtype != torch.bfloat16 or torch.cuda.get_device_capability(device) >= (8, 0))


def _is_exporting() -> bool:
    # Before torch 2.7, only `is_compiling` tells, and it is true of both.
    return getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)()


def _attend_in_tiles(q: Tensor, k: Tensor, v: Tensor, recompute: bool) -> Tensor:
    """With `recompute`, the backward pass computes each tile again, where it would otherwise keep them all."""
    queries, keys = q.shape[2], k.shape[2]
    tile = _GPU_TILE if recompute else _TILE
    heads_in_tile, rows_in_tile = max(1, tile // (queries * keys)), max(1, tile // keys)
    out = v.new_empty(*q.shape[:3], v.shape[3])
    q, k, v, flat_out = (part.flatten(0, 1) for part in (q, k, v, out))
    for head, row in product(range(0, len(q), heads_in_tile), range(0, queries, rows_in_tile)):
        heads, rows = slice(head, head + heads_in_tile), slice(row, row + rows_in_tile)
        parts = q[heads, rows], k[heads], v[heads]
        if recompute and q.requires_grad:
            flat_out[heads, rows] = checkpoint(_attend_plainly, *parts, use_reentrant=False, preserve_rng_state=False)
        else:
            flat_out[heads, rows] = _attend_plainly(*parts)
    return out


def _attend_plainly(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT).softmax(-1) @ v
