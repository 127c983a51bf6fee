"""The `lca` command."""

from typing import Any

import click
from click import Choice, option

import lca
from lca.settings import (
    ADAPTERS,
    DEFAULT_BACKBONE,
    DEFAULT_EPOCHS,
    IMAGE_IDS,
    METHODS,
    PRECISIONS,
    PROTOCOLS,
    TrainSettings,
)
from plap.errors import needs_extra

from . import score_views
from .terminal import SETTINGS, Commands, SpreadOptions, options, progress_bars, reading_options, say

DEFAULTS = TrainSettings()


class TorchCommands(Commands):
    def run(self, ctx: click.Context) -> Any:
        with needs_extra("train"):
            return super().run(ctx)


@click.group(cls=TorchCommands, context_settings=SETTINGS)
@click.version_option(package_name="plap-lca")
def main() -> None:
    """Train, evaluate and use Segment Anything with a lighting adapter."""


hardware_options = options(
    option("--device", metavar="NAME", help="cuda, cuda:N, mps or cpu.  [default: the first of those present]"),
    option("--precision", type=Choice(PRECISIONS), default="auto", help="auto: the fastest the device has."),
)
workers_option = option("--workers", type=int, help="Loader processes.  [default: none on a CPU, up to 12 for a card]")
protocol_option = option("--protocol", type=Choice(PROTOCOLS), default=DEFAULTS.protocol)
backbone_option = option(
    "--backbone",
    metavar="NAME",
    default=DEFAULT_BACKBONE,
    help="sam-vit-base|large|huge, sam2.1-tiny|small|base-plus|large, a Hugging Face name or local weights.",
)
base_option = option("--backbone", metavar="NAME", help="The base weights.  [default: those of the run, or SAM ViT-B]")


@main.command(cls=SpreadOptions)
@option("--shards", metavar="DIR...", multiple=True, required=True, help="Shard sets to train on.")
@option("--val-shards", metavar="DIR", help="A held-out set; the best checkpoint is chosen on it.")
@option("--out", metavar="RUN", help="The run folder.  [default: runs/METHOD]")
@option("--method", type=Choice(list(METHODS)), default=DEFAULTS.method)
@backbone_option
@option("--steps", type=int)
@option("--epochs", type=int, help=f"Passes over the images.  [default: {DEFAULT_EPOCHS}]")
@option("--batch-size", type=int, help="Pairs in a step.  [default: 4 for each process]")
@option("--image-size", default=DEFAULTS.image_size, help="From 128 to 1024.")
@option("--seed", default=DEFAULTS.seed)
@protocol_option
@option("--adapter", type=Choice(ADAPTERS), default=DEFAULTS.adapter)
@option("--blocks", type=int, help="Last blocks that get an adapter.  [default: 2; all for night]")
@option("--instances", default=DEFAULTS.instances, help="The most objects of one image in a step.")
@option("--curriculum", default=DEFAULTS.curriculum, help="Share of the run over which harder levels join.")
@option("--adapter-lr", type=float, help="[default: 1e-4; 3e-4 for night]")
@option("--gate-lr", default=DEFAULTS.gate_lr, help="For the scalar that gates each adapter's output.")
@option("--decoder-lr", default=DEFAULTS.decoder_lr)
@option("--clean-weight", default=DEFAULTS.clean_weight, help="The clean stream's share of the loss.")
@option("--consistency-weight", default=DEFAULTS.consistency_weight)
@option("--distillation-weight", default=DEFAULTS.distillation_weight, help="For --method night.")
@hardware_options
@workers_option
@option("--cache-gb", type=float, help="For the frozen blocks' output.  [default: a large card's spare, or RAM / 4]")
@option("--compile/--no-compile", default=None, help="[default: compile long runs on CUDA]")
@option("--save-every", type=int, help="Steps between checkpoints.  [default: a minute's worth]")
def train(**settings: Any) -> None:
    """Train on shards. The same command resumes an interrupted run."""
    with progress_bars() as progress:
        run = lca.train(progress=progress, **settings)
    say(f"Trained: {run}")


@main.command(cls=SpreadOptions)
@option("--shards", metavar="DIR", required=True)
@option("--model", "models", metavar="RUN...", multiple=True, help="Runs or checkpoints to score beside stock.")
@option("--results", metavar="FILE...", multiple=True, help="Other models' COCO results files to score too.")
@option("--image-ids", type=Choice(IMAGE_IDS), help="What the ids in --results are, where several readings fit.")
@protocol_option
@option("--image-size", type=int, help="[default: the models' own, or 1024]")
@option("--full-size", is_flag=True, help="Also score stock SAM at its own 1024 px, and compare each model with it.")
@base_option
@option("--severity", metavar="LIST", help="Score only these levels beside clean; `clean` for none.")
@option("--prompt", metavar="LIST", help="Score only these of box+point, box, point.")
@option("--limit", type=int, help="Score only the first N labelled images.")
@option("--seed", default=0, help="Of the prompts and the bootstrap.")
@option("--ap", is_flag=True, help="Add mask AP, AP50 and AP75.")
@option("--json", metavar="FILE", help="Write the figures.")
@option("--instances", metavar="FILE", help="Write every object's scores as Parquet.")
@option("--report", metavar="FILE", help="Write a self-contained HTML page.")
@hardware_options
@workers_option
def evaluate(**settings: Any) -> None:
    """Score the stock backbone and each model, by condition and prompt kind."""
    with progress_bars() as progress:
        evaluation = lca.evaluate(progress=progress, **settings)
    score_views.evaluation(evaluation)
    for path in filter(None, (settings[name] for name in ("json", "instances", "report"))):
        say(f"Wrote {path}")


@main.command()
@click.argument("images", metavar="[IMAGE|FOLDER]", required=False)
@option("--model", metavar="RUN", help="[default: the stock backbone]")
@option("--box", "box", metavar="X0,Y0,X1,Y1", multiple=True, help="One object for each; may be repeated.")
@option("--point", "point", metavar="X,Y[,0]", multiple=True, help="One object for each; `,0` marks background.")
@option("--boxes", metavar="FILE", help="A COCO file of boxes, or a detector's COCO results.")
@option("--annotations", metavar="FILE", help="The COCO file that a detector's image and category ids refer to.")
@option("--image-ids", type=Choice(IMAGE_IDS[:2]), help="What a detector's image ids are, where both would fit.")
@option("--min-score", default=0.0, help="Leave out a detector's boxes below this score.")
@option("--exif-masks", type=Choice(["upright", "stored"]), help="How --boxes lie on a rotated photo, if unclear.")
@option("--category", default="object", help="What to call objects that have no category.")
@option("--out", metavar="DIR", default="predictions")
@option("--overlays/--no-overlays", default=True)
@option("--skip-bad", is_flag=True, help="Leave out images that cannot be read, instead of stopping.")
@option("--overwrite", is_flag=True, help="Replace earlier predictions at OUT.")
@reading_options
@option("--image-size", type=int, help="[default: the model's own, or 1024]")
@base_option
@hardware_options
def predict(box: tuple[str, ...], point: tuple[str, ...], **settings: Any) -> None:
    """Segment images from boxes, points, or no prompt at all, into a COCO dataset with overlays."""
    try:
        prompts = {
            name: [[float(number) for number in text.split(",")] for text in texts]
            for name, texts in (("box", box), ("point", point))
        }
    except ValueError:
        raise click.UsageError("--box and --point take numbers separated by commas.") from None
    with progress_bars() as progress:
        made = lca.predict(box=prompts["box"], point=prompts["point"], progress=progress, **settings)
    say(f"Wrote {made.annotations}: {made.masks:,} masks on {made.images:,} images.")
    for reason, count in made.dropped.items():
        say(f"  dropped  {count:,} × {reason}")


@main.command()
@click.argument("run")
@option("--format", type=Choice(["onnx", "sam"]), required=True)
@option("--out", metavar="DIR", required=True)
@option("--overwrite", is_flag=True, help="Replace an earlier export at OUT.")
@base_option
def export(**settings: Any) -> None:
    """Write a run as ONNX, checked against PyTorch, or a decoder-only run as a stock .pth."""
    for path in lca.export(**settings):
        say(f"Wrote {path}")


@main.command(cls=SpreadOptions)
@option("--shards", metavar="DIR...", multiple=True, required=True, help="Shard sets to train on.")
@option("--val-shards", metavar="DIR", required=True, help="The set to score.")
@option("--out", metavar="DIR", default="runs/reproduce")
@option("--tables", metavar="LIST", default="2,3,4,5,9,10", help="The paper's tables to run.")
@option("--budget", type=Choice(["quick", "full"]), default="quick")
@option("--steps", type=int, help="For each run.  [default: the budget's]")
@option("--image-size", type=int, help="The size used, and the largest in Table 3.  [default: the budget's]")
@option("--limit", type=int, help="Images to score.  [default: the budget's]")
@option("--results", metavar="FILE...", multiple=True, help="Other models' COCO results files, for Table 2.")
@protocol_option
@backbone_option
@option("--seed", default=0)
@hardware_options
@workers_option
def reproduce(**settings: Any) -> None:
    """Run the paper's comparison and ablations, and print each table beside the paper's. It resumes."""
    with progress_bars() as progress:
        score_views.tables(lca.reproduce(progress=progress, **settings))
