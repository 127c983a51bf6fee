"""The `camera` level, and fitting it to night pictures."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import plap
from datasets_on_disk import generated, noise, save_image, save_video
from plap import PlapError, load_camera, load_levels, render, sample_recipe
from plap.lighting.camera_ranges import CameraRanges
from plap.lighting.measurement import measure_motion, measure_noise, measure_tones
from plap.pictures.reading import ReadOptions
from plap.pictures.video import spread_frames
from plap.sources.shots import Shots

LEVELS = load_levels()
GREY = np.full((128, 160, 3), 120, np.uint8)
PLAIN = {"luma": 40, "toe": 1, "shoulder": 0, "black": 0, "shadow_tint": [0, 0, 0], "red": 1, "blue": 1, "ambient": 1}
PLAIN |= {"lamps": [], "motion": 0, "noise": 0, "colour_noise": 1, "demosaic": 0, "denoise": 0, "sharpen": 0}
PLAIN |= {"jpeg_quality": 100}


def room(seed):
    """Flat patches with sharp edges, as walls and furniture have."""
    patches = np.random.RandomState(seed).randint(40, 200, (4, 5, 1)).repeat(3, 2).astype(np.uint8)
    return patches.repeat(48, 0).repeat(48, 1)


def camera(pixels=GREY, **changes):
    operation = sample_recipe(LEVELS, "camera", 0, "a")["operations"][0] | PLAIN | changes
    return render(pixels, {"operations": [operation]})


def shoot(ranges, seed):
    return render(room(seed), sample_recipe(LEVELS, "camera", seed, "a", camera=ranges))


def save_night(count=3, folder="night", ranges=None):
    for seed in range(count):
        save_image(f"{folder}/{seed}.png", shoot(ranges, seed))


@given(st.integers(), st.integers(1, 40), st.integers(1, 40))
def test_any_recipe_draws_any_picture_alike_twice_and_leaves_it_alone(seed, width, height):
    pixels, recipe = noise(0, width, height), sample_recipe(LEVELS, "camera", seed, "a")
    drawn = render(pixels, recipe)
    assert drawn.shape == pixels.shape and np.array_equal(drawn, render(pixels, recipe))
    assert np.array_equal(pixels, noise(0, width, height))


def test_stored_recipes_keep_their_pixels():
    drawn = b"".join(shoot(CameraRanges(jpeg_quality=(100,)), seed).tobytes() for seed in range(12))
    assert hashlib.sha256(drawn).hexdigest()[:16] == "27dcc1bf1170f9e6"


@pytest.mark.parametrize("brightness", [0.3, 1])
@pytest.mark.parametrize("luma", [3, 30])
def test_the_darkness_is_the_recipes_however_bright_the_photograph(brightness, luma):
    dark = camera((room(0) * brightness).astype(np.uint8), luma=luma, toe=2, noise=1)
    assert measure_tones(dark).median == pytest.approx(luma, rel=0.15)


def test_the_lamps_halos_count_towards_the_median():
    assert measure_tones(camera(room(0), luma=20, lamps=[[0.5, 0.5, 0.05]])).median == pytest.approx(20, rel=0.05)


def test_the_default_ranges_reach_a_mean_of_3_and_a_black_photograph_stays_dark():
    assert min(shoot(None, seed).mean() for seed in range(40)) < 3.5
    assert camera(0 * GREY).max() == 0


def test_the_toe_sinks_shadows_and_a_low_black_crushes_them():
    def darkest(**changes):
        return camera(room(0), **changes).min()

    assert darkest() > darkest(toe=2) > darkest(toe=2, black=-0.3) == 0


def test_pools_lamps_and_casts_fall_where_the_recipe_says():
    pool = camera(ambient=0.1, pools=[[0, 1, 0.3]])
    assert pool[-8:, :8].mean() > 5 * pool[:8, -8:].mean()
    burnt = camera(lamps=[[0.25, 0.5, 0.02]]).min(2) == 255
    assert burnt.mean() == pytest.approx(0.02, rel=0.3) and burnt[64, 40]
    red, green, blue = camera(red=1.5, blue=0.5).mean((0, 1))
    assert (red / green, blue / green) == pytest.approx((1.5, 0.5), abs=0.05)


def test_motion_smears_along_its_line_and_moves_nothing():
    dot = GREY.copy()
    dot[64, 80] = 255
    extra = camera(dot, motion=7, motion_angle=0)[..., 1].astype(int) - 40
    assert np.argwhere(extra).tolist() == [[64, x] for x in range(77, 84)]
    assert measure_motion(camera(room(0), motion=9, motion_angle=0)) > 5 > measure_motion(camera(room(0)))


def test_noise_is_measured_at_its_strength_and_grows_coarse_in_the_pipeline():
    white = np.random.RandomState(0).normal(60, 3, (256, 256, 1)).repeat(3, 2).round().astype(np.uint8)
    assert measure_noise(white).luma[:2] == pytest.approx([3, 3], rel=0.1)
    for step in ({"demosaic": 1}, {"denoise": 1}, {"jpeg_quality": 80}):
        fine, _, coarse = measure_noise(camera(noise=4, **step)).luma
        assert coarse > 2 * fine, step
    assert camera(noise=2, sharpen=1).std() > 1.4 * camera(noise=2).std()
    assert np.ptp(camera(noise=2, colour_noise=0), axis=2).max() == 0


def test_camera_variants_of_a_jpeg_are_stored_whole_and_redraw():
    save_image("day/a.jpg", room(0))
    Path("mine.toml").write_text("luma = [7]\n")
    shards = generated("folder", "day", severity=None, camera="mine.toml", variants=2)
    for variant in shards[0].variants:
        assert variant.lighting["operations"][0]["luma"] == 7
        assert np.array_equal(variant.image.pixels(), render(shards[0].image.pixels(), variant.lighting))
    assert plap.verify(shards, redraw=True, workers=1).redrawn == 2 and plap.preview(shards).exists()
    with pytest.raises(PlapError, match="camera"):
        generated("folder", "day", severity="camera", variants=2)
    with pytest.raises(PlapError, match="--camera would have no effect"):
        generated("folder", "day", severity="dusk", camera="mine.toml")


@pytest.mark.parametrize(
    "text", ["luma = [9, 3]", "luma = []", "luma = [nan]", "luma = 4", "lumen = [4]", "toe = [0]", "["]
)
def test_a_bad_camera_file_is_named(text):
    Path("bad.toml").write_text(text)
    with pytest.raises(PlapError, match=r"Cannot use the camera in bad\.toml"):
        load_camera("bad.toml")


@pytest.mark.parametrize(
    "truth",
    [
        {"luma": (5, 9), "noise": (2,), "demosaic": (0,), "denoise": (0,), "red": (1.4,)},
        {"luma": (25, 35), "noise": (4,), "demosaic": (1,), "denoise": (0.4,), "red": (0.7,)},
    ],
)
def test_calibration_finds_the_camera_that_took_the_pictures(cli, truth):
    fixed = {"ambient": (1,), "sharpen": (0,), "jpeg_quality": (100,), "shadow_tint": (0,), "black": (0,)}
    taken_with = CameraRanges(**truth, **fixed)
    save_night(10, ranges=taken_with)
    assert "from 10 of your pictures" in cli("plap calibrate night")
    fitted = load_camera("camera.toml")

    def medians(ranges):
        shots = [shoot(ranges, seed) for seed in range(20, 40)]
        rows = [[measure_tones(shot).median, measure_tones(shot).red, *measure_noise(shot).luma] for shot in shots]
        return np.median(rows, 0)

    assert medians(fitted) == pytest.approx(medians(taken_with), rel=0.25)
    assert Image.open("camera.png").width > 1200


def test_a_calibration_serves_as_its_file_and_replaces_nothing_unasked():
    save_night()
    save_image("day/a.png", room(0))
    made = plap.calibrate("night", day="day")
    assert load_camera(made) == made.ranges and generated("folder", "day", severity="camera", camera=made)[0].variants
    with pytest.raises(PlapError, match="--overwrite"):
        plap.calibrate("night")
    assert plap.calibrate("night", overwrite=True).ranges == made.ranges
    Path("pyproject.toml").write_text("[project]")
    for target in ({"out": "pyproject.toml"}, {"out": "day/a.toml"}):
        with pytest.raises(PlapError, match="never replaced"):
            plap.calibrate("night", overwrite=True, **target)


def test_bright_tiny_and_broken_pictures_are_left_out_or_named(caplog):
    save_image("night/day.png", GREY)
    save_image("night/tiny.png", noise() // 20)
    with pytest.raises(PlapError, match="no dark picture"):
        plap.calibrate("night")
    save_night(2)
    save_image("night/black.png", 0 * GREY)
    Path("night/cut.mp4").write_bytes(b"not a video")
    with pytest.raises(PlapError, match=r"cut\.mp4"):
        plap.calibrate("night")
    assert not Path("camera.toml").exists()
    assert plap.calibrate("night", skip_bad=True).pictures == 3 and "2 of the pictures" in caplog.text


@pytest.mark.parametrize("quality", [40, 75, 95])
def test_a_files_compression_is_read_from_its_table(quality):
    save_image("a.jpg", GREY, quality=quality)
    (shot,) = Shots(Path("a.jpg"), 1, ReadOptions(), skip_bad=False)
    assert shot.jpeg_quality == pytest.approx(quality, abs=1)


def test_frames_are_spread_over_a_video_and_turned_upright():
    frames = [np.full((64, 96, 3), 2 * number, np.uint8) for number in range(60)]
    for frame in frames:
        frame[:16, :16] = 255
    save_video("clip.mp4", frames, rotation=90)
    times, found = zip(*spread_frames(Path("clip.mp4"), 4), strict=True)
    assert times == pytest.approx([0, 3, 6, 9]) and found[0].shape == (96, 64, 3) and found[0][4, -4].min() > 240
    assert [frame[60, 30, 1] for frame in found] == pytest.approx([0, 30, 60, 90], abs=3)
    assert len(list(spread_frames(Path("clip.mp4"), 100))) == 60


def test_a_video_calibrates():
    save_video("night.mp4", [camera(room(seed), luma=20) for seed in range(4)])
    assert np.median(plap.calibrate("night.mp4").ranges.luma) == pytest.approx(20, abs=3)


def test_a_grey_camera_calibrates_to_grey_variants():
    for seed in range(3):
        save_image(f"night/{seed}.jpg", shoot(None, seed)[..., 1])
    assert (
        np.ptp(
            render(noise(), sample_recipe(LEVELS, "camera", 0, "a", camera=plap.calibrate("night").ranges)), axis=2
        ).max()
        <= 1
    )
