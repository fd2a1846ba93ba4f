"""Fixtures that open pages in Chromium. A test fails on any console message, and on a request to another origin."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ROOT


class QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


class PageOpener:
    def __init__(self, browser):
        self.browser, self.pages, self.errors = browser, [], []

    def open(self, url, allowed_prefix, **settings):
        def check_request(request):
            if not request.url.removeprefix("blob:").startswith((allowed_prefix, "data:")):
                self.errors.append(request.url)

        page = self.browser.new_page(**settings)
        self.pages.append(page)
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("pageerror", self.errors.append)
        page.on("request", check_request)
        page.goto(url)
        return page


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])


@pytest.fixture
def page_opener(browser):
    opener = PageOpener(browser)
    yield opener
    for page in opener.pages:
        page.close()
    assert opener.errors == []


@pytest.fixture(scope="session")
def playground_url(tmp_path_factory):
    """Build the playground and serve it on the loopback interface, under a subdirectory as a static host would."""
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    root = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, ROOT / "playground" / "build", root / "cnncalc"], check=True, timeout=600)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/cnncalc/"
        server.shutdown()
