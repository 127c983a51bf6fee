"""Set a fresh clone up in .venv, then run the demo or the tests.

python run.py demo
python run.py test [pytest's options]
"""

import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
BIN = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# The middle of the README's picture is a dark copy of a real photograph.
CUT_OUT = "from PIL import Image; Image.open('docs/overview.jpg').crop((460, 0, 908, 299)).save('demo/dark.png')"
DEMO = [
    "plap generate --dataset demo --split train --limit 24 --out demo/train",
    "plap generate --dataset demo --split val --limit 12 --out demo/val",
    "plap preview demo/train --out demo/preview.png",
    "lca train --shards demo/train --image-size 224 --steps 36 --batch-size 2 --out demo/lca+decoder",
    "lca evaluate --shards demo/val --model demo/lca+decoder --report demo/report.html",
    f'python -c "{CUT_OUT}"',
    "lca predict demo/dark.png --detector detr-resnet-50 --min-score 0.8 --overwrite --out demo/masks",
]


def call(program: str, *arguments: str) -> None:
    print("$", shlex.join([program, *arguments]), flush=True)
    if status := subprocess.call([BIN / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(extra: str) -> None:
    project, stamp = (ROOT / "pyproject.toml").read_bytes(), ENVIRONMENT / f"installed-{extra}.toml"
    if not ENVIRONMENT.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    if not stamp.exists() or stamp.read_bytes() != project:
        call("python", "-m", "pip", "install", "--editable", f".[{extra}]")
        stamp.write_bytes(project)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this script runs before anything checks it)
        sys.exit("PLAP-LCA needs Python 3.11 or newer.")
    if sys.argv[1:] == ["demo"]:
        install("detector")
        for command in DEMO:
            call(*shlex.split(command))
        print("Open demo/report.html for the scores, and demo/masks/overlays/dark.jpg for the named masks.")
    elif sys.argv[1:2] == ["test"]:
        install("dev")
        call("python", "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", *sys.argv[2:])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
