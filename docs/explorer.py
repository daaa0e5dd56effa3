"""Take the README's picture of the explorer, docs/explorer.png. It needs chromium on the PATH."""

import io
import shutil
import tempfile
from pathlib import Path

import onnx
from PIL import Image
from playwright.sync_api import sync_playwright

import tilepad.onnx

RESNET = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "resnet.html")
        tilepad.onnx.load(RESNET).save_html(path)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 1185})
        page.goto(path.as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        page.click("#tab-timeline")
        for button in ("#zoom-step", *["[aria-label='Zoom out']"] * 3):
            page.click(button)
        page.wait_for_selector("main[aria-busy=false]")
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(
        Path(__file__).with_suffix(".png"), optimize=True
    )
