"""Imports run one way, and the light commands stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NEVER = {"albumentations", "ultralytics"}
FORBIDDEN = {
    "plap": {"lca", "unity_tools", "plap_cli", "torch", "click"},
    "unity_tools": {"lca", "plap_cli", "torch", "click"},
    # `lca` reads shards, and never relights an image or writes a shard.
    "lca": {"unity_tools", "plap_cli", "click", "plap.jobs", "plap.writing", "plap.generate", "plap.render"}
    | {f"plap.lighting.{name}" for name in ("render", "recipes", "dusk", "night", "camera", "kernels")}
    | {"plap.sample_recipe"},
    "cli": {"torch"},
}
LAYERS = {
    "plap": [
        "errors progress seeding grouping options memory",
        "files text_files",
        "pictures",
        "records",
        "lighting",
        "shards sources",
        "writing exporting",
        "jobs",
    ],
    "unity_tools": ["formats", "pairing", "ingest rig"],
    "lca": [
        "protocols",
        "settings",
        "hardware",
        "modeling",
        "data",
        "checkpoint",
        "inference",
        "evaluation",
        "training",
        "reproduction",
    ],
    "lca/modeling": ["windows outputs exposure hub", "placement", "backbones detector", "additions", "segmenter"],
}
"""A part may import from earlier lines only, so the parts on one line do not know each other."""


def imports(path):
    """Every dotted name that a file imports, or reaches through a package as in `plap.render`."""
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = [*(package[: len(package) - node.level + 1] if node.level else ()), *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in FORBIDDEN:
            yield f"{node.value.id}.{node.attr}"


def offences(names, forbidden):
    return {name for name in names for prefix in forbidden if f"{name}.".startswith(f"{prefix}.")}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_run_one_way(package):
    used = {name for path in (ROOT / package).rglob("*.py") for name in imports(path)}
    assert used and not offences(used, FORBIDDEN[package] | NEVER)


@pytest.mark.parametrize("line", ["from plap import render", "from plap.lighting import render", "plap.render(x, y)"])
def test_no_spelling_lets_lca_relight(line, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "ROOT", tmp_path)
    (tmp_path / "module.py").write_text(line)
    assert offences(imports(tmp_path / "module.py"), FORBIDDEN["lca"])


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_run_one_way_between_subpackages(folder):
    ranks = {part: rank for rank, line in enumerate(LAYERS[folder]) for part in line.split()}
    prefix = folder.replace("/", ".")
    for path in (ROOT / folder).rglob("*.py"):
        part = path.relative_to(ROOT / folder).parts[0].removesuffix(".py")
        if part != "__init__":
            not_below = [f"{prefix}.{other}" for other in ranks if other != part and ranks[other] >= ranks[part]]
            assert not offences(imports(path), not_below), path


def test_the_libraries_leave_no_process_wide_setting_changed(tiny_sam2):
    script = f"""
import logging, os, torch, transformers, PIL.Image

def state():
    return (
        {{name: value for name, value in os.environ.items() if "THP" in name}},
        PIL.Image.MAX_IMAGE_PIXELS,
        transformers.logging.get_verbosity(),
        transformers.logging.is_progress_bar_enabled(),
        torch.compiler.config.recompile_limit,
        torch.get_rng_state().tolist(),
    )

os.environ.pop("THP_MEM_ALLOC_ENABLE", None)
before = state()
import lca, plap
sets = plap.generate("demo", limit=2, workers=1)
run = lca.train(sets, backbone={str(tiny_sam2)!r}, image_size=128, steps=1, batch_size=1)
lca.predict(plap.preview(sets), model=run, box=[1, 1, 99, 99])
assert state() == before, [old == new for old, new in zip(before, state())]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("plap generate --help", "numpy numba torch pyarrow"),
        ("lca train --help", "numpy numba torch pyarrow"),
        ("plap generate --dataset demo --limit 1", "torch"),
    ],
)
def test_a_command_loads_only_what_it_needs(command, unwanted):
    name, *words = command.split()
    script = f"import sys, plap_cli.{name}_main as m; m.main({words}, standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.splitlines()[-1].split()) & set(unwanted.split())
