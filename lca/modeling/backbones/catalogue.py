"""The table of backbone families. The command line reads it for `--help`, so it imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    backbone: str
    """`module:class`, a subclass of `Backbone` that takes a name, a path and the image size."""
    model_types: tuple[str, ...]
    """The values of `model_type` in its `config.json`."""
    repositories: dict[str, str]
    """Hugging Face repositories, by their short names."""


SAM = Family(
    "lca.modeling.backbones.sam:SamBackbone",
    ("sam",),
    {f"sam-vit-{size}": f"facebook/sam-vit-{size}" for size in ("base", "large", "huge")},
)
FAMILIES = [
    SAM,
    Family(
        "lca.modeling.backbones.sam2:Sam2Backbone",
        ("sam2", "sam2_video"),
        {f"sam2.1-{size}": f"facebook/sam2.1-hiera-{size}" for size in ("tiny", "small", "base-plus", "large")},
    ),
]

SHORT_NAMES = {name: repository for family in FAMILIES for name, repository in family.repositories.items()}
