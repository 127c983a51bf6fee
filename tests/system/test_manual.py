"""The manual's examples run, its links lead somewhere, and every command explains itself."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType

import click
import pytest
from PIL import Image
from plap_cli import lca_main, plap_main

import lca
import plap
from datasets_on_disk import darkened, save_image, scene
from lca.modeling.hub import Hub

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PROGRAMS = {"plap": plap_main.main, "lca": lca_main.main}
COMMANDS = {f"{name} {own.name}": own for name, group in PROGRAMS.items() for own in group.commands.values()}


def blocks(page, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", page.read_text("utf-8"))


def parse(line):
    """Raises if the command line has an unknown command, option or choice."""
    program, name, *words = shlex.split(line, comments=True)
    COMMANDS[f"{program} {name}"].make_context(name, words)


@pytest.mark.parametrize("page", [own for own in PAGES if blocks(own, "python")], ids=lambda page: page.name)
def test_a_pages_python_runs(page, trained, trained_detector, tiny_sam, tiny_detr, monkeypatch):
    monkeypatch.setattr(Hub, "download", lambda hub, name: tiny_sam if hub.option == "backbone" else tiny_detr)
    monkeypatch.setenv("HF_DATASETS_CACHE", "cache")
    plap.generate("demo", split="val", limit=2, severity="night", out="shards/coco-val")
    shutil.copytree(trained("night"), "runs/night")
    shutil.copytree(trained_detector(), "runs/detector")
    save_image("photo.jpg", scene(0, 480, 400))
    if "import Runner" in page.read_text("utf-8"):
        lca.export("runs/night", format="onnx", out="onnx")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), vars(sys.modules["example"]))
    assert any(not name.startswith("__") for name in vars(sys.modules["example"]))


def test_the_guide_leads_from_a_daytime_export_to_named_masks_and_onnx(cli, tiny_sam, tiny_detr, monkeypatch):
    monkeypatch.setattr(Hub, "download", lambda hub, name: tiny_sam if hub.option == "backbone" else tiny_detr)
    (day,) = plap.generate("demo", limit=6, severity=1, workers=1).values()
    plap.export(day, format="yolo", severity="clean", out="day-export", workers=1)
    for number in range(3):
        save_image(f"night-photos/{number}.png", darkened(scene(number)))
    # The models are tiny, and a few steps show that the commands fit together.
    shorter = {"train": "--steps 2", "evaluate": "--image-size 128", "predict": "--image-size 128 --min-score 0"}
    for line in blocks(ROOT / "docs/finding-objects.md", "sh")[1].splitlines():
        cli(f"{line} {shorter.get(line.split()[1], '')}")
    written = json.loads(Path("predictions/annotations/instances_default.json").read_text())
    assert written["annotations"] and [own["name"] for own in written["categories"]] == ["ball", "box", "ring", "star"]
    monkeypatch.syspath_prepend("onnx")
    runner = runpy.run_path("onnx/segment.py")["Runner"]()
    assert len(runner.detect(Image.open("night-photos/0.png"), 0)[0]) == 12
    assert Path("camera.png").exists() and Path("report.html").exists()


def test_the_manuals_commands_parse():
    lines = [line.strip() for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    # Words in capitals stand for what the reader fills in.
    commands = [
        line
        for line in lines
        if line.startswith(("plap ", "lca ")) and not re.search(r" [A-Z]{3,}", line.partition("#")[0])
    ]
    assert len(commands) > 30
    for line in commands:
        parse(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], heading


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_each_option_and_gives_examples(cli, name):
    assert all(own.help for own in COMMANDS[name].params if isinstance(own, click.Option))
    examples = cli(f"{name} --help").partition("Examples:")[2].split("\n")
    assert any(name in line for line in examples)
    for line in filter(str.strip, examples):
        parse(line)
