import json
import os
import shutil
from urllib.parse import quote

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def address(demo):
    server = demo.start("ui", "--json")
    try:
        url = json.loads(server.stdout.readline())["url"]
        yield url
    finally:
        processes = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
    assert "Traceback" not in server.communicate()[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, 20)[1])


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        expect.set_options(timeout=60_000)
        yield page
        browser.close()


def keep_screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_the_ui_lists_trials_under_their_sweep_and_compares_them(page, address, demo):
    trials = demo.result["trials"]
    page.goto(address)
    expect(page.get_by_role("link", name="resolution_vs_batch")).to_be_visible()
    expect(page.get_by_role("link", name="batch_size=")).to_have_count(0)
    page.locator(".ag-cell", has=page.get_by_role("link", name="resolution_vs_batch")).locator("button").click()
    expect(page.get_by_role("link", name="batch_size=")).to_have_count(len(trials))
    keep_screenshot(page, "list")

    root, _, route = address.partition("#")
    runs, experiments = [trial["run_id"] for trial in trials], [route.split("/")[2]]
    page.goto(f"{root}#/compare-runs?runs={quote(json.dumps(runs))}&experiments={quote(json.dumps(experiments))}")
    for key in ("input.resolution", "input.batch_size"):
        row = page.locator("tr", has=page.get_by_text(key, exact=True))
        expect(row.locator("td")).to_have_text([str(trial["params"][key]) for trial in trials])
    cells = page.locator("tr", has=page.get_by_text("val_accuracy", exact=True)).locator("td")
    expect(cells).to_have_count(len(trials))
    shown = [float(text) for text in cells.all_inner_texts()]
    assert shown == pytest.approx([trial["metrics"]["val_accuracy"] for trial in trials], abs=1e-3)
    keep_screenshot(page, "comparison")
