"""The explorer's page: its size, and how long it takes to write and to use in Chromium."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import resnet
from interfaces import filters
from playwright.sync_api import sync_playwright
from timing import show

import tilepad as tp
import tilepad.onnx

GRAPHS = {
    "ResNet-50": lambda: tilepad.onnx.load(resnet.PATH).graph,
    "10,000 steps": lambda: filters(10_000),
    "ResNet-50 on 16 IPUs": lambda: (
        tilepad.onnx.load(resnet.PATH, tp.Target.mk2(16), split="ops").graph
    ),
    "1,000 steps on 16 IPUs": lambda: filters(1000, 16, 4000),
}
CLICKS = {
    "timeline": "#tab-timeline",
    "zoom": "[aria-label='Zoom in']",
    "next step": "[aria-label='Next step']",
    "memory": "#tab-memory",
    "table": "#tab-steps",
}


def timed(call, *args):
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def visit(browser, path):
    """The seconds to open the page, and then for each of `CLICKS`, until all is drawn."""
    page = browser.new_page(viewport={"width": 1000, "height": 900})

    def drawn(action, argument):
        action(argument)
        page.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'")

    seconds = [timed(drawn, page.goto, path.as_uri())]
    seconds += [timed(drawn, page.click, selector) for selector in CLICKS.values()]
    page.close()
    return seconds


if __name__ == "__main__":
    rows = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        path = Path(folder, "page.html")
        tp.simulate(filters(2)).save_html(path)
        for name, build in GRAPHS.items():
            profile = tp.simulate(build(), allow_overflow=True)
            written = timed(profile.save_html, path)  # Once: a profile keeps its details.
            visits = [visit(browser, path) for _ in range(3)]
            seconds = [written, *map(statistics.median, zip(*visits, strict=True))]
            rows.append([name, f"{path.stat().st_size / 1e6:.1f}", *(f"{s:.2f}" for s in seconds)])
    show(["Seconds", "MB", "write", "open", *CLICKS], rows)
