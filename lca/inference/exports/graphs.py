"""Writing a module as an ONNX graph, and running one."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from plap.errors import needs_extra
from plap.pictures.codecs import Pixels
from plap.pictures.reading import ReadOptions
from plap.sources.demo import DemoItem

with needs_extra("onnx"):
    import onnxruntime
    import onnxscript  # noqa: F401 (torch.onnx needs it)

OPSET = 18


def save_graph(
    module: nn.Module, path: Path, example: tuple[Any, ...], axes: Any, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    """`axes` gives each example input's dynamic axes, as `torch.export` takes them."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                example,
                dynamic_shapes=axes,
                input_names=inputs,
                output_names=outputs,
                dynamo=True,
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with the paths of the exporting computer.
    program.save(path)


def open_graph(path: Path) -> Any:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def check_picture(*, dark: bool) -> Pixels:
    """A drawn scene that is not square, on which a graph is compared with PyTorch."""
    pixels = DemoItem("onnx-check", (), seed=0).load(Counter(), ReadOptions()).image.pixels()
    return pixels // 8 if dark else pixels
