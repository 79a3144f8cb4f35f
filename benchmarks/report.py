"""The report and the exports of a large trace, beside its replay; and how soon the page can be used."""

import shutil
from pathlib import Path

from measure import DATA, HEADTAIL, cost_of, row, seconds_of, work_path


def main() -> None:
    large, page = DATA / "large", work_path("large.html")
    if not large.is_dir():
        row("report", "skipped: ../shared/data/large is absent")
        return
    replay = cost_of(HEADTAIL, "replay", large)
    for command, output in (
        ("report", page),
        ("export", work_path("out.json")),
        ("export", work_path("out.csv")),
    ):
        cost = cost_of(HEADTAIL, command, large, "-o", output)
        job = f"{command} 559,000 events as {output.suffix} ({output.stat().st_size / 1e6:.1f} MB)"
        row(job, cost, f"replay: {replay}", f"{cost.seconds / replay.seconds:.1f} times as long")
    if browser := shutil.which("chromium") or shutil.which("google-chrome"):
        _time_in_browser(browser, page)


def _time_in_browser(executable: str, path: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page()

        def open_page() -> None:
            page.goto(path.as_uri())
            page.wait_for_selector("canvas[data-ready]")

        def redraw() -> None:
            page.evaluate("document.getElementById('zoom-all').click(); new Promise(requestAnimationFrame)")

        row("open that page, until its timeline is drawn", f"{seconds_of(open_page, runs=1):.2f} s")
        row("draw its whole timeline again", f"{seconds_of(redraw, runs=10) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
