"""The `plap` command."""

from typing import Any, get_args

import click
from click import Choice, option

import lca
import plap
import unity_tools
from plap.errors import needs_extra
from plap.sources.formats import FORMATS
from plap.sources.options import Crowds

from . import shard_views
from .options import examples, exif_masks_option, options, reading_options, white_level_option
from .terminal import SETTINGS, Commands, progress_bars, say


@click.group(
    cls=Commands,
    context_settings=SETTINGS,
    epilog=examples("plap generate --dataset demo --out shards/demo", "plap preview shards/demo"),
)
@click.version_option(package_name="plap-lca")
def main() -> None:
    """Make, check and look at shards of clean and relit image pairs."""


workers_option = option("--workers", type=int, help="Worker processes.  [default: every core]")
output_options = options(
    option("--out", metavar="DIR", help="Folder or URL to write.  [default: shards/DATASET-SPLIT]"),
    option("--split", metavar="NAME", help="The split to read, or to call this set.  [default: train]"),
    option("--format", type=Choice(["parquet", "coco"]), default="parquet", help="Layout of the shards."),
    option("--shard-size", type=int, help="Images in a shard.  [default: 64, or fewer if they are large]"),
    option("--limit", type=int, help="Take only the first N ids."),
    option("--max-size", type=int, help="Shrink pictures and masks to at most this many pixels on the longer side."),
    option("--val-fraction", type=float, help="Hold this share out, writing OUT/train and OUT/val."),
    option("--group-by", metavar="REGEX", help="Keep ids in which this matches the same text on one side."),
    option("--skip-bad", is_flag=True, help="Leave out and count what cannot be read, instead of stopping."),
    option("--overwrite", is_flag=True, help="Replace a shard set that is already at OUT."),
    reading_options,
    workers_option,
    option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
)
source_options = options(
    option(
        "--root",
        metavar="PATH",
        help="The dataset's folder or zip, or a video.  [default: the usual places, or $PLAP_DATA]",
    ),
    option("--annotations", metavar="FILE", help="The COCO annotation file, where there are several."),
    option("--images", metavar="DIR", help="The folder of a COCO file's images, where it cannot be found."),
    option(
        "--crowds",
        type=Choice(get_args(Crowds)),
        default="auto",
        help="What iscrowd=1 means. auto: a crowd, except in CVAT's and supervision's exports.",
    ),
    exif_masks_option,
    option("--every", type=int, help="Take every Nth frame of a video.  [default: 1]"),
)
capture_options = options(
    option("--scene-field", metavar="METRIC[.FIELD]", help="What names a Unity frame's scene, for --val-fraction."),
    option("--flip", is_flag=True, help="The capture's RGB was saved upside down."),
)


@main.command(
    epilog=examples(
        "plap generate --dataset voc --severity 3",
        "plap generate --root my-export.zip --val-fraction 0.2 --max-size 1280 --out shards/mine",
        "plap generate --dataset folder --root daytime-photos --camera camera.toml --variants 8",
    )
)
@option("--dataset", type=Choice([*FORMATS, "unity"]), help="The format of the dataset.  [default: recognised]")
@source_options
@option("--download", is_flag=True, help="Fetch VOC or COCO from its publisher first.")
@capture_options
@option("--severity", metavar="LIST", help="From 1,2,3 (mild,moderate,severe), dusk, night, camera.  [default: 1,2,3]")
@option("--camera", metavar="FILE", help="The ranges of the camera level, as `plap calibrate` writes them.")
@option("--variants", default=1, help="Variants of each image at each severity.")
@option("--seed", default=0, help="Decides every variant's lighting.")
@option("--levels", metavar="FILE", help="A TOML file that replaces the levels, ranges and conflicts.")
@option("--image-format", type=Choice(["jpeg", "png"]), help="The variants' file format.  [default: as their source]")
@option(
    "--store",
    type=Choice(["pixels", "recipes"]),
    default="pixels",
    help="recipes: store no variant pictures, and draw each when it is read.",
)
@output_options
def generate(dataset: str | None, scene_field: str | None, flip: bool, **settings: Any) -> None:
    """Relight a dataset's images and write the pairs as shards."""
    source: Any = dataset
    if dataset == "unity":
        if not settings["root"]:
            raise click.UsageError("--dataset unity needs --root CAPTURE.")
        shared = {name: settings[name] for name in ("split", "skip_bad")}
        source = unity_tools.open_capture(settings.pop("root"), scene_field=scene_field, flip=flip, **shared)
    elif flip or scene_field:
        raise click.UsageError("--flip and --scene-field go with --dataset unity.")
    with progress_bars() as progress:
        shard_views.summary(plap.generate(source, progress=progress, **settings))


@main.command(
    epilog=examples("plap calibrate night-photos", "plap calibrate night.mp4 --day daytime-photos --out tractor.toml")
)
@click.argument("photos", metavar="FOLDER|IMAGE|VIDEO")
@option("--out", metavar="FILE", default="camera.toml", help="The TOML file for `plap generate --camera`.")
@option("--sheet", metavar="FILE", help="The sheet of real beside simulated.  [default: OUT as .png]")
@option("--day", metavar="DIR", help="Daytime photographs to darken on the sheet. They do not affect the fit.")
@white_level_option
@option("--skip-bad", is_flag=True, help="Leave out what cannot be read, instead of stopping.")
@option("--overwrite", is_flag=True, help="Replace an earlier calibration at OUT.")
def calibrate(photos: str, **settings: Any) -> None:
    """Fit the camera level to your own night pictures or video. They need no labels and no daytime counterparts."""
    with progress_bars() as progress:
        made = plap.calibrate(photos, progress=progress, **settings)
    say(f"Wrote {made.path}, from {made.pictures:,} of your pictures. Compare real and simulated in {made.sheet}.")


@main.command(
    "ingest-unity",
    epilog=examples(
        "plap ingest-unity solo solo_1 solo_2 --val-fraction 0.2 --out shards/unity",
        "plap ingest-unity day evening night --order reference,mild,severe",
    ),
)
@click.argument("captures", metavar="CAPTURE...", nargs=-1, required=True)
@option("--order", metavar="LIST", help="The levels of a viewpoint's steps, or of the captures: reference,mild,...")
@option("--order-over", type=Choice(["captures", "steps"]), help="What --order names, where both would fit.")
@option("--level-field", metavar="METRIC[.FIELD]", help="The metric that holds each frame's level.")
@option("--lighting", metavar="FILE", help="A lighting config, as `plap unity-rig` writes, for the frames.")
@option("--viewpoint-field", metavar="METRIC[.FIELD]", help="What names a frame's viewpoint; or `sequence`.")
@capture_options
@output_options
def ingest_unity(captures: tuple[str, ...], **settings: Any) -> None:
    """Turn Unity Perception captures of one scene under several lightings into shards."""
    with progress_bars() as progress:
        shard_views.summary(unity_tools.ingest_unity(captures, progress=progress, **settings))


@main.command(
    "ingest-pairs",
    epilog=examples(
        "plap ingest-pairs --dataset coco --root day-export --variant night=photos/night",
        "plap ingest-pairs --dataset coco --root day-export --csv pairs.csv",
    ),
)
@option("--dataset", type=Choice(list(FORMATS)), help="The format of the labelled set.  [default: recognised]")
@source_options
@option("--variant", "variants", metavar="LEVEL=DIR", multiple=True, help="The same scenes under other light.")
@option("--csv", metavar="FILE", help="Pairs, in the columns reference, variant and severity.")
@option("--check-alignment/--no-check-alignment", default=True, help="Refuse photographs that do not line up.")
@output_options
def ingest_pairs(dataset: str | None, variants: tuple[str, ...], **settings: Any) -> None:
    """Store real photographs, with their counterparts under other light if there are any."""
    if not all("=" in variant for variant in variants):
        raise click.UsageError("--variant takes LEVEL=DIR, as in --variant night=photos/night.")
    folders = [(level, folder) for level, _, folder in (variant.partition("=") for variant in variants)]
    with progress_bars() as progress:
        shard_views.summary(plap.ingest_pairs(dataset, variants=folders, progress=progress, **settings))


@main.command(
    epilog=examples(
        "plap export shards/mine --format yolo --out relit",
        "plap export shards/coco-train shards/coco-val --format coco --severity night --out relit",
    )
)
@click.argument("shards", metavar="SHARDS...", nargs=-1, required=True)
@option("--format", type=Choice(["yolo", "coco"]), required=True, help="The kind of dataset to write.")
@option("--out", metavar="DIR", required=True, help="The folder to write.")
@option("--severity", metavar="LIST", help="Write only these levels beside clean; `clean` for none.")
@option("--overwrite", is_flag=True, help="Replace an earlier export at OUT.")
@workers_option
def export(shards: tuple[str, ...], **settings: Any) -> None:
    """Write shard sets as one ordinary dataset, with the variants as images of their own."""
    with progress_bars() as progress:
        made = plap.export(shards, progress=progress, **settings)
    say(f"Wrote {made.folder}: {', '.join(f'{count:,} {split} images' for split, count in made.images.items())}.")
    for reason, count in made.dropped.items():
        say(f"  dropped  {count:,} × {reason}")
    if made.polygon_loss.ious:
        say(str(made.polygon_loss))


@main.command("unity-rig", epilog=examples("plap unity-rig --viewpoints 16 --out unity-rig"))
@option(
    "--viewpoints", default=16, help="How many viewpoints. Each gets a reference, mild, moderate and severe config."
)
@option("--seed", default=0, help="Decides the lights' settings.")
@option("--out", metavar="DIR", default="unity-rig", help="The folder for lighting.json and the C# randomizer.")
def unity_rig(**settings: Any) -> None:
    """Write seeded lighting configs, and the Perception randomizer that plays them back."""
    for path in unity_tools.write_rig(**settings):
        say(f"Wrote {path}")


@main.command(epilog=examples("plap inspect shards/mine/train"))
@click.argument("shards")
@option("--json", "as_json", is_flag=True, help="Print the manifest as JSON.")
def inspect(shards: str, as_json: bool) -> None:
    """Show a set's counts, categories, operations, size and what was left out."""
    manifest = plap.inspect(shards)
    if as_json:
        click.echo(manifest.encode(), nl=False)
    else:
        shard_views.details(shards, manifest)


@main.command(epilog=examples("plap verify shards/mine/train --redraw"))
@click.argument("shards")
@option("--redraw", is_flag=True, help="Also check that each recipe reproduces its stored pixels.")
@workers_option
def verify(shards: str, **settings: Any) -> None:
    """Check every byte of a set against its manifest."""
    with progress_bars() as progress:
        checked = plap.verify(shards, progress=progress, **settings)
    sentences = [f"{shards} is intact: {checked.samples:,} images."]
    if checked.redrawn:
        sentences.append(f"{checked.redrawn:,} variants redraw exactly.")
    if checked.without_recipe:
        sentences.append(f"{checked.without_recipe:,} variants are renders or photographs, with no recipe.")
    if checked.without_pixels:
        sentences.append(f"{checked.without_pixels:,} variants are recipes alone, with no pixels to compare.")
    say(" ".join(sentences))


@main.command(epilog=examples("plap preview shards/mine/train --count 10 --out sheet.jpg"))
@click.argument("shards")
@option("--out", metavar="FILE", default="preview.png", help="The PNG or JPEG file to write.")
@option("--count", default=6, help="Images on the sheet, spread over the set.")
@option("--id", "ids", metavar="ID", multiple=True, help="Show this image instead; may be repeated.")
def preview(shards: str, **settings: Any) -> None:
    """Draw a contact sheet: masks, the clean image and each level."""
    say(f"Wrote {plap.preview(shards, **settings)}")


@main.command(epilog=examples("plap quality shards/coco-val --no-fid --json quality.json"))
@click.argument("shards")
@option("--limit", type=int, help="Measure only the first N images.")
@option("--fid/--no-fid", default=True, help="FID needs Inception's weights (91 MB) and is slow on a CPU.")
@option("--inception", metavar="FILE", help="Those weights as a local file.  [default: download them]")
@option("--json", metavar="FILE", help="Also write the figures to this file.")
def quality(shards: str, **settings: Any) -> None:
    """Measure SSIM, FSIM and FID between the clean images and each level (the paper's Table 7)."""
    with needs_extra("quality"), progress_bars() as progress:
        shard_views.quality(lca.measure_quality(shards, progress=progress, **settings))
