"""A detector as its publisher gives it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lca.modeling.hub import WEIGHTS_FILES, Base, Hub, quiet_transformers, read_pretrained
from lca.settings import DEFAULT_DETECTOR
from plap.errors import PlapError, needs_extra, require

HUB = Hub(
    option="detector",
    files=(*WEIGHTS_FILES, "preprocessor_config.json"),
    short_names={"detr-resnet-50": DEFAULT_DETECTOR},
    revisions={DEFAULT_DETECTOR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"},
)


@dataclass(frozen=True)
class Pretrained:
    base: Base
    folder: Path
    model: Any
    processor: Any

    @classmethod
    def read(cls, source: str | Path) -> Self:
        """`source` is a short name, a Hugging Face repository, or a folder like one."""
        with needs_extra("detector"):
            import scipy  # noqa: F401 (the losses match boxes with it)
            import timm  # noqa: F401 (DETR's backbone is built with it)
            import transformers

        name, folder = HUB.locate(source)
        require(
            (folder / "config.json").is_file(),
            f"{folder} is neither a run of `lca train --method detector` nor a folder with a detector's config.json.",
        )
        model = read_pretrained(transformers.AutoModelForObjectDetection, folder, "a detector")
        try:
            with quiet_transformers():
                processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise PlapError(f"{folder} has no usable preprocessor_config.json, which says how to resize.") from error
        return cls(Base.of(name, model.state_dict()), folder, model, processor)
