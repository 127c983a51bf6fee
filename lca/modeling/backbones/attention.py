"""Attention that never builds its whole matrix, by the quickest route on each device."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

_TILE = 2**22  # A CPU computes this many attention weights at a time.


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q kᵀ) v, each N x heads x L x d. The values may be narrower than the queries and keys."""
    if q.device.type != "cpu" or torch.compiler.is_exporting():
        widened = F.pad(v, (0, q.shape[-1] - v.shape[-1]))  # The fused kernels want the values as wide as the queries.
        return F.scaled_dot_product_attention(q, k, widened, scale=1.0)[..., : v.shape[-1]]
    # PyTorch's fused CPU kernel is no quicker in bfloat16 than in float32. Plain products are, in tiles
    # that stay in the cache.
    queries, keys = q.shape[2], k.shape[2]
    heads, rows = max(1, _TILE // (queries * keys)), max(1, _TILE // keys)
    out = v.new_empty(*q.shape[:3], v.shape[3])
    q, k, v, flat = (part.flatten(0, 1) for part in (q, k, v, out))
    for head, row in product(range(0, len(q), heads), range(0, queries, rows)):
        group = slice(head, head + heads)
        flat[group, row : row + rows] = (q[group, row : row + rows] @ k[group].mT).softmax(-1) @ v[group]
    return out
