"""What a sample's pictures are trained towards and scored against."""

from collections.abc import Callable
from dataclasses import dataclass

from lca.modeling.placement import Placement
from lca.modeling.windows import Size
from plap.pictures.masks import Rle
from plap.records import Instance, Sample


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Masks over a whole picture, which hold for the clean picture and every variant alike."""

    size: Size
    instances: tuple[Instance, ...]
    ignore: Rle | None = None
    """Pixels that neither the loss nor the score counts."""

    @property
    def objects(self) -> list[Instance]:
        """The instances that are prompted for: all but the crowds."""
        return [instance for instance in self.instances if not instance.is_crowd]

    def visible(self, placement: Placement, least_share: float = 0) -> "Targets":
        """Those of which the placement shows more than `least_share`, each cut to its window."""
        cut = [
            Instance(instance.category, placement.visible(instance.rle), instance.is_crowd)
            for instance in self.instances
        ]
        shown = [
            part
            for part, whole in zip(cut, self.instances, strict=True)
            if part.rle.area > least_share * whole.rle.area
        ]
        return Targets(size=self.size, instances=tuple(shown), ignore=self.ignore)


TargetSource = Callable[[Sample], Targets]
"""A sample's labels, or masks that a model predicts on its clean picture."""


def labels_of(sample: Sample) -> Targets:
    return Targets(size=(sample.height, sample.width), instances=sample.instances, ignore=sample.ignore)
