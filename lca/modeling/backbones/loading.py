"""From a backbone's name or path to a frozen `Backbone`."""

from pathlib import Path
from pkgutil import resolve_name

from lca.hardware import Hardware
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.catalogue import FAMILIES, REVISIONS, SAM, SHORT_NAMES, Family
from lca.modeling.hub import WEIGHTS_FILES, Hub
from lca.settings import check_image_size
from plap.text_files import read_json

HUB = Hub(option="backbone", files=WEIGHTS_FILES, short_names=SHORT_NAMES, revisions=REVISIONS)


def load_backbone(source: str | Path, image_size: int, hardware: Hardware) -> Backbone:
    """`source` is a short name, a Hugging Face repository, a weights file, or a folder like a repository."""
    check_image_size(image_size)
    name, path = HUB.locate(source)
    backbone: Backbone = resolve_name(_family(path).backbone)(name, path, image_size)
    return backbone.freeze(hardware.device, hardware.dtype)


def _family(path: Path) -> Family:
    if path.is_file():  # Only the first SAM is published as a lone file of weights.
        return SAM
    model_type = read_json(path / "config.json", "a model's configuration", dict).get("model_type")
    return next((family for family in FAMILIES if model_type in family.model_types), SAM)
