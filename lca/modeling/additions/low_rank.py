"""Low-rank updates (LoRA, Hu et al. 2021) to the encoder's patch embedding and to every matrix of its blocks."""

import copy
from itertools import chain
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lca.modeling.additions.base import Addition, AdditionConfig, ParameterGroup
from lca.modeling.backbones.base import Backbone
from lca.settings import TrainSettings

Layer = nn.Linear | nn.Conv2d


class Update(nn.Module):
    """`up @ down`, a change to one layer's weights. It starts at exactly zero."""

    def __init__(self, layer: Layer, rank: int) -> None:
        super().__init__()
        self.shape = layer.weight.shape
        outputs, inputs = layer.weight.flatten(1).shape
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-1, 1) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def added_to(self, weight: Tensor) -> Tensor:
        return (weight.float() + (self.up @ self.down).view(self.shape)).to(weight.dtype)


class _Updated(nn.Module):
    def __init__(self, layer: Layer, update: Update) -> None:
        super().__init__()
        self.layer, self.update = layer, update

    @property
    def weight(self) -> Tensor:
        """SAM 2's patch embedding reads it to choose its input's precision."""
        return self.layer.weight

    def forward(self, x: Tensor) -> Tensor:
        layer, update = self.layer, self.update
        if isinstance(layer, nn.Conv2d):
            return F.conv2d(x, update.added_to(layer.weight), layer.bias, layer.stride, layer.padding)
        # Going through the two thin matrices spares the backward pass a gradient of the full matrix's size.
        rows = x.flatten(0, -2)
        updated = torch.addmm(layer(rows), F.linear(rows, update.down), update.up.T)
        return updated.unflatten(0, x.shape[:-1])


class LowRank(Addition, nn.ModuleDict):
    """An `Update` for each layer, under the layer's name with `/` for each dot.

    It runs a copy of the backbone that shares the frozen tensors, so the backbone itself stays as it is.
    """

    setting_names = ("rank", "adapter_lr")
    changes_input = True

    encoder: Backbone

    def __init__(self, backbone: Backbone, rank: int) -> None:
        super().__init__()
        frozen_tensors = {id(tensor): tensor for tensor in chain(backbone.parameters(), backbone.buffers())}
        # Bypassing `Module.__setattr__` keeps the frozen tensors out of the parameters and the state dict.
        object.__setattr__(self, "encoder", copy.deepcopy(backbone, frozen_tensors))
        for name, layer in list(self.encoder.named_modules()):
            if isinstance(layer, Layer) and name.startswith(("patch_embed.", "blocks.")):
                self[name.replace(".", "/")] = update = Update(layer, rank)
                self.encoder.set_submodule(name, _Updated(layer, update))

    @classmethod
    def configure(cls, settings: TrainSettings, backbone: Backbone, has_masks: bool) -> AdditionConfig:
        return {"rank": settings.rank}

    @classmethod
    def build(cls, config: AdditionConfig, backbone: Backbone) -> Self | None:
        return cls(backbone, config["rank"]) if config.get("rank") else None

    def parameter_groups(self, settings: TrainSettings) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()), settings.peak_adapter_lr, weight_decay=1e-2)]

    def choose_encoder(self, encoder: Backbone) -> Backbone:
        return self.encoder

    @torch.no_grad()
    def finish(self) -> None:
        """Fold each update into its copy of the layer, after which the model costs what the stock one does."""
        for name, updated in list(self.encoder.named_modules()):
            if isinstance(updated, _Updated):
                updated.layer.weight = nn.Parameter(updated.update.added_to(updated.weight), requires_grad=False)
                self.encoder.set_submodule(name, updated.layer)

    @torch.no_grad()
    def merge_into(self, stock: nn.Module) -> None:
        for name, update in self.items():
            layer_name = self.encoder.stock_layer_name(name.replace("/", "."))
            weight = stock.get_parameter(f"{layer_name}.weight")
            weight.copy_(cast(Update, update).added_to(weight))

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Each block is compiled alone, so that like blocks share their code."""
        for block in self.encoder.blocks:
            block.compile(*arguments, **options)
