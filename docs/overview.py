"""Draws the README's picture. The photograph is by Rachel Michetti (CC0), and comes with scikit-image."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.data import coffee

import lca
import plap
from plap.pictures.masks import Rle
from plap.pictures.overlay import overlay

BOXES = [[75, 65, 482, 392], [168, 15, 412, 308], [322, 62, 428, 330]]
CAPTIONS = ["1. Your daytime photograph", "2. plap draws a night copy of it", "3. lca gives a mask for each box"]

day = coffee()
night = plap.render(day, plap.sample_recipe(plap.load_levels(), "night", seed=3, sample_id="coffee"))
predictor = lca.load(backbone="sam2.1-tiny")
predictor.set_image(night)
masks, _, _ = predictor.predict(box=np.array(BOXES), multimask_output=False)

height, width, _ = day.shape
sheet = Image.new("RGB", (3 * width + 24, height + 56), "white")
for column, (pixels, caption) in enumerate(
    zip([day, night, overlay(night, list(map(Rle.from_mask, masks[:, 0])))], CAPTIONS, strict=True)
):
    left = column * (width + 12)
    sheet.paste(Image.fromarray(pixels), (left, 0))
    ImageDraw.Draw(sheet).text((left + 4, height + 10), caption, "black", ImageFont.load_default(32))
sheet.resize((1368, 342), Image.Resampling.LANCZOS).save(Path(__file__).with_suffix(".jpg"), quality=85)
