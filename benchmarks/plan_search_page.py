"""How long the page takes from an answer's last byte to the frame after its chart is redrawn."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import typer
from playwright.sync_api import expect, sync_playwright

from benchmarks.common import row
from benchmarks.service.harness import ITOCAST, Process
from tests.app.page.conftest import QUIET

EDITS = {
    "vasopressor": ("vasopressor-plans", ".plan", "Rate", 1.0),
    "lung-cancer": ("lung-cancer-plans", ".plan", "Every (d)", 20.0),
    "icu-vitals": ("icu-vitals", "#editor", "Origin (h)", 12.0),
}
NEXT_REDRAW = """() => void (window.next = new Promise((resolve) => {
  new PerformanceObserver((list, observer) => {
    observer.disconnect();
    const [redraw] = list.getEntries();
    const answer = performance.getEntriesByType("resource").at(-1);
    resolve([redraw.startTime + redraw.duration - answer.responseEnd, answer.duration]);
  }).observe({ type: "measure" });
}))"""


def main(edits: int = 12, chromium: str = "chromium"):
    row("Model", "Redraw, median", "Redraw, worst", "The request itself, median")
    with (
        tempfile.TemporaryDirectory() as folder,
        Process(
            [ITOCAST, "serve"], Path(folder, "log"), ITOCAST_DATABASE_URL=f"sqlite:///{folder}/db"
        ) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which(chromium), args=QUIET)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        for model, (request, section, label, first) in EDITS.items():
            page.goto(f"{server.client.base_url}/?model={model}")
            expect(page.locator("#summary table")).to_be_visible()
            page.wait_for_timeout(1000)
            page.evaluate(NEXT_REDRAW)
            page.locator("input[type=file]").set_input_files(f"examples/requests/{request}.json")
            page.evaluate("window.next")
            field, times = page.locator(section).get_by_label(label, exact=True).last, []
            for edit in range(1, edits + 1):
                page.evaluate(NEXT_REDRAW)
                field.fill(f"{first + edit / 20:g}")
                times.append(page.evaluate("window.next"))
            redraws, requests = np.transpose(times)
            figures = np.median(redraws), redraws.max(), np.median(requests)
            row(model, *(f"{each:.0f} ms" for each in figures))


if __name__ == "__main__":
    typer.run(main)
