"""The one interface between a frozen Segment Anything model and everything else in `lca`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from lca.hardware import Hardware
from lca.modeling.backbones.prompt_embedder import PromptEmbedder
from lca.modeling.hub import Base
from lca.modeling.placement import Framing
from lca.protocols import STANDARD, Protocol

Activations = dict[int, Tensor]
"""B x H x W x C, by position: i is the input of block i, and so the output of block i − 1."""

Features = tuple[Tensor, ...]
"""The B x C x H x W maps that the decoder reads, the image embedding first."""

_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


class Backbone(nn.Module, ABC):
    stretches: ClassVar[bool]
    """Whether the model was trained on pictures stretched to a square."""
    pads_boxes: ClassVar[bool]
    """Whether a prompt with a box gets the padding point that a prompt without one does."""
    feature_names: ClassVar[tuple[str, ...]]
    plain_formats: ClassVar[tuple[str, ...]] = ()
    """The formats of `lca export` that hold its weights alone."""

    path: Path
    """The file or folder that the weights were read from."""
    blocks: nn.ModuleList
    adaptable: dict[int, int]
    """The width of each block whose output has its input's shape, by index."""
    feature_taps: tuple[int, ...]
    """The positions that the neck reads."""
    prompts: PromptEmbedder
    decoder: nn.Module
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, name: str, stock: nn.Module, image_size: int, multiple: int) -> None:
        super().__init__()
        self.base = Base.of(name, stock.state_dict())
        self.stock_size = sum(parameter.numel() for parameter in stock.parameters())
        self.image_size = image_size
        self.canvas = math.ceil(image_size / multiple) * multiple
        self.dtype = torch.float32
        self.register_buffer("pixel_mean", torch.tensor(_MEAN).view(3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(_STD).view(3, 1, 1))

    @abstractmethod
    def stem(self, image: Tensor) -> Tensor:
        """The first block's input, for a normalised B x 3 x canvas x canvas image."""

    @abstractmethod
    def neck(self, tapped: list[Tensor]) -> Features: ...

    @abstractmethod
    def attend(self, decoder: nn.Module, image: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The decoder's transformer. `decoder` is this backbone's or a tuned copy, and `image` has N rows or one.

        Returns N x 5 x C, which is the IoU token and the four mask tokens, and the image as N x C x h x w.
        """

    @abstractmethod
    def upscale(self, decoder: nn.Module, attended: Tensor, finer: Features) -> Tensor:
        """N x c x 4h x 4w, for any part of the attended image and the same part of the other feature maps."""

    def postprocess(self, logits: Tensor, ious: Tensor) -> tuple[Tensor, Tensor]:
        """What the publisher's model does to the decoder's outputs at inference. Training sees them as they are."""
        return logits, ious

    def read_stock_model(self) -> nn.Module:
        """A fresh copy of the publisher's own model, to merge additions into. Only `plain_formats` need it."""
        raise NotImplementedError

    def stock_layer_name(self, name: str) -> str:
        """What that model calls a layer of `patch_embed` or of `blocks`."""
        raise NotImplementedError

    def name_in_stock(self, published_name: str) -> str:
        """What that model calls a tensor of the file on Hugging Face."""
        return published_name

    def processor(self) -> Any:
        """The object with which `transformers` prepares pictures and prompts for it."""
        raise NotImplementedError

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.pixel_mean.device, self.dtype)

    def framing(self, protocol: Protocol = STANDARD) -> Framing:
        return Framing(self.image_size, self.canvas, self.stretches or protocol.stretches)

    def freeze(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Store the blocks' matrices in the precision they are used in; norms stay in float32."""
        self.dtype = dtype
        for module in self.blocks.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)
        for name, parameter in self.decoder.named_parameters():
            # A key's bias cancels in the softmax, and SAM's is large enough to drown the keys in half precision.
            if name.endswith("k_proj.bias"):
                parameter.data = torch.zeros_like(parameter)
        return self.requires_grad_(False).eval().to(device)

    def tokens(self, canvases: Tensor, enhancers: Iterable[Callable[[Tensor, Tensor], Tensor]] = ()) -> Tensor:
        """The first block's input, for B x 4 x canvas x canvas as `Placement.place` gives them."""
        image, inside = canvases[:, :3] / 255, canvases[:, 3:].float()
        for enhance in enhancers:
            image = enhance(image, inside)
        normalised = (image - self.pixel_mean) / self.pixel_std * inside
        return self.stem(normalised).to(self.dtype).contiguous()

    @torch.no_grad()
    def activations(self, canvases: Tensor, positions: Collection[int]) -> Activations:
        """The stock encoder's activations, computed no further than the last one asked for."""
        if not positions:
            return {}
        x = self.tokens(canvases)
        found = {0: x} if 0 in positions else {}
        for index in range(max(positions)):
            x = self.blocks[index](x)
            if index + 1 in positions:
                found[index + 1] = x
        return found
