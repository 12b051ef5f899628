"""A dashboard, and a page in headless Chromium that reaches nothing else."""

import contextlib
import shutil
import subprocess
import sys

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def dashboard(*arguments):
    """Gives its process, with the page's address as `address`."""
    with running("-m", "zrt", "dashboard", *arguments, stdout=subprocess.PIPE) as process:
        process.address = process.stdout.readline().strip()
        yield process


@contextlib.contextmanager
def new_page(width=1280, height=800, **options):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=_FLAGS)
        with contextlib.closing(browser):
            yield browser.new_page(viewport={"width": width, "height": height}, **options)
