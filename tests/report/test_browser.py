"""The report pages in a real browser."""

import os
import re
import shutil
from collections import Counter
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from harness import fit, run_command

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = [
    pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="needs Chromium"),
    pytest.mark.xdist_group("default run"),
]
EQUATION_LINES_SCRIPT = """() => {
  const equation = document.querySelector(".equation");
  const texts = document.createTreeWalker(equation, NodeFilter.SHOW_TEXT);
  const lines = {}, letter = new Range();
  while (texts.nextNode()) {
    for (let i = 0, text = texts.currentNode; i < text.length; i++) {
      letter.setStart(text, i), letter.setEnd(text, i + 1);
      const box = letter.getBoundingClientRect(), top = Math.round(box.top);
      if (box.width) lines[top] = (lines[top] ?? "") + letter;
    }
  }
  return Object.values(lines);
}"""
# Both scripts return offsets from the edge of the table's scroll container.
RIGHT_OFFSETS_SCRIPT = """() => {
  document.querySelectorAll("details").forEach(details => details.open = true);
  const right = element => element.getBoundingClientRect().right;
  return [...document.querySelectorAll("thead th")].map(
    cell => [cell.textContent, right(cell) - right(cell.closest(".scroll"))]);
}"""
SCROLLED_NAME_OFFSETS_SCRIPT = """() => {
  document.querySelectorAll(".scroll").forEach(box => box.scrollLeft = 1e4);
  const left = element => element.getBoundingClientRect().left;
  const names = "tr:not(.across) > td:first-child:not(.algebra *), .across div";
  return [...document.querySelectorAll(names)].map(
    name => left(name) - left(name.closest(".scroll")));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"]
        )


@pytest.fixture
def results(default_run):
    return default_run[0] / "results"


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a file in a phone-sized viewport and returns the page."""
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    page.set_default_navigation_timeout(180_000)  # software WebGL is slow on a busy machine
    yield lambda path: page.goto(path.resolve().as_uri()) and page
    page.close()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375], ids=["desktop", "phone"])
def test_copied_report_works_offline(browser, results, tmp_path, width):
    copy = shutil.copytree(results, tmp_path / "copy", ignore=shutil.ignore_patterns(".work"))
    errors, linked_paths, scene_count = [], set(), 0
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("requestfailed", lambda request: errors.append(request.url))
    for path in copy.rglob("index.html"):
        page.goto(path.as_uri())
        links = page.evaluate("[...document.links].map(link => link.href)")
        linked_paths |= {Path(url2pathname(urlparse(link).path)) for link in links}
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        if page.locator(".scene").count():
            scene_count += 1
            assert check_drag_rotates_scene(page) and check_wheel_scrolls_page(page)
    page.close()
    assert not errors and scene_count
    assert all(path.exists() and path.is_relative_to(copy) for path in linked_paths)
    assert {*copy.rglob("index.html"), *copy.rglob("*.png")} <= linked_paths


@pytest.mark.slow
def test_front_page_shows_each_models_main_figure(open_page, results):
    page = open_page(results / "index.html")
    image_urls = page.eval_on_selector_all(".cards img", "all => all.map(image => image.src)")
    assert set(image_urls) == {
        (path.parent / re.search('<img src="(.*?)"', path.read_text("utf-8"))[1]).as_uri()
        for path in results.glob("models/*/index.html")
    }


@pytest.mark.slow
def test_equation_wraps_between_terms_on_a_phone(open_page, results):
    lines = open_page(results / "models/species/index.html").evaluate(EQUATION_LINES_SCRIPT)
    assert len(lines) > 1 and all(re.match(r"[+−] \d\S* \w", line) for line in lines[1:])


@pytest.mark.slow
def test_key_statistics_and_row_names_are_visible_on_a_phone(open_page, results, data):
    data = data.rename(columns={"x": "rainfall_in_the_second_half_of_the_growing_season"})
    fit(data, "y ~ . - t", means="g | h", hypotheses={"alike": "`g[T.b]` = `g[T.c]`"}).write_page()
    headings = set()
    for path in [Path("index.html"), *results.rglob("index.html")]:
        page = open_page(path)
        for heading, right_offset in page.evaluate(RIGHT_OFFSETS_SCRIPT):
            headings.add(heading)
            assert right_offset <= 0.5 or heading not in ("p", "CV RMSE", "Hold-out RMSE"), path
        left_offsets = page.evaluate(SCROLLED_NAME_OFFSETS_SCRIPT)
        assert left_offsets and min(left_offsets) >= -0.5, path
    assert {"p", "CV RMSE", "Hold-out RMSE"} <= headings


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler")
@pytest.mark.slow
def test_every_number_of_a_wide_table_is_printed(open_page, results):
    rows = pd.DataFrame({"x": range(101, 113), "y": [1, 3, 2] * 4})
    fit(rows, "y ~ poly(x, 9, raw=True)").write_page()
    for path in (Path("index.html"), results / "index.html"):
        page = open_page(path)
        cells = page.eval_on_selector_all("td + td", "all => all.map(cell => cell.textContent)")
        page.pdf(path="a4.pdf", format="A4", margin=dict.fromkeys(["left", "right"], "2cm"))
        pdf_text = run_command("pdftotext", "-raw", "a4.pdf", "-")
        numbers = (
            Counter(re.findall(r"\d[\d.,e−]*", text)) for text in (" ".join(cells), pdf_text)
        )
        assert len(cells) > 100 and not next(numbers) - next(numbers)


@pytest.mark.slow
def test_tables_download(open_page, results):
    page = open_page(results / "index.html")
    for link in page.locator("summary").first.locator("a").all():
        with page.expect_download() as download:
            link.click()
        file = results / link.get_attribute("href")
        assert download.value.suggested_filename == file.name
        assert download.value.path().read_bytes() == file.read_bytes()


def check_wheel_scrolls_page(page):
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    return page.wait_for_function("before => scrollY < before", arg=before).json_value()


def check_drag_rotates_scene(page):
    eye = (
        "JSON.stringify(document.querySelector('.scene')._fullLayout.scene._scene.getCamera().eye)"
    )
    page.wait_for_selector(".scene canvas")
    page.locator(".scene").scroll_into_view_if_needed()
    box, before = page.locator(".scene").bounding_box(), page.evaluate(eye)
    page.mouse.move(box["x"] + 150, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 230, box["y"] + 170, steps=4)
    page.mouse.up()
    return page.wait_for_function(f"before => {eye} !== before", arg=before).json_value()
