"""Small datasets, written as users' tools write them."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin
from pycocotools import mask as coco_mask

import plap

WIDTH, HEIGHT = 48, 32
SECRET = b"12 Hidden Lane"
TRIANGLE = [4, 4, 30, 6, 8, 24]


def noise(seed=0, width=WIDTH, height=HEIGHT):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3), np.uint8)


def save_image(path, pixels=None, orientation=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    pixels = noise(sum(str(path).encode(errors="replace"))) if pixels is None else pixels
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def save_with_metadata(path, pixels, **options):
    """With `SECRET` wherever a camera or an editor puts things, and a GPS position."""
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = SECRET.decode()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 51.0, 29.0)
    text = PngImagePlugin.PngInfo()
    text.add_text("Location", SECRET.decode())
    path = save_image(path, pixels, exif=exif, xmp=SECRET, comment=SECRET, pnginfo=text, **options)
    path.write_bytes(path.read_bytes() + SECRET)
    return path


def save_video(path, frames, rotation=0, pixel_aspect=1):
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=5, height=len(frames[0]), width=frames[0].shape[1], bit_rate=10**7)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    if rotation:  # This is the track's matrix as a phone held upright writes it: a quarter turn clockwise.
        data = bytearray(Path(path).read_bytes())
        matrix = data.index(b"tkhd") + 44
        data[matrix : matrix + 20] = np.array([0, 65536, 0, -65536, 0], ">i4").tobytes()
        Path(path).write_bytes(data)


def scene(seed=0, width=320, height=240):
    """Overlapping rectangles: edges at every scale, as a photograph has."""
    random = np.random.RandomState(seed)
    pixels = np.full((height, width, 3), 120, np.uint8)
    for size in np.geomspace(width / 3, 6, width * height // 400).astype(int):
        x, y = random.randint(-size, width), random.randint(-size, height)
        pixels[max(y, 0) : y + size, max(x, 0) : max(x + random.randint(1, 2 * size), 0)] = random.randint(20, 256, 3)
    return pixels


def darkened(pixels):
    """At a mean of about 5, under noise."""
    return np.random.RandomState(0).normal(pixels / 25, 1.5).clip(0, 255).round().astype(np.uint8)


def polygon_mask(polygons, width=WIDTH, height=HEIGHT):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))).astype(bool)


def rle_of(mask):
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def coco_document(names=("a.jpg",), **annotation):
    """One triangle on each image, unless `annotation` says otherwise."""
    return {
        "images": [{"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(names, 1)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "segmentation": [TRIANGLE]} | annotation
            for n in range(1, len(names) + 1)
        ],
        "categories": [{"id": 1, "name": "thing"}],
    }


def save_json(path, document, encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, ensure_ascii=False), encoding)
    return path


def save_export(document=None, root="export"):
    """The annotation file beside its images."""
    document = document or coco_document()
    for image in document["images"]:
        save_image(Path(root, image["file_name"]))
    save_json(Path(root, "labels.json"), document)
    return Path(root)


def generated(dataset="coco", root="export", **options):
    """The one set that `generate` writes, with one mild variant and no worker processes."""
    (shards,) = plap.generate(dataset, root=root, **{"severity": 1, "workers": 1, "out": "out"} | options).values()
    return shards


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
