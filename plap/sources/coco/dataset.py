"""A COCO file's images as a source."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec

from plap.errors import BadInput, PlapError, require
from plap.pictures.headers import Header, read_header
from plap.pictures.limits import check_instance_count
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Instance, Sample
from plap.sources.base import Dropped, Item, Source, ids_for, tidy_name
from plap.sources.coco.document import CocoAnnotation, CocoFile, CocoImage, key, read_coco_file
from plap.sources.coco.layout import find_annotation_files, locate_images
from plap.sources.coco.segmentation import RunLengths, parse_segmentation, rasterise, with_rectangles
from plap.sources.options import ExifMasks, SourceOptions
from plap.sources.orientation import mask_orientation, upright_mask
from plap.sources.split_names import choose_split, split_in

log = logging.getLogger("plap")


@dataclass(frozen=True)
class CocoItem(Item):
    image: CocoImage
    annotations: list[CocoAnnotation]
    file_name: str
    category_names: dict[str, str]
    keep_crowds: bool
    exif_masks: ExifMasks | None

    @property
    def image_name(self) -> str:
        """An image listed several times is NAME#ID each time."""
        listing = f"#{key(self.image.id)}"
        return self.id if self.files[0].stem.endswith(listing) else self.id.removesuffix(listing)

    def labels(self) -> bytes:
        names = [self.category_names.get(key(annotation.category_id)) for annotation in self.annotations]
        # Stored sets pin this digest, and an area only ever confirms what the other fields say.
        annotations = [msgspec.structs.replace(annotation, area=msgspec.UNSET) for annotation in self.annotations]
        return msgspec.json.encode([self.image, annotations, names])

    def check(self) -> dict[Path, Header]:
        check_instance_count(self.files[0], len(self.annotations))
        header = self.header()
        self.orientation(header)
        for annotation in self.annotations:
            self.category_of(annotation)
        return {self.files[0]: header}

    def header(self) -> Header:
        return read_header(self.files[0])

    def category_of(self, annotation: CocoAnnotation) -> str:
        category_id = key(annotation.category_id)
        if category_id not in self.category_names:
            raise BadInput("unknown category", f"{self.files[0]} has category_id {category_id}, which is not listed")
        return self.category_names[category_id]

    def orientation(self, header: Header) -> int:
        """The EXIF orientation still to apply to this image's labels."""
        exif_masks = self.exif_masks if self.annotations else "upright"
        return mask_orientation(self.files[0], header, self.image.size, exif_masks)

    def instances(self, header: Header, dropped: Dropped) -> list[Instance]:
        orientation = self.orientation(header)
        labelled_size = (header.width, header.height) if orientation == 1 else header.stored_size
        instances = []
        for annotation in self.annotations:
            if not annotation.has_mask:
                dropped["annotation without a mask"] += 1
                continue
            try:
                segmentation = parse_segmentation(annotation.segmentation)
                if isinstance(segmentation, RunLengths) and segmentation.size[::-1] != labelled_size:
                    sizes = "is {}×{} but has a {}×{} mask".format(*labelled_size, *segmentation.size[::-1])
                    raise BadInput("mask of another size", f"{self.files[0]} {sizes}")
                rle = rasterise(with_rectangles(segmentation, annotation), *labelled_size, dropped)
            except (ValueError, OverflowError) as error:
                raise BadInput("unusable mask", f"{self.files[0]} has a mask where {error}") from error
            if rle and rle.area:
                is_crowd = self.keep_crowds and bool(annotation.iscrowd)
                instances.append(Instance(self.category_of(annotation), upright_mask(rle, orientation), is_crowd))
            elif rle:
                dropped["mask with no pixels"] += 1
        return instances

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        credit = {"license": self.image.license, "flickr_url": self.image.flickr_url or None}
        return Sample(
            id=self.id,
            image=photo,
            width=photo.header.width,
            height=photo.header.height,
            instances=tuple(self.instances(photo.header, dropped)),
            metadata={"file_name": self.file_name, "image_id": self.image.id}
            | {name: value for name, value in credit.items() if value is not None},
        )


def open_coco(options: SourceOptions, *, need_masks: bool = True) -> Source:
    root, annotations, split = _choose_file(options.root, options.annotations, options.split)
    coco = read_coco_file(annotations)
    require(
        not (need_masks and coco.annotations) or any(annotation.has_mask for annotation in coco.annotations),
        f"{annotations} holds boxes only: every segmentation is empty. Export it again as instance segmentation, "
        f"or turn its boxes into masks with `lca predict --boxes`.",
    )
    if need_masks and coco.from_label_studio:
        _check_for_lost_brush_masks(coco, annotations)
    keep_crowds = _has_true_crowds(coco) if options.crowds == "auto" else options.crowds == "keep"

    located = locate_images([image.file_name for image in coco.images], root, annotations, options.images)
    ids = ids_for([name for _, name in located])
    uses = Counter(ids)  # Label Studio lists an image once for each person who labelled it.
    by_image = coco.annotations_by_image()
    category_names = {key(category.id): str(category.name) for category in coco.categories}
    items = [
        CocoItem(
            sample_id if uses[sample_id] == 1 else f"{sample_id}#{key(image.id)}",
            (path,),
            image,
            by_image.pop(key(image.id), []),
            tidy_name(name),
            category_names,
            keep_crowds,
            options.exif_masks,
        )
        for sample_id, image, (path, name) in zip(ids, coco.images, located, strict=True)
    ]
    return Source(
        dataset="coco",
        split=split,
        items=items,
        categories=coco.merged_categories(),
        dropped=Counter({"annotation of an unlisted image": sum(map(len, by_image.values()))}),
        credit={name: value for name, value in (("info", coco.info), ("licenses", coco.licenses)) if value},
        options={"crowds": "keep" if keep_crowds else "instances", "exif_masks": options.exif_masks},
    )


def _has_true_crowds(coco: CocoFile) -> bool:
    """Some tools write `iscrowd=1` merely because a mask is stored as run lengths."""
    marked = sum(bool(annotation.iscrowd) for annotation in coco.annotations)
    if coco.from_cvat or coco.from_supervision:
        habit = "CVAT marks brush masks" if coco.from_cvat else "supervision marks masks with holes or several parts"
        if marked:
            log.info("%s as crowds; reading them as ordinary instances.", habit)
        return False
    if marked and marked == len(coco.annotations):
        log.warning(
            "Every annotation is a crowd, so none will be trained on. If they are not, pass --crowds instances."
        )
    return True


def _check_for_lost_brush_masks(coco: CocoFile, path: Path) -> None:
    advice = "Label Studio's COCO export leaves out brush masks. If you drew any, export as `Brush labels to COCO`."
    require(coco.annotations, f"{path} holds no annotations. {advice}")
    if unlabelled := len(coco.images) - len(coco.annotations_by_image()):
        log.warning("%d images have no annotations. %s", unlabelled, advice)


def _choose_file(root: Path | None, annotations: Path | None, split: str | None) -> tuple[Path, Path, str]:
    if annotations:
        if root and not annotations.exists():
            annotations = root / annotations
        annotations = annotations.absolute()
        split = split or split_in(annotations.name) or split_in(annotations.parent.name) or "train"
        return root or annotations.parent, annotations, split
    if not root or not (candidates := find_annotation_files(root)):
        raise PlapError(
            f"Found no COCO annotation file within two folders of {root}. Name it with --annotations. "
            "Leave --dataset out to have another format recognised."
        )
    return root, *choose_split(root, candidates, split, "--split or --annotations")
