"""A frozen backbone with whatever was trained on top of it."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lca.hardware import moved
from lca.modeling.additions.base import Addition, AdditionConfig
from lca.modeling.additions.catalogue import ADDITIONS
from lca.modeling.backbones.base import Activations, Backbone, Features
from lca.modeling.backbones.prompt_embedder import BOTTOM_RIGHT, PADDING, TOP_LEFT
from lca.modeling.exposure import brighten_canvases
from lca.modeling.windows import Window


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


class Attended(NamedTuple):
    """What the decoder knows of N prompts before it draws their masks."""

    image: Tensor
    """N x C x h x w."""
    kernels: Tensor
    """N x 4 x c: each output's mask is its product with the upscaled image."""
    ious: Tensor
    """N x 4."""

    def rows(self, rows: slice) -> "Attended":
        return Attended(*(part[rows] for part in self))


class Segmenter(nn.Module):
    """Its parameters and its `state_dict` are the trained ones only; many can share one backbone."""

    backbone: Backbone

    def __init__(self, backbone: Backbone, config: AdditionConfig | None = None) -> None:
        """Without a config it is the stock model."""
        super().__init__()
        # Bypassing `Module.__setattr__` keeps the backbone out of the parameters and the state dict.
        object.__setattr__(self, "backbone", backbone)
        self.config = dict(config or {})
        self.additions: list[Addition] = []
        for name, kind in ADDITIONS.items():
            addition = kind.build(self.config, backbone)
            if addition is not None:
                self.add_module(name, addition)
                self.additions.append(addition)
        self.brightens = bool(self.config.get("brighten"))
        self.recompute = False
        """Save memory in training by computing each block again in the backward pass."""

        self._changes_input = any(addition.changes_input for addition in self.additions)
        self.adapted_blocks = sorted({index for addition in self.additions for index in addition.blocks})
        # From this block on, the model differs from the stock one.
        self._first_block = 0 if self._changes_input else min(self.adapted_blocks, default=len(backbone.blocks))
        # The tokens are B x H x W x C, which is what convolutions call channels-last.
        self.to(backbone.pixel_mean.device).to(memory_format=torch.channels_last).eval()

    @classmethod
    def restore(cls, backbone: Backbone, config: AdditionConfig, weights: dict[str, Tensor]) -> Self:
        """A trained model, ready for inference."""
        # Building the layers draws random weights, which must not move the caller's random state.
        with torch.random.fork_rng(devices=[]):
            model = cls(backbone, config)
        model.load_state_dict(weights, strict=True)
        for addition in model.additions:
            addition.finish()
        return model.requires_grad_(False)

    @property
    def frozen_positions(self) -> set[int]:
        """The positions of the stock activations that `encode` starts from. Training never changes them."""
        if self._changes_input:
            return set()
        positions = {tap for tap in self.backbone.feature_taps if tap <= self._first_block}
        if self.adapted_blocks:
            # An addition reads its block's input and adds to its output, so the first block's own output is stock too.
            positions |= {self._first_block, self._first_block + 1}
        return positions

    @property
    def trained_block_count(self) -> int:
        """How many blocks the gradient passes through."""
        return len(self.backbone.blocks) - self._first_block

    @property
    def encoder(self) -> Backbone:
        encoder = self.backbone
        for addition in self.additions:
            encoder = addition.choose_encoder(encoder)
        return encoder

    @property
    def mask_decoder(self) -> nn.Module:
        decoder = self.backbone.decoder
        for addition in self.additions:
            decoder = addition.choose_decoder(decoder)
        return decoder

    def expose(self, canvases: Tensor) -> Tensor:
        """Whole pictures' canvases as this model takes them."""
        return brighten_canvases(canvases) if self.brightens else canvases

    def encode(self, canvases: Tensor, frozen_activations: Activations | None = None) -> Features:
        """`canvases` is B x 4 x S x S from `expose`. The frozen activations are computed if not given."""
        backbone = self.encoder
        if frozen_activations is None:
            frozen_activations = backbone.activations(canvases, self.frozen_positions)
        known = {position: frozen_activations[position] for position in self.frozen_positions}
        if self._changes_input:
            x = backbone.tokens(canvases, [addition.before_encoder for addition in self.additions])
        else:
            x = known[self._first_block]
        for index in range(self._first_block, len(backbone.blocks)):
            if self.recompute and self.training:
                x = checkpoint(self._block, index, x, known.get(index + 1), use_reentrant=False)
            else:
                x = self._block(index, x, known.get(index + 1))
            if index + 1 in backbone.feature_taps:
                known[index + 1] = x
        return backbone.neck([known[position] for position in backbone.feature_taps])

    def _block(self, index: int, x: Tensor, known_output: Tensor | None) -> Tensor:
        output = self.encoder.blocks[index](x) if known_output is None else known_output
        for addition in self.additions:
            output = addition.after_block(index, x, output)
        return output

    def decode(self, features: Features, prompts: Prompts) -> tuple[Tensor, Tensor]:
        """N x 4 x h x w logits and N x 4 predicted IoUs. `features` has a row for each prompt, or one."""
        if self.training:
            return self._decode(tuple(maps.to(self.backbone.dtype) for maps in features), prompts)
        # The decoder is small, and half precision moves its masks ten times as far as the encoder's.
        with torch.autocast(features[0].device.type, enabled=False):
            return self._decode(tuple(maps.float() for maps in features), prompts)

    def _decode(self, features: Features, prompts: Prompts) -> tuple[Tensor, Tensor]:
        return self.decode_embedded(features, *self._embed(prompts))

    def attend(self, features: Features, prompts: Prompts) -> Attended:
        """The first half of `decode`, for float32 features. `logits` is the second."""
        return self._attend(features, *self._embed(prompts))

    def _embed(self, prompts: Prompts) -> tuple[Tensor, Tensor]:
        embedder, device = self.backbone.prompts, self.backbone.pixel_mean.device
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
        return embedder(torch.cat(points, 1), torch.cat(labels, 1)), dense

    def decode_embedded(self, features: Features, tokens: Tensor, dense: Tensor) -> tuple[Tensor, Tensor]:
        attended = self._attend(features, tokens, dense)
        outputs = self.logits(features, attended), attended.ious
        return outputs if self.training else self.backbone.postprocess(*outputs)

    def _attend(self, features: Features, tokens: Tensor, dense: Tensor) -> Attended:
        decoder: Any = self.mask_decoder
        outputs, image = self.backbone.attend(decoder, features[0] + dense.to(features[0].dtype), tokens)
        kernels = [network(outputs[:, place]) for place, network in enumerate(decoder.output_hypernetworks_mlps, 1)]
        return Attended(image, torch.stack(kernels, 1), decoder.iou_prediction_head(outputs[:, 0]).float())

    def logits(self, features: Features, attended: Attended, cells: Window | None = None) -> Tensor:
        """N x 4 x 4h x 4w, over h x w of the image's features or by default over all."""
        image, *finer = (_part_of(maps, cells, features[0].shape[2]) for maps in (attended.image, *features[1:]))
        upscaled = self.backbone.upscale(self.mask_decoder, image, tuple(finer))
        return (attended.kernels @ upscaled.flatten(2)).unflatten(2, upscaled.shape[2:]).float()


def _part_of(maps: Tensor, cells: Window | None, grid: int) -> Tensor:
    if cells is None:
        return maps
    rows, columns = Window(*(number * (maps.shape[2] // grid) for number in cells)).slices
    return maps[..., rows, columns]
