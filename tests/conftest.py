import functools
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import plap

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Tests run side by side, and the models are tiny: more threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    for marker, variable in (("real", "PLAP_TEST_DATA"), ("install", "PLAP_TEST_INSTALL")):
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"set {variable}")


@pytest.fixture(scope="session")
def gpu():
    """The device of the tests marked `gpu`. `PLAP_TEST_DEVICE=cpu` rehearses them without one."""
    import torch

    present = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    return os.environ.get("PLAP_TEST_DEVICE") or present or pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PLAP_DATA", raising=False)
    monkeypatch.setenv("PLAP_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def real_data():
    return Path(os.environ["PLAP_TEST_DATA"])


@pytest.fixture
def cli():
    """Runs `plap ...` or `lca ...` and returns all it printed. A traceback fails the test."""
    from plap_cli import lca_main, plap_main

    def run(command, *arguments, status=0):
        name, *words = command.split()
        main = {"plap": plap_main, "lca": lca_main}[name].main
        result = CliRunner().invoke(main, [*words, *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Paths of a small train set and val set."""
    root = tmp_path_factory.mktemp("demo")
    for split, count in (("train", 6), ("val", 4)):
        plap.generate("demo", split=split, limit=count, severity="1,3", shard_size=4, workers=1, out=root / split)
    return root / "train", root / "val"


@pytest.fixture(scope="session")
def tiny_sam(tmp_path_factory):
    from tiny_models import save_tiny_sam

    return save_tiny_sam(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture(scope="session")
def tiny_sam2(tmp_path_factory):
    from tiny_models import save_tiny_sam2

    return save_tiny_sam2(tmp_path_factory.mktemp("tiny-sam2"))


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    """`tiny_detector(family)` gives a folder like a Hugging Face repository."""
    from tiny_models import save_tiny_detector

    return functools.cache(lambda family: save_tiny_detector(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def tiny_detr(tiny_detector):
    return tiny_detector("detr")


@pytest.fixture(scope="session")
def trained_detector(tmp_path_factory, demo, tiny_detector):
    """`trained_detector(family)` gives a run folder, trained once on the demo's shapes."""

    @functools.cache
    def run(family="detr"):
        import lca

        out = tmp_path_factory.mktemp("runs") / "detector"
        options = {"steps": 3, "batch_size": 2, "detector_lr": 1e-3, "device": "cpu", "precision": "float32"}
        return lca.train(demo[0], out=out, method="detector", detector=tiny_detector(family), **options)

    return run


@pytest.fixture(scope="session")
def quick(tiny_sam):
    """Training settings that take a moment."""
    return {
        "backbone": tiny_sam,
        "image_size": 128,
        "steps": 3,
        "batch_size": 2,
        "device": "cpu",
        "precision": "float32",
    }


@pytest.fixture(scope="session")
def trained(tmp_path_factory, demo, quick):
    """`trained(method, **settings)` gives a run folder, trained once and far enough to differ from stock."""
    import lca

    runs = {}

    def run(method="lca+decoder", **changes):
        key = method, *sorted(changes.items())
        if key not in runs:
            out = tmp_path_factory.mktemp("runs") / method
            rate = {} if method == "decoder" else {"adapter_lr": 3e-3}
            runs[key] = lca.train(demo[0], out=out, method=method, **quick | rate | changes)
        return runs[key]

    return run
