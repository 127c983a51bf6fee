"""`plap quality`: the paper's Table 7. It lives here because FSIM and FID need torch, which `plap` never imports."""

import json as json_module
from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import piq
import torch
from PIL import Image
from skimage.metrics import structural_similarity
from torch import Tensor, nn
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

from plap.errors import PlapError, refuse_unused, require
from plap.files import OutputFile, user_path
from plap.pictures.codecs import Pixels
from plap.progress import Progress, silent
from plap.shards.reader import Shards, open_shards
from plap.text_files import read_json

ALL = "all levels"


@dataclass(frozen=True)
class Quality:
    severity: str
    pairs: int
    ssim: float
    fsim: float
    fid: float | None


@torch.inference_mode()
def measure_quality(
    shards: Shards,
    *,
    limit: int | None = None,
    fid: bool = True,
    inception: str | Path | None = None,
    json: str | Path | None = None,
    progress: Progress = silent,
) -> list[Quality]:
    """Grey SSIM, colour FSIM and FID against the clean images, for each level and for all together."""
    shard_set = open_shards(shards)
    require(shard_set.manifest.severities, f"{shard_set} has no variants to compare with its images.")
    require(limit is None or limit >= 1, "--limit must be at least 1.")
    refuse_unused("--no-fid", inception=None if fid else inception)
    output = OutputFile(json, "an earlier table of quality", _is_quality_table) if json else None
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = _inception(inception).to(device) if fid else None

    total = min(len(shard_set), limit or len(shard_set))
    similarities: dict[str, list[tuple[float, float]]] = defaultdict(list)
    features: dict[str, list[Tensor]] = defaultdict(list)
    clean_features = []
    for done, sample in enumerate(islice(shard_set, total), 1):
        require(min(sample.width, sample.height) >= 7, f"{sample.id} is smaller than SSIM's 7×7 window.")
        pictures = [sample.image.pixels(), *(variant.image.pixels() for variant in sample.variants)]
        batch = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).to(device)
        described = network(batch)[0].cpu() if network else torch.empty(len(batch), 0)
        clean_features.append(described[0])
        for number, variant in enumerate(sample.variants, 1):
            ssim = structural_similarity(_grey(pictures[0]), _grey(pictures[number]), data_range=255)
            fsim = piq.fsim(batch[:1].float(), batch[number, None].float(), data_range=255).item()
            for name in (variant.severity, ALL):
                similarities[name].append((ssim, fsim))
                features[name].append(described[number])
        progress("Measuring", done, total)

    levels = [name for name in shard_set.manifest.severities if name in similarities]
    rows = []
    for name in [*levels, ALL] if len(levels) > 1 else levels:
        ssim, fsim = np.mean(similarities[name], axis=0).tolist()
        distance = _fid(clean_features, features[name]) if network else None
        rows.append(Quality(name, len(similarities[name]), ssim, fsim, distance))
    if output:
        output.save(json_module.dumps([asdict(row) for row in rows], indent=2).encode())
    return rows


def _is_quality_table(path: Path) -> bool:
    return bool(read_json(path, "a table of quality", list[Quality]))


def _grey(pixels: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).convert("L"))


def _inception(weights: str | Path | None) -> nn.Module:
    try:
        return FeatureExtractorInceptionV3(
            "inception", ["2048"], feature_extractor_weights_path=weights and str(user_path(weights))
        )
    except Exception as error:  # A download can break, and a broken file fail to load, in many ways.
        raise PlapError(
            f"Cannot load FID's Inception weights ({str(error)[:200]}). Pass torch-fidelity's "
            "weights-inception-2015-12-05-6726825d.pth as --inception FILE, or use --no-fid."
        ) from error


def _fid(first: list[Tensor], second: list[Tensor]) -> float | None:
    if min(len(first), len(second)) < 2:
        return None
    statistics = [fid_features_to_statistics(torch.stack(side)) for side in (first, second)]
    (distance,) = fid_statistics_to_metric(*statistics, verbose=False).values()
    return max(0.0, distance)
