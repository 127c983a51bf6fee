"""What the segmenter, the trainer, the report and the exports need to know of anything that is trained."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor, nn

from lca.modeling.backbones.base import Backbone
from lca.settings import TrainSettings

AdditionConfig = Mapping[str, Any]
"""The JSON values from which a model's additions are built again. A checkpoint stores it, and each has its own keys."""


class ParameterGroup(NamedTuple):
    parameters: list[nn.Parameter]
    peak_lr: float
    weight_decay: float


class Addition(nn.Module):
    """Trained weights beside a frozen backbone, which they must never change in place: other models share it.

    A fresh addition leaves the model's output as it was. A subclass overrides the hooks at which it acts.
    """

    setting_names: ClassVar[tuple[str, ...]] = ()
    """The fields of `TrainSettings` that only matter to a method with this addition."""
    changes_input: ClassVar[bool] = False
    """Whether even the first block's input differs from the stock one, so that nothing can be cached."""
    why_not_merged: ClassVar[str | None] = None
    """Why stock weights cannot express it, or None if `merge_into` does that."""

    @classmethod
    def configure(cls, settings: TrainSettings, backbone: Backbone, has_masks: bool) -> AdditionConfig:
        """Its part of the config of a new run whose method names it."""
        raise NotImplementedError

    @classmethod
    def build(cls, config: AdditionConfig, backbone: Backbone) -> Self | None:
        """None if the config does not ask for it."""
        raise NotImplementedError

    def parameter_groups(self, settings: TrainSettings) -> list[ParameterGroup]:
        raise NotImplementedError

    @property
    def blocks(self) -> list[int]:
        """The encoder's blocks to whose output it adds. Everything before the first stays stock, and can be cached."""
        return []

    def finish(self) -> None:
        """Its weights will not change again, so it may take a quicker form."""

    def before_encoder(self, image: Tensor, inside: Tensor) -> Tensor:
        """`image` is B x 3 x S x S from 0 to 1; `inside` is B x 1 x S x S and 0 on the padding."""
        return image

    def choose_encoder(self, encoder: Backbone) -> Backbone:
        """Whose stem, blocks and neck are run. Only an addition that `changes_input` may give another."""
        return encoder

    def after_block(self, index: int, block_input: Tensor, block_output: Tensor) -> Tensor:
        """Both are B x H x W x C."""
        return block_output

    def choose_decoder(self, decoder: nn.Module) -> nn.Module:
        return decoder

    def scalars(self) -> dict[str, float]:
        """What training logs of it."""
        return {}

    def gates(self) -> dict[str, nn.Module]:
        """The modules whose outputs the report draws."""
        return {}

    def merge_into(self, stock: nn.Module) -> None:
        """Write it into a fresh copy of the publisher's own model."""
        raise NotImplementedError
