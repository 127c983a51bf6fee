"""The distribution as users install it, run outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def repository():
    """A repository of the working tree as it stands."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            Path("repository", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, Path("repository", name))
    for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.invalid commit -qm copy"):
        run("git", *words.split(), cwd="repository")
    return Path("repository").absolute()


def test_installed_from_git_it_makes_shards_without_torch_and_trains_with_it(repository, tiny_sam):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-compile", f"git+{repository.as_uri()}")
    shutil.rmtree(repository)
    assert "No module named 'torch'" in run("env/bin/python", "-c", "import torch", status=1)
    assert "4 severe" in run("env/bin/plap", *"generate --dataset demo --limit 4 --shard-size 2 --out set".split())
    run("env/bin/plap", "unity-rig")
    assert '".[train]"' in run("env/bin/lca", "train", "--shards", "set", status=1)

    # Borrowing this environment's torch saves installing gigabytes. Its editable install does not come along.
    (next(Path("env/lib").glob("*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert "/env/" in run("env/bin/python", "-c", "import lca; print(lca.__file__)")
    run("env/bin/lca", *"train --shards set --steps 2 --image-size 128 --out run --backbone".split(), tiny_sam)
    assert "stock" in run("env/bin/lca", *"evaluate --shards set --model run --report report.html".split())


def test_the_oldest_declared_libraries_train_load_and_predict(repository, tiny_sam, trained):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = [own.replace(">=", "==") for own in project["dependencies"] + project["optional-dependencies"]["train"]]
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-compile", repository, *floors)
    run("env/bin/plap", *"generate --dataset demo --limit 4 --severity night --out set".split())
    options = "--shards set --method night --steps 2 --image-size 128 --out run --backbone"
    run("env/bin/lca", "train", *options.split(), tiny_sam)
    assert "stock" in run("env/bin/lca", *"evaluate --shards set --model run --limit 1".split())
    for out, model in (("own", "run"), ("newer", trained())):
        run("env/bin/lca", "predict", ROOT / "docs/overview.jpg", "--box", "9,9,99,99", "--model", model, "--out", out)
        assert Path(out, "annotations/instances_default.json").exists()
    shutil.rmtree("env")  # It takes gigabytes, and pytest keeps its last folders.


def test_the_wheel_holds_every_source_file_and_no_top_level_cli(repository):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", repository)
    packed = {name for name in zipfile.ZipFile(next(Path("dist").iterdir())).namelist() if ".dist-info" not in name}
    sources = run("git", "ls-files", "plap", "lca", "unity_tools", "cli", cwd=repository).split()
    assert packed == {f"plap_{name}" if name.startswith("cli/") else name for name in sources}
