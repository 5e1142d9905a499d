import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from helpers import PAIR, artifact_path, cli, damage, pairs, release, save

HOSTILE = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
SECTIONS = [
    *("Why this version exists", "Gates", "Beside the live version and the control"),
    *("Quality against speed", "Reliability"),
    *("Threshold", "Segments", "What moved in the query mix", "Decisions that flip"),
    *("Most confident errors", "Audit", "Lineage"),
]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_context(offline=True).new_page()
        browser.close()


def test_the_report_works_offline_at_any_width_and_text_stays_text(request):
    def hostile(rows):
        return rows.with_columns(pl.col("question1") + HOSTILE, segment=pl.lit(f"{HOSTILE}|"))

    cooking = hostile(pairs(2000, topic="cooking"))
    cli("run", save(hostile(pairs())))
    release(1)
    cli("check", save(cooking.select(*PAIR, "segment"), "traffic.csv"), status=3)
    result = cli("recalibrate", "--labels", save(cooking, "labels.csv"))
    cli("approve", 2, "--by", "<b>x</b>", "--reason", f"[a](b) {HOSTILE}")
    assert cli("report", 2)["files"] == ["default-2.html", "default-2.card.md"]
    cli("report")

    page, requests = request.getfixturevalue("page"), []
    page.on("request", lambda made: requests.append(made.url))
    for name, charts in (("default-history.html", 4), ("default-2.html", 5)):
        page.goto(Path(name).resolve().as_uri())
        assert page.title() != "run" and page.locator("script, img, b").count() == 0
        assert HOSTILE in page.inner_text("main") and page.locator("figure svg").count() == charts
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len(requests) == 2
    assert page.locator("h2").all_inner_texts() == SECTIONS
    assert page.inner_text(".verdict strong") == "Approved"
    row = page.locator("tr", has_text="ROC-AUC").first.inner_text()
    assert (
        f"{result['holdout']['roc_auc']:.3f}" in row
        and f"{result['control']['roc_auc']:.3f}" in row
    )
    card = Path("default-2.card.md").read_text()
    assert "\\<script\\>" in card and "\\[a\\]" in card and "| ROC-AUC |" in card


def test_the_verdict_says_when_a_version_is_stale_or_damaged(live):
    damage(artifact_path(cli("show", 1)["calibration"]["hash"]))
    cli("evaluate", 1, status=3)
    cli("label-policy", "set", "strict")
    cli("report", 1, "--out", "r.html")
    html = Path("r.html").read_text()
    assert "Live, but stale" in html and "doesn&#39;t match its hash" in html
