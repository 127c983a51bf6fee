"""A frozen backbone with whatever was trained on top of it."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lca.hardware import moved
from lca.modeling.additions.adapter import Adapter
from lca.modeling.additions.front import Front
from lca.modeling.backbones.base import Activations, Backbone, Features
from lca.modeling.backbones.prompt_embedder import BOTTOM_RIGHT, PADDING, TOP_LEFT
from plap.errors import require


@dataclass(frozen=True, kw_only=True)
class Additions:
    """What is trained. The defaults add nothing, and give the stock model."""

    blocks: int = 0
    """How many of the last blocks have an adapter."""
    adapter: str = "v3"
    front: bool = False
    decoder: bool = False


class Prompts(NamedTuple):
    """N prompts of one kind, in canvas pixels."""

    points: Tensor | None = None
    """N x K x 2: x, y."""
    labels: Tensor | None = None
    """N x K: 1 on the object, 0 off it."""
    boxes: Tensor | None = None
    """N x 4: left, top, right, bottom."""
    masks: Tensor | None = None
    """N x 1 x h x w logits from an earlier prediction."""

    def to(self, device: torch.device) -> "Prompts":
        return Prompts(*(part if part is None else moved(part, device) for part in self))

    def rows(self, rows: slice | Tensor) -> "Prompts":
        return Prompts(*(part if part is None else part[rows] for part in self))


class Segmenter(nn.Module):
    """Its parameters and its `state_dict` are the trained ones only; many can share one backbone."""

    backbone: Backbone

    def __init__(self, backbone: Backbone, additions: Additions = Additions()) -> None:
        super().__init__()
        object.__setattr__(self, "backbone", backbone)  # not a submodule
        self.additions = additions
        available = len(backbone.adaptable)
        require(additions.blocks <= available, f"--blocks can be at most {available} for {backbone.base.name}.")
        adapted = list(backbone.adaptable.items())[available - additions.blocks :]
        self.adapters = nn.ModuleDict({str(index): Adapter(width, additions.adapter) for index, width in adapted})
        self.front = Front() if additions.front else None
        self.decoder = copy.deepcopy(backbone.decoder).requires_grad_(True) if additions.decoder else None
        self.recompute = False
        """Save memory in training by computing each block again in the backward pass."""

        # The block at which this model parts from the stock one.
        self._fork = 0 if self.front else min((index for index, _ in adapted), default=len(backbone.blocks))
        self.to(backbone.pixel_mean.device).to(memory_format=torch.channels_last).eval()  # as the tokens lie

    @property
    def constants(self) -> set[int]:
        """The positions of the stock activations that `encode` starts from. Training never changes them."""
        if self.front:
            return set()
        upstream = {position for position in self.backbone.outlets if position <= self._fork}
        # An adapter reads its block's input, so the first adapted block's own output is constant too.
        return upstream | {self._fork, self._fork + 1} if self.adapters else upstream

    def encode(self, canvases: Tensor, constants: Activations | None = None) -> Features:
        """`canvases` is B x 4 x S x S from `Framing.place`; `constants` are computed if not given."""
        backbone = self.backbone
        known = backbone.activations(canvases, self.constants) if constants is None else constants
        known = {position: known[position] for position in self.constants}
        x = backbone.tokens(canvases, self.front) if self.front else known[self._fork]
        for index in range(self._fork, len(backbone.blocks)):
            if self.recompute and self.training:
                x = checkpoint(self._block, index, x, known.get(index + 1), use_reentrant=False)
            else:
                x = self._block(index, x, known.get(index + 1))
            if index + 1 in backbone.outlets:
                known[index + 1] = x
        return backbone.neck([known[position] for position in backbone.outlets])

    def _block(self, index: int, x: Tensor, output: Tensor | None) -> Tensor:
        output = self.backbone.blocks[index](x) if output is None else output
        return output + self.adapters[str(index)](x) if str(index) in self.adapters else output

    def decode(self, features: Features, prompts: Prompts) -> tuple[Tensor, Tensor]:
        """N x 4 x h x w logits and N x 4 predicted IoUs. `features` has a row for each prompt, or one."""
        if self.training:
            return self._decode(tuple(maps.to(self.backbone.dtype) for maps in features), prompts)
        # The decoder is small, and half precision moves its masks ten times as far as the encoder's.
        with torch.autocast(features[0].device.type, enabled=False):
            return self._decode(tuple(maps.float() for maps in features), prompts)

    def _decode(self, features: Features, prompts: Prompts) -> tuple[Tensor, Tensor]:
        embedder, device = self.backbone.prompts, features[0].device
        count = next((len(part) for part in prompts if part is not None), 1)
        points, labels = [torch.zeros(count, 0, 2, device=device)], [torch.zeros(count, 0, device=device)]
        if prompts.points is not None and prompts.labels is not None:
            points.append(prompts.points)
            labels.append(prompts.labels)
        if prompts.boxes is not None:
            points.append(prompts.boxes.reshape(count, 2, 2))
            labels.append(torch.arange(TOP_LEFT, BOTTOM_RIGHT + 1, device=device).expand(count, 2))
        if self.backbone.pads_boxes or (prompts.boxes is None and prompts.points is not None):
            points.append(torch.zeros(count, 1, 2, device=device))
            labels.append(torch.full((count, 1), PADDING, device=device))
        dense = embedder.no_mask if prompts.masks is None else embedder.mask_net(prompts.masks)
        return self.decode_embedded(features, embedder(torch.cat(points, 1), torch.cat(labels, 1)), dense)

    def decode_embedded(self, features: Features, tokens: Tensor, dense: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.backbone.decode(self.decoder or self.backbone.decoder, features, tokens, dense)
        return outputs if self.training else self.backbone.answers(*outputs)
