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
    "lca": {"unity_tools", "plap_cli", "click", "plap.jobs", "plap.lighting.render"},
    "cli": {"torch"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_run_one_way(package):
    used = {name for path in (ROOT / package).rglob("*.py") for name in imports(path)}
    assert used and not (used | {name.partition(".")[0] for name in used}) & (FORBIDDEN[package] | NEVER)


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
