"""A trained copy of the mask decoder."""

import copy
from typing import Self

from torch import nn

from lca.modeling.additions.base import Addition, AdditionConfig, ParameterGroup
from lca.modeling.backbones.base import Backbone
from lca.settings import TrainSettings


class TunedDecoder(Addition):
    """It has the stock decoder's layers under their own names, so the backbone runs either in the same way."""

    setting_names = ("decoder_lr",)

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        for name, layer in copy.deepcopy(stock).named_children():
            self.add_module(name, layer.requires_grad_(True))

    @classmethod
    def configure(cls, settings: TrainSettings, backbone: Backbone, has_masks: bool) -> AdditionConfig:
        return {"decoder": has_masks}

    @classmethod
    def build(cls, config: AdditionConfig, backbone: Backbone) -> Self | None:
        return cls(backbone.decoder) if config.get("decoder") else None

    def parameter_groups(self, settings: TrainSettings) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()), settings.decoder_lr, weight_decay=5e-2)]

    def choose_decoder(self, decoder: nn.Module) -> nn.Module:
        return self

    def merge_into(self, stock: nn.Module) -> None:
        # SAM 2's own decoder has a few more layers, which are not trained.
        for name, layer in self.named_children():
            stock.get_submodule(f"mask_decoder.{name}").load_state_dict(layer.state_dict())
