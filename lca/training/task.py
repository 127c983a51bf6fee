"""What the training loop needs to know of the model that it trains."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from lca.modeling.additions.base import ParameterGroup
from lca.modeling.hub import Base
from lca.settings import RunOptions
from lca.training.order import Order
from lca.training.schedule import schedule
from lca.training.validation import Validation

VALIDATIONS = 5


class Task(ABC):
    metric: ClassVar[str]
    """The name of the validation score."""
    skips_parameters: ClassVar[bool] = False
    """Whether a step may leave some parameters without a gradient."""

    model: nn.Module
    base: Base
    config: dict[str, Any]
    """The JSON values from which the model is built again on its base."""
    image_size: int
    """The size at which the model is used."""
    default_length: int
    """How many examples a run has, unless the settings say."""

    @abstractmethod
    def weights(self) -> dict[str, Tensor]:
        """The trained tensors themselves, under the names that a checkpoint gives them."""

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]: ...

    @abstractmethod
    def batches(self, order: Order) -> Callable[[int], Any]:
        """From a step to its batch, which has a method `to(device)`. It may run in another process."""

    @abstractmethod
    def objective(self, order: Order, first_step: int, options: RunOptions) -> nn.Module:
        """From a batch to this process's part of each loss, by name. `total` is the one that is minimised."""

    @abstractmethod
    def score(self, validation: Validation) -> dict[str, float]:
        """Scores from 0 to 1, whose mean chooses the best checkpoint."""

    def validation_steps(self, steps: int) -> set[int]:
        """The steps after which the model is scored, the last among them."""
        return {math.ceil(steps * part / VALIDATIONS) for part in range(1, VALIDATIONS + 1)}

    def schedule(self, step: int, steps: int) -> float:
        return schedule(step, steps)

    def before_step(self, step: int, steps: int) -> None:  # noqa: B027 (most tasks need nothing)
        """A resumed run starts at any step, with the weights that the step before it left."""

    def scalars(self) -> dict[str, float]:
        """What is logged beside the losses."""
        return {}
