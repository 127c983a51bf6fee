"""From a backbone's name or path to a frozen `Backbone`."""

import re
from pathlib import Path
from pkgutil import resolve_name

import huggingface_hub

from lca.hardware import Hardware
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.catalogue import FAMILIES, REVISIONS, SAM, SHORT_NAMES, Family
from lca.settings import check_image_size
from plap.errors import PlapError, require
from plap.files import user_path
from plap.text_files import read_json

_FILES = ("config.json", "model.safetensors")


def load_backbone(source: str | Path, image_size: int, hardware: Hardware) -> Backbone:
    """`source` is a short name, a Hugging Face repository, a weights file, or a folder like a repository."""
    check_image_size(image_size)
    path = user_path(source)
    if path.exists():
        name = path.resolve().name  # A checkpoint may be shared, so it never holds a user's path.
    else:
        name = SHORT_NAMES.get(str(source), str(source))
        path = _download(name)
    backbone: Backbone = resolve_name(_family(path).backbone)(name, path, image_size)
    return backbone.freeze(hardware.device, hardware.dtype)


def _family(path: Path) -> Family:
    if path.is_file():  # Only the first SAM is published as a lone file of weights.
        return SAM
    model_type = read_json(path / "config.json", "a model's configuration", dict).get("model_type")
    return next((family for family in FAMILIES if model_type in family.model_types), SAM)


def _download(repository: str) -> Path:
    require(
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) and not repository.endswith((".pth", ".pt", ".safetensors")),
        f"The backbone {repository!r} is not a file, a Hugging Face repository or one of {', '.join(SHORT_NAMES)}.",
    )
    try:
        revision = REVISIONS.get(repository)
        files = [huggingface_hub.hf_hub_download(repository, name, revision=revision) for name in _FILES]
    except Exception as error:  # The hub's HTTP and storage clients each have error classes of their own.
        raise PlapError(
            f"Cannot fetch {repository} from Hugging Face ({''.join(str(error).splitlines()[:1]) or repr(error)}). "
            "Run the command again, or without a network, pass the weights as --backbone FILE."
        ) from error
    return Path(files[0]).parent
