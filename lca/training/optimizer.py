"""AdamW over a task's parameter groups, with the schedule, clipping and loss scaling."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from lca.hardware import Hardware
from lca.training.task import Task

MAX_GRADIENT_NORM = 1.0
# SAM's gradients overflow float16 at PyTorch's own first scale of 2¹⁶, and each halving costs a step.
_FIRST_LOSS_SCALE = 2.0**10


class Optimizer:
    def __init__(self, task: Task, hardware: Hardware, steps: int) -> None:
        self.schedule = partial(task.schedule, steps=steps)
        self.parameters = {name: tensor for name, tensor in task.weights().items() if tensor.requires_grad}
        groups = task.parameter_groups()
        self.adamw = torch.optim.AdamW(
            [
                {"params": group.parameters, "peak_lr": group.peak_lr, "weight_decay": group.weight_decay}
                for group in groups
            ],
            fused=True,
        )
        self.scaler = torch.GradScaler(
            hardware.device.type, init_scale=_FIRST_LOSS_SCALE, enabled=hardware.dtype == torch.float16
        )

    def step(self, loss: Tensor, step: int) -> None:
        for group in self.adamw.param_groups:
            group["lr"] = group["peak_lr"] * self.schedule(step)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.adamw)
        torch.nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM)
        self.scaler.step(self.adamw)
        self.scaler.update()
        self.adamw.zero_grad()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """AdamW's moments, named `PARAMETER:MOMENT`, and the loss scale."""
        moments = {
            f"{name}:{moment}": value
            for name, parameter in self.parameters.items()
            for moment, value in self.adamw.state.get(parameter, {}).items()
        }
        return moments, self.scaler.state_dict()

    def restore(self, moments: dict[str, Tensor], scale: dict[str, Any]) -> None:
        for key, value in moments.items():
            name, moment = key.split(":")
            parameter = self.parameters[name]
            # The fused update walks memory in order, so a moment must be laid out as its parameter is.
            like = parameter.new_empty(()) if moment == "step" else torch.empty_like(parameter)
            self.adamw.state[parameter][moment] = like.copy_(value)
        if scale:
            self.scaler.load_state_dict(scale)
