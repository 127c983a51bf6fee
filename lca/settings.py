"""What a training run is. This module imports no torch, so the command line can show its defaults."""

import math
from dataclasses import dataclass

from plap.errors import require, require_choice


@dataclass(frozen=True, kw_only=True)
class Method:
    """The defaults are the paper's recipe."""

    blocks: int | None = 2
    """How many of the last blocks get an adapter; None for all."""
    adapter_lr: float = 1e-4
    tunes_decoder: bool = True
    front: bool = False
    opens_gates: bool = False
    """The paper's methods keep PyTorch's random start, since the paper names no other."""
    distils: bool = False
    """Which needs no masks."""


METHODS = {
    "lca+decoder": Method(),
    "lca": Method(tunes_decoder=False),
    "decoder": Method(blocks=0),
    "night": Method(blocks=None, adapter_lr=3e-4, front=True, opens_gates=True, distils=True),
}
PROTOCOLS = ("standard", "paper")
ADAPTERS = ("v1", "v2", "v3")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
DEFAULT_BACKBONE = "facebook/sam-vit-base"
DEFAULT_EPOCHS = 10
FULL_SIZE = 1024


def check_image_size(size: int) -> None:
    require(128 <= size <= FULL_SIZE, f"--image-size must lie between 128 and {FULL_SIZE}, not {size}.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """All that shapes the trained weights. A run resumes only under the same settings."""

    method: str = "lca+decoder"
    adapter: str = "v3"
    blocks: int | None = None
    """How many of the last blocks get an adapter: by default the paper's 2, or all for `night`."""
    protocol: str = "standard"
    image_size: int = FULL_SIZE
    steps: int | None = None
    epochs: int | None = None
    """Passes over the images, each with one of its variants."""
    batch_size: int | None = None
    """Pairs in a step, over all processes; by default 4 for each."""
    instances: int = 4
    """The most objects of one image in a step. It bounds memory, however crowded the image."""
    curriculum: float = 0.3
    """The share of the run over which harder levels join the mildest. Ours."""
    seed: int = 0

    # The paper's numbers.
    adapter_lr: float | None = None
    """By default the paper's 1e-4, or 3e-4 for `night`."""
    gate_lr: float = 2e-3
    """For each adapter's γ. Its three attention gates train at `adapter_lr`."""
    decoder_lr: float = 5e-5
    clean_weight: float = 0.5
    """λs: the clean stream's share of the supervised loss."""
    consistency_weight: float = 0.1
    """λc."""
    distillation_weight: float = 2.5
    """For `night`: on the features' squared error relative to their variance. Ours."""

    def __post_init__(self) -> None:
        require_choice("--method", self.method, METHODS)
        require_choice("--adapter", self.adapter, ADAPTERS)
        require_choice("--protocol", self.protocol, PROTOCOLS)
        check_image_size(self.image_size)
        require(self.steps is None or self.epochs is None, "Give --steps or --epochs, not both.")
        for name, value in vars(self).items():
            option = "--" + name.replace("_", "-")
            if value is not None and name in ("blocks", "steps", "epochs", "batch_size", "instances"):
                require(value >= 1, f"{option} must be at least 1.")
            elif name in ("curriculum", "clean_weight"):
                require(0 <= value <= 1, f"{option} must lie between 0 and 1.")
            elif value is not None and name.endswith(("_lr", "_weight")):
                require(0 <= value < math.inf, f"{option} must be a number, 0 or more.")

    @property
    def recipe(self) -> Method:
        return METHODS[self.method]

    @property
    def peak_adapter_lr(self) -> float:
        return self.recipe.adapter_lr if self.adapter_lr is None else self.adapter_lr
