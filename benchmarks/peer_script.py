"""What users would write instead of `plap generate`: Albumentations and OpenCV, or the codec alone.

python peer_script.py albumentations|codec PHOTOS OUT [png]
"""

import os
import random
import sys
from pathlib import Path

import cv2

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
cv2.setNumThreads(1)

JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


def like_operations():
    """Albumentations' nearest transform for each of ours. It has no exposure, and its own fog is far slower."""
    import albumentations as A

    def tone(**limits):
        return A.RandomBrightnessContrast(**{"brightness_limit": 0, "contrast_limit": 0} | limits, p=1)

    return {
        "exposure": A.RandomGamma(p=1),
        "brightness": tone(brightness_limit=0.3),
        "contrast": tone(contrast_limit=0.3),
        "gamma": A.RandomGamma(p=1),
        "warm": A.RGBShift(p=1),
        "cool": A.RGBShift(p=1),
        "color_cast": A.RGBShift(p=1),
        "haze": tone(brightness_limit=(0.2, 0.2), contrast_limit=(-0.3, -0.3)),
        "vignette": A.Illumination("gaussian", effect_type="darken", p=1),
        "shadow": A.Illumination("linear", effect_type="darken", p=1),
        "flare": A.Illumination("gaussian", effect_type="brighten", p=1),
        "grain": A.GaussNoise(std_range=(0.02, 0.06), p=1),
    }


def main(kind, photos, out, suffix="jpg"):
    operations = like_operations() if kind == "albumentations" else {}
    milder = [name for name in operations if name not in ("color_cast", "flare")]
    random.seed(0)
    Path(out).mkdir()
    for path in sorted(Path(photos).iterdir()):
        pixels = cv2.imread(str(path))
        for level in (1, 2, 3):
            relit = pixels
            if operations:
                for name in random.sample(list(operations) if level == 3 else milder, random.randint(1, level)):
                    relit = operations[name](image=relit)["image"]
            encoded = cv2.imencode(f".{suffix}", relit, JPEG if suffix == "jpg" else [])[1]
            if operations:
                encoded.tofile(Path(out, f"{path.stem}-{level}.{suffix}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
