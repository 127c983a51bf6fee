"""Compiled training, as far as a computer without a GPU or a compiler can take it."""

from copy import deepcopy

import pytest
import torch
from functorch.compile import make_boxed_func
from safetensors.torch import load_file
from torch._inductor import compile_fx
from torch._inductor.graph import GraphLowering

import lca
from lca.training.objective import Objective


@pytest.fixture
def compiled_with(monkeypatch):
    original = Objective.compile_parts
    torch.compiler.reset()
    return lambda backend: monkeypatch.setattr(Objective, "compile_parts", lambda self: original(self, backend))


@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
def test_inductor_lowers_the_decoder_for_any_number_of_prompts(
    request, demo, quick, monkeypatch, compiled_with, backbone
):
    lowered = []

    def lower_and_run_eagerly(graph, inputs, **options):
        class Lowered(BaseException):
            pass

        def stop(lowering, *_, **__):
            lowered.append(lowering)
            raise Lowered

        eager = torch.fx.GraphModule(graph, deepcopy(graph.graph))
        with monkeypatch.context() as patch, pytest.raises(Lowered):
            patch.setattr(GraphLowering, "compile_to_module", stop)
            compile_fx.compile_fx_inner(graph, inputs, **options)
        return make_boxed_func(eager)

    compiled_with(lambda graph, inputs: compile_fx.compile_fx(graph, inputs, inner_compile=lower_and_run_eagerly))
    with torch._inductor.config.patch(force_disable_caches=True):
        lca.train(demo[0], compile=True, **quick | {"backbone": request.getfixturevalue(backbone), "steps": 1})
    assert any(own.is_backward for own in lowered)
    assert any(own.sizevars.shape_env.var_to_range and "convolution" in own.module.code for own in lowered)


def test_compiling_ignores_the_instance_count(demo, quick, compiled_with):
    graphs, counts = [], []
    compiled_with(lambda graph, inputs: graphs.append(graph) or graph)
    options = quick | {"steps": 12, "instances": 6, "method": "decoder"}
    lca.train(demo[0], out="compiled", compile=True, progress=lambda *_: counts.append(len(graphs)), **options)
    assert 1 < counts[3] == counts[-1]  # Nothing is new once each kind of prompt has been seen.
    lca.train(demo[0], out="eager", **options)
    torch.testing.assert_close(load_file("compiled/last.safetensors"), load_file("eager/last.safetensors"))


@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
def test_a_missing_compiler_is_said_once(request, demo, quick, compiled_with, caplog, backbone):
    attempts = []

    def backend(graph, inputs):
        attempts.append(graph)
        raise RuntimeError("no C++ compiler")

    compiled_with(backend)
    run = lca.train(demo[0], compile=True, **quick | {"backbone": request.getfixturevalue(backbone)})
    assert len(attempts) == caplog.text.count("no C++ compiler") == 1 and (run / "best.safetensors").exists()
