"""The `lca` command."""

import os
from typing import Any

import click
from click import Choice, option

import lca
from lca.modeling.backbones.catalogue import SHORT_NAMES
from lca.protocols import PROTOCOLS
from lca.settings import (
    ADAPTERS,
    BUDGETS,
    DEFAULT_BACKBONE,
    DEFAULT_CROPS,
    DEFAULT_DETECTOR,
    DEFAULT_EPOCHS,
    DEFAULT_TEACHER,
    DETECTOR_EPOCHS,
    DETECTOR_PICTURES,
    IMAGE_IDS,
    METHODS,
    MIN_DETECTION_SCORE,
    ONNX_PRECISIONS,
    PRECISIONS,
    TABLES,
    PredictSettings,
    ReproduceSettings,
    TrainSettings,
)
from plap.errors import needs_extra
from plap.progress import counted

from . import score_views
from .options import SpreadOptions, examples, exif_masks_option, options, reading_options
from .terminal import SETTINGS, Commands, progress_bars, say


class TorchCommands(Commands):
    def run(self, ctx: click.Context) -> Any:
        # On a CPU, faulting large tensors in page by page costs as much as using them. PyTorch reads this at its
        # first allocation, and asks Linux for huge pages instead.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        with needs_extra("train"):
            return super().run(ctx)


@click.group(
    cls=TorchCommands,
    context_settings=SETTINGS,
    epilog=examples(
        "lca train --shards shards/mine/train --method night",
        "lca evaluate --shards shards/mine/val --model runs/night --report report.html",
        "lca predict photo.jpg --model runs/night --box 120,80,400,360",
    ),
)
@click.version_option(package_name="plap-lca")
def main() -> None:
    """Train, evaluate and use Segment Anything with a lighting adapter."""


hardware_options = options(
    option("--device", metavar="NAME", help="cuda, cuda:N, mps or cpu.  [default: the first of those present]"),
    option("--precision", type=Choice(PRECISIONS), default="auto", help="auto is the fastest that the device has."),
)
workers_option = option("--workers", type=int, help="Loader processes.  [default: none on a CPU, up to 12 for a GPU]")
protocol_option = option(
    "--protocol",
    type=Choice(list(PROTOCOLS)),
    default=TrainSettings.protocol,
    help="How pictures are framed, prompted and scored: as SAM is usually used, or as in the paper.",
)
backbone_option = option(
    "--backbone",
    metavar="NAME",
    default=DEFAULT_BACKBONE,
    help=f"The frozen model: {', '.join(SHORT_NAMES)}, a Hugging Face name, or local weights.",
)
base_option = option("--backbone", metavar="NAME", help="The base weights.  [default: those of the run, or SAM ViT-B]")
training_shards_option = option("--shards", metavar="DIR...", multiple=True, required=True, help="Sets to train on.")


@main.command(
    cls=SpreadOptions,
    epilog=examples(
        "lca train --shards shards/coco-train --val-shards shards/coco-val --out runs/first",
        "lca train --shards shards/dark --method night --backbone sam2.1-tiny --steps 1000",
        "lca train --shards shards/dark --method detector",
    ),
)
@training_shards_option
@option("--val-shards", metavar="DIR", help="A held-out set, on which the best checkpoint is chosen.")
@option("--out", metavar="RUN", help="The run folder.  [default: runs/METHOD]")
@option(
    "--method",
    type=Choice(list(METHODS)),
    default=TrainSettings.method,
    help="What to train: the paper's adapters, the mask decoder, both, the method for darkness, or a detector.",
)
@backbone_option
@option(
    "--detector",
    metavar="NAME",
    help=f"The transformers model that --method detector tunes.  [default: {DEFAULT_DETECTOR}]",
)
@option("--steps", type=int, help="The length of the run, in place of --epochs.")
@option(
    "--epochs",
    type=int,
    help=f"Passes over the images.  [default: {DEFAULT_EPOCHS}; or {DEFAULT_CROPS:,} crops; "
    f"for a detector, {DETECTOR_EPOCHS}, and at least {DETECTOR_PICTURES:,} pictures]",
)
@option("--batch-size", type=int, help="Pairs in a step.  [default: 4 for each process]")
@option("--image-size", default=TrainSettings.image_size, help="The longer side of the input, from 128 to 1024.")
@option("--detector-size", type=int, help="The shorter side of a detector's input.  [default: 0.8 of its own]")
@option(
    "--crop-size",
    type=int,
    help="Train on crops of this side.  [default: 224 for night, 0.75 of a detector's size, else none]",
)
@option("--seed", default=TrainSettings.seed, help="Decides the first weights, the order and the prompts.")
@protocol_option
@option("--adapter", type=Choice(ADAPTERS), default=TrainSettings.adapter, help="The paper's version of the adapter.")
@option("--blocks", type=int, help="How many of the last blocks get an adapter.  [default: 2]")
@option("--rank", default=TrainSettings.rank, help="The rank of the night method's updates.")
@option("--instances", default=TrainSettings.instances, help="The most objects of one image in a step.")
@option("--curriculum", default=TrainSettings.curriculum, help="The share of the run over which harder levels join.")
@option("--adapter-lr", type=float, help="The encoder's learning rate.  [default: 1e-4; 3e-4 for night]")
@option("--gate-lr", default=TrainSettings.gate_lr, help="The learning rate of the scalar on each adapter's output.")
@option("--decoder-lr", default=TrainSettings.decoder_lr, help="The mask decoder's learning rate.")
@option("--detector-lr", default=TrainSettings.detector_lr, help="The learning rate of a detector's transformer.")
@option(
    "--clean-weight",
    type=float,
    help="The clean pictures' share of the loss.  [default: 0.5; 0.2 for night; 0.4 for detector]",
)
@option(
    "--consistency-weight",
    default=TrainSettings.consistency_weight,
    help="The weight of the difference between the clean picture's mask and the variant's.",
)
@option(
    "--distillation-weight",
    default=TrainSettings.distillation_weight,
    help="For --method night with masks, the weight of matching the stock model on the clean picture.",
)
@hardware_options
@workers_option
@option("--cache-gb", type=float, help="Memory for the frozen blocks' output.  [default: a GPU's spare, or RAM / 4]")
@option("--compile/--no-compile", default=None, help="Use torch.compile.  [default: for long runs on CUDA]")
@option("--save-every", type=int, help="Steps between checkpoints.  [default: a minute's worth]")
def train(**settings: Any) -> None:
    """Train on shards. The same command resumes an interrupted run."""
    with progress_bars() as progress:
        run = lca.train(progress=progress, **settings)
    say(f"Trained: {run}")


@main.command(
    cls=SpreadOptions,
    epilog=examples(
        "lca evaluate --shards shards/coco-val --model runs/first runs/night --report report.html",
        "lca evaluate --shards shards/coco-val --model runs/night --full-size --severity night --json scores.json",
        "lca evaluate --shards shards/tripod-pairs --model runs/night --teacher sam2.1-base-plus",
        "lca evaluate --shards shards/coco-val --results yolo.json --ap",
        "lca evaluate --shards shards/night --detector runs/detector --report report.html",
    ),
)
@option("--shards", metavar="DIR", required=True, help="The set to score.")
@option("--model", "models", metavar="RUN...", multiple=True, help="Runs or checkpoints to score beside stock.")
@option("--results", metavar="FILE...", multiple=True, help="Other models' COCO results files to score too.")
@option(
    "--detector",
    metavar="NAME|RUN...",
    multiple=True,
    help="Score these detectors instead, with masks by --model or stock SAM.",
)
@option("--boxes-only", is_flag=True, help="Leave out a detector's masks, which take most of the time.")
@option(
    "--min-score",
    type=float,
    help=f"The score from which a box counts for recall and false positives.  [default: {MIN_DETECTION_SCORE}]",
)
@option(
    "--teacher",
    metavar="BACKBONE",
    help=f"The model whose masks on the clean pictures are the targets.  [default: {DEFAULT_TEACHER}, if unlabelled]",
)
@option("--image-ids", type=Choice(IMAGE_IDS), help="What the ids in --results are, where several readings fit.")
@protocol_option
@option("--image-size", type=int, help="The longer side of the input.  [default: the models' own, or 1024]")
@option("--full-size", is_flag=True, help="Also score stock SAM at its own 1024 px, and compare each model with it.")
@base_option
@option("--severity", metavar="LIST", help="Score only these levels beside clean; `clean` for none.")
@option("--prompt", metavar="LIST", help="Score only these of box+point, box, point.")
@option("--limit", type=int, help="Score only the first N labelled images.")
@option("--seed", default=0, help="Decides the prompts and the bootstrap's resamples.")
@option("--ap", is_flag=True, help="Add mask AP, AP50 and AP75.")
@option("--json", metavar="FILE", help="Write the figures.")
@option("--instances", metavar="FILE", help="Write every object's scores as Parquet.")
@option("--report", metavar="FILE", help="Write a self-contained HTML page.")
@hardware_options
@workers_option
def evaluate(**settings: Any) -> None:
    """Score the stock backbone and each model, by light and kind of prompt. Or score detectors."""
    with progress_bars() as progress:
        evaluation = lca.evaluate(progress=progress, **settings)
    show: Any = score_views.detector_evaluation if settings["detector"] else score_views.evaluation
    show(evaluation)
    for name in ("json", "instances", "report"):
        if settings[name]:
            say(f"Wrote {settings[name]}")


def _numbers(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[list[float]]:
    try:
        return [[float(number) for number in text.split(",")] for text in texts]
    except ValueError:
        raise click.UsageError("--box and --point take numbers separated by commas.") from None


@main.command(
    epilog=examples(
        "lca predict night-photos --detector detr-resnet-50 --classes person,car",
        "lca predict photo.jpg --model runs/night --box 120,80,400,360 --point 250,200",
        "lca predict --model runs/night --boxes export/_annotations.coco.json",
        "lca predict frames --model runs/night --boxes detections.json --min-score 0.3",
    )
)
@click.argument("images", metavar="[IMAGE|FOLDER|VIDEO]", required=False)
@option("--model", metavar="RUN", help="A run folder or checkpoint.  [default: the stock backbone]")
@option("--detector", metavar="NAME|RUN", help="Find and name the objects with a run, or a transformers model.")
@option("--classes", metavar="LIST", help="Keep only these of the detector's classes.")
@option("--box", metavar="X0,Y0,X1,Y1", multiple=True, callback=_numbers, help="One object's box; may be repeated.")
@option("--point", metavar="X,Y[,0]", multiple=True, callback=_numbers, help="A click; `,0` marks background.")
@option("--boxes", metavar="PATH", help="A COCO file of boxes, a detector's COCO results, or YOLO's folder or YAML.")
@option("--annotations", metavar="FILE", help="The COCO file that a detector's image and category ids refer to.")
@option("--image-ids", type=Choice(IMAGE_IDS[:2]), help="What a detector's image ids are, where both would fit.")
@option(
    "--min-score",
    type=float,
    help=f"The least score kept.  [default: {MIN_DETECTION_SCORE} for --detector, 0.88 with no prompt at 1024 px]",
)
@option("--min-stability", type=float, help="With no prompt, how sharp a mask must be.  [default: 0.95 at 1024 px]")
@option(
    "--points-per-side", type=int, help="With no prompt, the side of the grid of clicks.  [default: 32 from 512 px]"
)
@option("--every", type=int, help="Take every Nth frame of a video.  [default: 1]")
@exif_masks_option
@option("--category", default=PredictSettings.category, help="What to call the objects of --box, --point or no prompt.")
@option("--out", metavar="DIR", default=PredictSettings.out, help="The folder to write.")
@option("--format", type=Choice(["coco", "yolo"]), default=PredictSettings.format, help="The kind of dataset to write.")
@option("--brighten/--no-brighten", default=True, help="Lift pictures that are dark all over before segmenting them.")
@option("--overlays/--no-overlays", default=True, help="Also draw the masks over each image.")
@option("--skip-bad", is_flag=True, help="Leave out images that cannot be read, instead of stopping.")
@option("--overwrite", is_flag=True, help="Replace earlier predictions at OUT.")
@reading_options
@option("--image-size", type=int, help="The longer side of the input.  [default: the model's own, or 1024]")
@base_option
@hardware_options
def predict(**settings: Any) -> None:
    """Segment images from a detector, boxes, points or nothing, into a dataset with overlays. It resumes."""
    with progress_bars() as progress:
        made = lca.predict(progress=progress, **settings)
    say(f"Wrote {made.annotations}: {counted(made.masks, 'mask')} on {counted(made.images, 'image')}.")
    for reason, count in made.dropped.items():
        say(f"  dropped  {count:,} × {reason}")


@main.command(
    epilog=examples(
        "lca export runs/night --format onnx --out onnx", "lca export runs/night --format transformers --out tuned"
    )
)
@click.argument("run", required=False)
@option(
    "--format",
    type=Choice(["onnx", "sam", "transformers"]),
    required=True,
    help="ONNX graphs with a runner, a segment_anything .pth, or a folder for from_pretrained.",
)
@option("--out", metavar="DIR", required=True, help="The folder to write.")
@option("--detector", metavar="NAME|RUN", help="For ONNX, a detector to go beside SAM.")
@option(
    "--precision", type=Choice(ONNX_PRECISIONS), default="float32", help="For ONNX: float16 suits GPUs, and int8 CPUs."
)
@option("--low-res", is_flag=True, help="For ONNX, end the decoder at its low-resolution masks.")
@option("--overwrite", is_flag=True, help="Replace an earlier export at OUT.")
@base_option
def export(**settings: Any) -> None:
    """Write a run as ONNX, checked against PyTorch, or merge it into plain weights that need none of our code."""
    for path in lca.export(**settings):
        say(f"Wrote {path}")


@main.command(
    cls=SpreadOptions,
    epilog=examples(
        "lca reproduce --shards shards/coco-train --val-shards shards/coco-val --budget full --protocol paper",
        "lca reproduce --shards shards/coco-train --val-shards shards/coco-val --tables 2 --steps 1000",
    ),
)
@training_shards_option
@option("--val-shards", metavar="DIR", required=True, help="The set to score.")
@option("--out", metavar="DIR", default=ReproduceSettings.out, help="The folder for the runs, scores and tables.")
@option("--tables", metavar="LIST", default=",".join(TABLES), help="The paper's tables to run.")
@option(
    "--budget",
    type=Choice(list(BUDGETS)),
    default=ReproduceSettings.budget,
    help="quick only tries the pipeline out; full trains for 10 epochs at 1024 px.",
)
@option("--steps", type=int, help="The length of each run.  [default: the budget's]")
@option("--image-size", type=int, help="The size used, and the largest in Table 3.  [default: the budget's]")
@option("--limit", type=int, help="Images to score.  [default: the budget's]")
@option("--results", metavar="FILE...", multiple=True, help="Other models' COCO results files, for Table 2.")
@protocol_option
@backbone_option
@option("--seed", default=ReproduceSettings.seed, help="The seed of every run and of the scoring.")
@hardware_options
@workers_option
def reproduce(**settings: Any) -> None:
    """Run the paper's comparison and ablations, and print each table beside the paper's. It resumes."""
    with progress_bars() as progress:
        score_views.tables(lca.reproduce(progress=progress, **settings))
