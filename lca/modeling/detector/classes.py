"""Giving a pretrained detector other classes, while keeping what it knows of those that it had."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

UNUSED_LABEL = "N/A"
"""DETR's name for the ids that COCO leaves out."""


def class_names(model: Any) -> list[str]:
    return [model.config.id2label[index] for index in range(model.config.num_labels)]


def class_key(name: str) -> str:
    """Two names with one key are one class, as `Traffic_light` and `traffic light` are."""
    return name.casefold().replace("_", " ").replace("-", " ").strip()


def class_parameters(model: Any) -> dict[str, nn.Parameter]:
    """Those with a row for each class. Each family names them otherwise, so a model with one more class tells."""
    config = copy.deepcopy(model.config)
    config.num_labels += 1
    with torch.device("meta"):
        probe = type(model)(config)
    return {
        name: tensor for name, tensor in model.named_parameters() if probe.get_parameter(name).shape != tensor.shape
    }


@torch.no_grad()
def relabel(model: Any, classes: Sequence[str]) -> list[nn.Parameter]:
    """Change the model in place, and return the parameters that changed. A new class starts as the average one."""
    known = {class_key(name): row for row, name in enumerate(class_names(model))}
    count = model.config.num_labels
    parameters = class_parameters(model)
    for name, parameter in parameters.items():
        # Any row after the classes stands for no object, or for padding.
        rows, extra_rows = parameter[:count], parameter[count:]
        chosen = [rows[known[key]] if key in known else rows.mean(0) for key in map(class_key, classes)]
        parameter.data = torch.cat([torch.stack(chosen), extra_rows])
        layer = model.get_submodule(name.rpartition(".")[0])
        if isinstance(layer, nn.Embedding):
            layer.padding_idx = len(classes)
    model.config.id2label = dict(enumerate(classes))
    model.config.label2id = {name: index for index, name in enumerate(classes)}
    return list(parameters.values())
