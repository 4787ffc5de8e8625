"""Regenerate the manual's screenshots of the two pages: python Testing/page_pictures.py REPORT.html BATCH/index.html"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright
from report_page import ReportPage

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "Resources" / "Screenshots"


def main(report_path, quality_page_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 660})
        ReportPage(page, report_path)
        page.screenshot(path=OUTPUT_DIRECTORY / "report.png")
        page.goto(quality_page_path.as_uri())
        page.locator("tbody .rating").first.select_option("accept")
        page.locator("tbody img").first.evaluate("image => image.decode()")
        page.locator("body").screenshot(path=OUTPUT_DIRECTORY / "quality.png")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
