"""`lca predict`: masks for users' own images, as a dataset with overlays."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lca.hardware import explaining_memory
from lca.inference.inputs import Images, open_inputs, picture_count, read_pictures
from lca.inference.instances import InstanceSegmenter, as_predictor, load_detector
from lca.inference.journal import Journal
from lca.inference.output_folder import LISTINGS, PredictionWriter, check_folder
from lca.inference.predictor import Predictor
from lca.inference.segmenting import Segmenting, check_prompts
from lca.settings import PredictSettings
from plap.errors import bullets, require
from plap.files import user_path
from plap.options import take
from plap.pictures.reading import ReadOptions
from plap.progress import Progress, silent
from plap.sources.checking import check_items, skipping_bad

log = logging.getLogger("lca")


@dataclass(frozen=True)
class Predictions:
    """It stands for its folder wherever a path is wanted, as in `plap.generate("coco", root=predictions)`."""

    folder: Path
    annotations: Path
    """The COCO file, or YOLO's YAML."""
    images: int
    masks: int
    dropped: dict[str, int]
    without_mask: list[str]
    """Each prompt that gave no mask, with its image and the reason."""

    def __fspath__(self) -> str:
        return str(self.folder)


@explaining_memory("Use a smaller --image-size, or --device cpu.")
def predict(
    images: Images | None = None,
    *,
    model: str | Path | Predictor | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Predictions:
    """`options` are the fields of `PredictSettings` and `ReadOptions`, and the arguments of `lca.load`.

    Calling it again resumes an interrupted job.
    """
    settings, reading = take(PredictSettings, options), take(ReadOptions, options)
    source = open_inputs(images, settings)
    folder = user_path(settings.out)
    label_files = [user_path(path) for path in (settings.boxes, settings.annotations) if path]
    ledger, destination = check_folder(
        folder, [*label_files, *(path for item in source.items for path in item.files)], settings
    )
    checked = check_items(source.items, reading, settings.skip_bad, progress, partial(check_prompts, settings))
    dropped, without_mask = source.dropped + checked.dropped, []

    with destination.draft() as draft:
        predictor, finder = _models(model, settings.detector, options)
        segmenting = Segmenting(predictor, finder, settings, progress)
        made_by = predictor.segmenter.backbone.base.name
        if finder:
            source = replace(source, categories=list(segmenting.categories.values()))
            made_by += f", found by {finder.detector.base.name}"
        writer, journal = PredictionWriter(source, made_by, draft, settings), Journal(folder, segmenting.identity())
        total = sum(map(picture_count, source.items))
        for item in source.items:
            with skipping_bad(settings.skip_bad, dropped), writer.adding(item):
                for picture, photo in read_pictures(item, reading):
                    entry = journal.entry(picture.id.encode(), picture.labels(), photo.data)
                    if (outcome := journal.read(entry)) is None:
                        outcome = segmenting(picture, photo)
                        journal.write(entry, outcome)
                    writer.add(picture, photo, outcome.predictions)
                    dropped.update(outcome.dropped)
                    without_mask += outcome.without_mask
                    progress("Predicting", writer.images, max(total, writer.images))
        writer.finish(ledger)
    journal.remove()
    if without_mask:
        log.warning("These prompts gave no mask:%s", bullets(without_mask, 20))
    return Predictions(
        folder, folder / LISTINGS[settings.format], writer.images, writer.masks, dict(+dropped), without_mask
    )


def _models(
    model: str | Path | Predictor | None, detector: Any, options: dict[str, Any]
) -> tuple[Predictor, InstanceSegmenter | None]:
    if isinstance(detector, InstanceSegmenter):
        require(model is None, "A detector that is loaded already has its own model.")
        return as_predictor(detector.predictor, options), detector
    predictor = as_predictor(model, options)
    return predictor, None if detector is None else load_detector(detector, model=predictor)
