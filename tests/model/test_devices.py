"""What differs between GPUs and operating systems, with each one's answers stood in for."""

import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch

import lca
from benchmarks.predicted_memory import predicted_gib
from fake_cuda import CUDA, fake_cuda
from lca import hardware
from lca.modeling.backbones import attention, catalogue, loading
from lca.training import cache, trainer
from plap import PlapError
from plap.memory import host_memory


@pytest.mark.parametrize(
    ("route", "method", "most_gib"),
    [
        ("CUDA", "lca+decoder", 5),
        ("CUDA", "night", 2),
        ("CUDA before Ampere, in bfloat16", "lca+decoder", 5),
        ("MPS", "lca+decoder", 8),
    ],
)
def test_default_training_is_predicted_to_fit_an_8_gb_gpu_and_a_16_gb_mac(route, method, most_gib):
    assert most_gib / 8 < predicted_gib(route, method) < most_gib


def test_recomputed_tiles_give_plain_attention_and_keep_no_weights(monkeypatch):
    monkeypatch.setattr(attention, "_GPU_TILE", 1000)
    parts = [torch.randn(2, 3, 50, width, requires_grad=True) for width in (8, 8, 4)]
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda own: kept.append(own.shape) or own, lambda own: own):
        tiled = attention._attend_in_tiles(*parts, recompute=True)
    plain = torch.nn.functional.scaled_dot_product_attention(*parts, scale=1.0)
    torch.testing.assert_close(tiled, plain, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(own.square().sum(), parts) for own in (tiled, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)
    assert all(shape[-1] != 50 for shape in kept)


def test_only_devices_with_a_fused_backward_pass_take_it():
    assert not attention.has_fused_kernel(torch.device("mps"), torch.float32)
    with fake_cuda(torch.bfloat16, capability=(7, 5)):
        assert attention.has_fused_kernel(CUDA, torch.float16) and not attention.has_fused_kernel(CUDA, torch.bfloat16)


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (torch.OutOfMemoryError("CUDA"), PlapError, "--batch-size"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 17.4 GB)"), PlapError, "--batch-size"),
        (RuntimeError("something else"), RuntimeError, "something else"),
    ],
)
def test_running_out_of_memory_says_what_to_lower(demo, quick, monkeypatch, error, raised, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(trainer.Optimizer, "step", fail)
    with pytest.raises(raised, match=message):
        lca.train(demo[0], **quick)


def test_the_cache_on_cuda_computes_only_its_misses():
    sizes = []

    class Counting:
        def activations(self, canvases, positions):
            sizes.append(len(canvases))
            return dict.fromkeys(positions, canvases)

    with fake_cuda(torch.bfloat16):
        kept = cache.ActivationCache(Counting(), hardware.Hardware(CUDA, torch.bfloat16), None)
        for keys in ("abcdefg", "abcdefh"):
            kept.fetch(torch.ones(7, 3, 4, 4, device=CUDA), list(keys), [1])
    assert sizes == [4, 2, 1, 1]


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("5:cpu:/other\n4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_the_memory_limit_of_either_kind_of_control_group_holds(tmp_path, membership, limit_file):
    for name, text in (("proc/self/cgroup", membership), (f"sys/fs/cgroup/{limit_file}", "123456789\n")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert host_memory(tmp_path) == 123456789


@pytest.mark.parametrize(
    ("capability", "wheel"), [((7, 0), "cu126"), ((7, 5), None), ((8, 9), None), ((12, 0), "cu128")]
)
def test_a_wheel_without_code_for_the_gpu_names_one_that_has(monkeypatch, capability, wheel):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_86", "sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    if wheel:
        with pytest.raises(PlapError, match=wheel):
            hardware.choose_hardware()
    else:
        assert hardware.choose_hardware().device == CUDA


@pytest.mark.parametrize("name", catalogue.SHORT_NAMES)
def test_weights_are_fetched_at_a_pinned_commit(monkeypatch, name):
    def refuse(repository, file, revision):
        raise OSError(f"asked for {revision}")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(PlapError, match=r"asked for [0-9a-f]{40}"):
        loading.load_backbone(name, 128, hardware.choose_hardware("cpu"))


def test_a_plain_script_trains_where_workers_are_not_forked(demo, quick):
    options = quick | {"backbone": str(quick["backbone"]), "workers": 1}
    Path("script.py").write_text(
        "import multiprocessing, lca\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "print('started')\n"
        f"lca.train({str(demo[0])!r}, out='run', **{options})\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    assert Path("run/best.safetensors").exists()
