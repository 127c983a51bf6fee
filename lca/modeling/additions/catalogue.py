"""The table of additions."""

from typing import Any

from lca.modeling.additions.adapter import Adapters
from lca.modeling.additions.base import Addition, AdditionConfig
from lca.modeling.additions.decoder import TunedDecoder
from lca.modeling.additions.front import Front
from lca.modeling.additions.low_rank import LowRank
from lca.modeling.backbones.base import Backbone
from lca.settings import TrainSettings

ADDITIONS: dict[str, type[Addition]] = {
    "adapters": Adapters,
    "front": Front,
    "decoder": TunedDecoder,
    "low_rank": LowRank,
}
"""A name is also the prefix of its tensors in a checkpoint. New rows go last, as the order decides the random start."""


def configure_additions(settings: TrainSettings, backbone: Backbone, has_masks: bool = True) -> AdditionConfig:
    config: dict[str, Any] = {"brighten": True} if settings.method_spec.brightens else {}
    for name in settings.method_spec.additions:
        config |= ADDITIONS[name].configure(settings, backbone, has_masks)
    return config
