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
    import onnx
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


def lower_precision(path: Path, precision: str) -> None:
    """Rewrite a float32 graph. Its inputs and outputs keep their types."""
    if precision == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        converted = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
        converted.topological_sort()
        onnx.save(converted.model, path)
    elif precision == "int8":
        from onnxruntime.quantization import quantize_dynamic

        # Seven bits of range keep processors without VNNI from overflowing.
        quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def open_graph(path: Path) -> Any:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def check_picture(*, dark: bool) -> Pixels:
    """A drawn scene that is not square, on which a graph is compared with PyTorch."""
    pixels = DemoItem("onnx-check", (), seed=0).load(Counter(), ReadOptions()).image.pixels()
    return pixels // 8 if dark else pixels
