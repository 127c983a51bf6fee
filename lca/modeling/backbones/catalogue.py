"""The table of backbone families. The command line reads it for `--help`, so it imports no torch."""

from dataclasses import dataclass
from typing import NamedTuple


class Release(NamedTuple):
    repository: str
    revision: str
    """A commit on Hugging Face. A change to the repository then cannot change anyone's results."""


@dataclass(frozen=True)
class Family:
    backbone: str
    """`module:class`, a subclass of `Backbone` that takes a name, a path and the image size."""
    model_types: tuple[str, ...]
    """The values of `model_type` in its `config.json`."""
    releases: dict[str, Release]
    """By their short names."""


SAM = Family(
    "lca.modeling.backbones.sam:SamBackbone",
    ("sam",),
    {
        "sam-vit-base": Release("facebook/sam-vit-base", "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f"),
        "sam-vit-large": Release("facebook/sam-vit-large", "6851e0441005b0fb96f2cc4dfac472f3d1b14af1"),
        "sam-vit-huge": Release("facebook/sam-vit-huge", "87aecf0df4ce6b30cd7de76e87673c49644bdf67"),
    },
)
SAM_2 = Family(
    "lca.modeling.backbones.sam2:Sam2Backbone",
    ("sam2", "sam2_video"),
    {
        "sam2.1-tiny": Release("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"),
        "sam2.1-small": Release("facebook/sam2.1-hiera-small", "ee5bba1d82bb8749febdf90f45e84b687142ba03"),
        "sam2.1-base-plus": Release("facebook/sam2.1-hiera-base-plus", "b7320756a13354e7530a63935656d35b2f91a290"),
        "sam2.1-large": Release("facebook/sam2.1-hiera-large", "665f8e2ad61cf5f53d65644ff27c8ee525124610"),
    },
)
FAMILIES = [SAM, SAM_2]

SHORT_NAMES = {name: release.repository for family in FAMILIES for name, release in family.releases.items()}
REVISIONS = dict(release for family in FAMILIES for release in family.releases.values())
