"""What a reader must know before trusting a score."""

from collections.abc import Iterator, Sequence

from lca.checkpoint import BEST, Checkpoint
from lca.data.fingerprints import Fingerprint, take_fingerprints
from lca.evaluation.plan import Plan
from lca.evaluation.summary import LEAST_IMAGES
from lca.hardware import Hardware
from lca.settings import FULL_SIZE, MODEL_LABELLED, EvalSettings
from plap.progress import Progress
from plap.shards.reader import ShardSet
from plap.shards.rows import photographs_digest


def list_caveats(
    plan: Plan, settings: EvalSettings, image_size: int, hardware: Hardware, progress: Progress
) -> list[str]:
    caveats: list[str] = []
    scored = take_fingerprints(plan.shards, plan.positions, hardware, progress) if plan.checkpoints else []
    for name, checkpoint in plan.checkpoints.items():
        caveats += about_overlap(name, checkpoint, plan.shards, scored)
        run = checkpoint.description
        if (run.protocol, run.image_size) != (settings.protocol, image_size):
            caveats.append(f"{name} was trained at {run.image_size} px under the {run.protocol} protocol.")
    if plan.teacher:
        caveats.append(
            f"The targets are model-labelled: {plan.teacher} made them on the clean pictures, and kept only masks "
            "that it was sure of. The scores are agreement with model-made labels, not accuracy."
        )
    caveats += about_the_set(plan.shards, len(plan.positions))
    if plan.checkpoints or plan.results_files:
        caveats += _about_the_size(image_size, settings)
    for name, file in plan.results_files.items():
        if file.unmatched:
            caveats.append(f"{file.unmatched:,} detections of {name} are on images that are not in these shards.")
        caveats += [
            f"{name} has {count:,} × {reason}, which were left out." for reason, count in (+file.dropped).items()
        ]
    return caveats


def about_the_set(shards: ShardSet, images: int) -> Iterator[str]:
    if MODEL_LABELLED in str(shards.manifest.credit.get("info")):
        yield (
            "These labels are model-labelled: SAM made them. The scores measure agreement with that model, which "
            "flatters it and the models most like it."
        )
    if images < LEAST_IMAGES:
        yield f"Under {LEAST_IMAGES} images are too few to tell a gain from chance, so there are no intervals."


def _about_the_size(image_size: int, settings: EvalSettings) -> Iterator[str]:
    if image_size < FULL_SIZE and not settings.full_size:
        yield (
            f"`stock` is SAM held to {image_size} px. It is made for {FULL_SIZE} px, so a gain over this row is not a "
            "gain over SAM as people run it. --full-size adds that row."
        )


def about_overlap(name: str, checkpoint: Checkpoint, shards: ShardSet, scored: Sequence[Fingerprint]) -> Iterator[str]:
    run = checkpoint.description
    if run.training_pictures is None:
        yield from _about_whole_sets(name, checkpoint, photographs_digest(shards.index()))
    else:
        identical, similar = run.training_pictures.overlap(scored)
        if identical:
            yield f"{name} was trained on {_some(identical, scored)}, so its scores overstate how it does on new ones."
        if similar:
            yield f"{name} was trained on near-duplicates of {_some(similar, scored)}, which may flatter it."
    chosen_on = run.validation_pictures.overlap(scored).identical if run.validation_pictures else []
    if chosen_on and checkpoint.path.name == BEST:
        yield f"{name} is the checkpoint that scored best on {_some(chosen_on, scored)}, which flatters it a little."


def _about_whole_sets(name: str, checkpoint: Checkpoint, digest: str) -> Iterator[str]:
    """A checkpoint without fingerprints names only the sets that it saw."""
    if digest in checkpoint.description.trained_on:
        yield f"{name} was trained on these images, so its scores say nothing of new ones."
    elif digest == checkpoint.description.chosen_on and checkpoint.path.name == BEST:
        yield f"{name} is the checkpoint that scored best on these images, which flatters it a little."
    else:
        yield f"{name} does not record its training pictures one by one, so a partial overlap cannot be ruled out."


def _some(seen: list[str], scored: Sequence[Fingerprint]) -> str:
    count = f"{len(seen):,} of"
    return (
        f"these images ({count} {len(scored):,})"
        if len(seen) == len(scored)
        else f"{count} these {len(scored):,} images"
    )
