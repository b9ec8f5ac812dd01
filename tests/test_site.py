"""The manual as a site, opened from its folder in a browser."""

from pathlib import Path

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from tests.explain.conftest import browser, on_a_phone  # noqa: F401

ROOT = Path(__file__).parents[1]
# The texts of the code in tables that has no space, and yet takes more than one line.
BROKEN_NAMES = """return [...document.querySelectorAll("td code")]
  .filter(code => !code.textContent.includes(" ") && code.getClientRects().length > 1)
  .map(code => code.textContent)"""
# For each equation, how far right it or the box that scrolls it reaches.
EQUATION_ENDS = """return [...document.querySelectorAll("math[display=block]")].map(math => {
  const box = math.parentElement;
  const scrolls = getComputedStyle(box).overflowX === "auto";
  return box.getBoundingClientRect().left + (scrolls ? box.clientWidth : box.scrollWidth);
})"""


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):  # noqa: F811
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder), strict=False))
    yield folder
    browser.get("about:blank")
    browser.get_log("browser")


def test_search_finds_a_flag_and_fetches_nothing(site, browser):  # noqa: F811
    def results(_):
        found = browser.execute_script(
            "return [...document.querySelectorAll('.md-search-result__link')].map(link => link.href)"
        )
        return any("commands.html" in link for link in found) and found

    browser.get((site / "index.html").as_uri())
    browser.find_element("css selector", ".md-search__input").send_keys("--where")
    for link in WebDriverWait(browser, 60, 0.05).until(results):
        page = link.removeprefix(site.as_uri() + "/").partition(".html")[0]
        assert "--where" in (site / f"{page}.html").read_text(encoding="utf-8")
    scripts = browser.execute_script("return [...document.scripts].map(script => script.src)")
    assert not [source for source in scripts if source.startswith("http")]


def test_equations_and_names_fit_a_phone(site, browser):  # noqa: F811
    with on_a_phone(browser) as (width, _):
        browser.get((site / "docs" / "reference" / "python.html").as_uri())
        assert max(browser.execute_script(EQUATION_ENDS)) <= width
        browser.get((site / "docs" / "reference" / "commands.html").as_uri())
        assert browser.execute_script(BROKEN_NAMES) == []
