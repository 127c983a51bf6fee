"""From a backbone's name or path to a frozen `Backbone`."""

import re
from pathlib import Path

import huggingface_hub

from lca.hardware import Hardware
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.sam import SamBackbone
from lca.settings import check_image_size
from plap.errors import PlapError, require
from plap.files import user_path
from plap.text_files import read_json

NAMES = {
    **{f"sam-vit-{size}": f"facebook/sam-vit-{size}" for size in ("base", "large", "huge")},
    **{f"sam2.1-{size}": f"facebook/sam2.1-hiera-{size}" for size in ("tiny", "small", "base-plus", "large")},
}


def load_backbone(source: str | Path, image_size: int, hardware: Hardware) -> Backbone:
    """`source` is a short name, a Hugging Face repository, a weights file, or a folder like a repository."""
    check_image_size(image_size)
    path = user_path(source)
    if path.exists():
        name = path.resolve().name  # a checkpoint may be shared, so it never holds a user's path
    else:
        name = NAMES.get(str(source), str(source))
        path = _download(name)
    backbone: Backbone
    if path.is_file():
        backbone = SamBackbone(name, path, image_size)
    elif str(read_json(path / "config.json", "a model's configuration", dict).get("model_type")).startswith("sam2"):
        from lca.modeling.backbones.sam2 import Sam2Backbone

        backbone = Sam2Backbone(name, path, image_size)
    else:
        backbone = SamBackbone(name, path / "model.safetensors", image_size)
    return backbone.freeze(hardware.device, hardware.dtype)


def _download(repository: str) -> Path:
    require(
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) and not repository.endswith((".pth", ".pt", ".safetensors")),
        f"The backbone {repository!r} is not a file, a Hugging Face repository or one of {', '.join(NAMES)}.",
    )
    try:
        files = [huggingface_hub.hf_hub_download(repository, name) for name in ("config.json", "model.safetensors")]
    except Exception as error:  # The hub's HTTP and storage clients each have error classes of their own.
        raise PlapError(
            f"Cannot fetch {repository} from Hugging Face ({''.join(str(error).splitlines()[:1]) or repr(error)}). "
            "Run the command again, or without a network, pass the weights as --backbone FILE."
        ) from error
    return Path(files[0]).parent
