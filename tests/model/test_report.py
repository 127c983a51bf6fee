import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import lca
from datasets_on_disk import coco_document, generated, save_export
from lca.evaluation.outcome import Evaluation
from lca.evaluation.report.findings import verdict
from lca.evaluation.summary import Result

CATEGORY = "<img src=x onerror=alert(1)><b>bold</b> & $x$"
FILE = "<i>a&amp;"
MODEL = "<u>$\\frac$"


def evaluation_with(*gains):
    def row(model, condition, prompt, gain):
        fixed = {
            "miou": 0.5,
            "miou_interval": (0.4, 0.6),
            "drop": None,
            "drop_interval": None,
            "images": 9,
            "instances": 9,
        }
        interval = gain and (gain - 0.01, gain + 0.01)
        return Result(model=model, condition=condition, prompt=prompt, gain=gain, gain_interval=interval, **fixed)

    rows = [row(*own) for key, gain in gains for own in (("stock", *key, None), ("new", *key, gain))]
    return Evaluation(settings={"image_size": 448}, results=rows, dark_results=[], average_precision=[], instances=None)


@pytest.mark.parametrize(
    ("clean", "night", "headline"),
    [
        (0.02, 0.05, "is better than stock at 448 px in every light tested, by 2.0 to 5.0 points."),
        (
            0.005,
            0.05,
            "is better than stock at 448 px in night light, by 5.0 points; "
            "not measurably different from stock at 448 px in clean light.",
        ),
        (
            -0.03,
            0.05,
            "is better than stock at 448 px in night light, by 5.0 points; "
            "worse than stock at 448 px in clean light, by 3.0 points.",
        ),
    ],
)
def test_the_verdict_claims_only_what_the_intervals_show(clean, night, headline):
    gains = (("clean", "box"), clean), (("night", "box"), night), (("clean", "point"), -0.2)
    found = verdict(evaluation_with(*gains), "new")
    assert found.headline == headline and [row.prompt for row in found.regressions] == ["point"]


@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
def test_the_page_in_a_browser(request, trained, backbone):
    document = coco_document([f"{FILE}{number}.jpg" for number in range(10)]) | {
        "categories": [{"id": 1, "name": CATEGORY}]
    }
    generated(root=save_export(document), severity="1,night")
    run = trained(backbone=request.getfixturevalue(backbone))
    evaluation = lca.evaluate("out", {MODEL: run}, report="report.html")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install Chromium")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1100, "height": 700})
        fetched, dialogs = [], []
        page.on("request", lambda own: own.url.startswith("data:") or fetched.append(own.url))
        page.on("dialog", lambda own: dialogs.append(own.dismiss()))
        page.goto(address := Path("report.html").absolute().as_uri())

        answer = page.locator(".verdict")
        assert answer.bounding_box()["y"] < 200 and answer.inner_text().startswith(f"{MODEL} is ")
        assert evaluation.result(MODEL, "night").shown("gain") in answer.inner_text()
        text = page.inner_text("body")
        assert f"{CATEGORY} in {FILE}" in text and not page.locator("b, i, u, script").count()
        wanted = (
            "Largest gains",
            "Worst regressions",
            "Grad-CAM",
            "spatial gate",
            "contrast gate",
            "By operation",
            "AP75",
        )
        assert all(words in text for words in wanted)
        assert page.evaluate("document.images.length > 12 && [...document.images].every(own => own.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert fetched == [address] and not dialogs


def test_a_report_of_the_stock_model_alone(cli, demo, tiny_sam):
    cli("lca evaluate --image-size 128 --severity clean --report report.html --shards", demo[1], "--backbone", tiny_sam)
    assert "No other model was given" in Path("report.html").read_text()
