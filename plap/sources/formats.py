"""The table of dataset formats. The command line reads it for `--help`, so it imports no format until one is used."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PublicDataset:
    """How to find a well-known dataset when no `--root` is given."""

    recogniser: str
    """`module:function`, which says whether a folder holds it."""
    folder_names: tuple[str, ...]
    how_to_get: str


@dataclass(frozen=True)
class Format:
    opener: str
    """`module:function`, which takes `SourceOptions` and returns a `Source`."""
    options: tuple[str, ...] = ("root",)
    """The fields of `SourceOptions` that it reads, apart from `split`. Any other is refused."""
    public: PublicDataset | None = None
    recogniser: str | None = None
    """`module:function`, which says whether a folder holds labels of this format."""
    takes_a_file: bool = False


FORMATS = {
    "voc": Format(
        "plap.sources.voc.dataset:open_voc",
        ("root", "exif_masks", "download"),
        PublicDataset(
            "plap.sources.voc.dataset:find_voc",
            ("voc", "VOC"),
            "add --download to fetch VOCtrainval_11-May-2012.tar (2 GB), which unpacks to VOCdevkit/VOC2012",
        ),
        recogniser="plap.sources.voc.dataset:holds_voc_masks",
    ),
    "coco": Format(
        "plap.sources.coco.dataset:open_coco",
        ("root", "annotations", "images", "crowds", "exif_masks", "download"),
        PublicDataset(
            "plap.sources.coco.layout:holds_coco",
            ("coco", "COCO", "coco2017"),
            "add --download to fetch COCO 2017 (train 19 GB, val 1 GB)",
        ),
        recogniser="plap.sources.coco.layout:find_annotation_files",
    ),
    "cityscapes": Format(
        "plap.sources.cityscapes:open_cityscapes",
        ("root", "download"),
        PublicDataset(
            "plap.sources.cityscapes:holds_cityscapes",
            ("cityscapes", "Cityscapes"),
            "unpack leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from "
            "https://www.cityscapes-dataset.com (it needs an account) into ./cityscapes",
        ),
        recogniser="plap.sources.cityscapes:holds_cityscapes",
    ),
    "yolo": Format(
        "plap.sources.yolo.dataset:open_yolo",
        ("root", "exif_masks"),
        recogniser="plap.sources.yolo.layout:holds_yolo",
        takes_a_file=True,
    ),
    "labelme": Format(
        "plap.sources.labelme:open_labelme", ("root", "exif_masks"), recogniser="plap.sources.labelme:holds_labelme"
    ),
    "masks": Format(
        "plap.sources.mask_folders:open_masks",
        ("root", "exif_masks"),
        recogniser="plap.sources.mask_folders:holds_masks",
    ),
    "video": Format("plap.sources.video:open_video", ("root", "every"), takes_a_file=True),
    "folder": Format("plap.sources.folder:open_folder"),
    "demo": Format("plap.sources.demo:open_demo", ()),
}
