"""Writing a module as an ONNX graph, and running one."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from plap.errors import needs_extra
from plap.pictures.codecs import Pixels
from plap.pictures.reading import ReadOptions
from plap.records import Sample
from plap.sources.demo import DemoItem

with needs_extra("onnx"):
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401 (torch.onnx needs it)

OPSET = 18


@contextmanager
def _quiet(logger_name: str) -> Iterator[None]:
    """The exporter and the quantiser give advice that a user of `lca export` cannot act on."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def save_graph(
    module: nn.Module, path: Path, example: tuple[Any, ...], axes: Any, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    """`axes` gives each example input's dynamic axes, as `torch.export` takes them."""
    with _quiet("torch.onnx"):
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
        with _quiet("root"):
            quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def open_graph(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # A CPU warns of every float16 constant that it cannot fold.
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def check_sample() -> Sample:
    """A drawn scene that is not square, on which a graph is compared with PyTorch."""
    return DemoItem("onnx-check", (), seed=0).load(Counter(), ReadOptions())


def check_picture(*, dark: bool) -> Pixels:
    pixels = check_sample().image.pixels()
    return pixels // 8 if dark else pixels
