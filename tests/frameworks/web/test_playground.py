"""The playground in Chromium. Starting Pyodide takes seconds, so each test covers several actions on one page."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import pytest
from support import ROOT, make_spec, run_cli, run_json

expect = pytest.importorskip("playwright.sync_api").expect
LOAD_TIMEOUT = 120_000
TORCH_CODE = (ROOT / "playground" / "examples" / "pytorch_cnn.py").read_text()
TORCH_PARAMS = (9 + 1) * 16 + (16 * 9 + 1) * 32 + (32 * 6 * 6 + 1) * 10
KERAS_PARAMS = (3 * 9 + 1) * 32 + (32 * 9 + 1) * 64 + (64 * 7 * 7 + 1) * 10


@pytest.fixture
def open_playground(page_opener, playground_url):
    def open_page(url=playground_url, **settings):
        page = page_opener.open(url, urljoin(playground_url, "/"), **settings)
        wait_for_update(page)
        return page

    return open_page


def wait_for_update(page):
    page.wait_for_selector("#results[aria-busy=false]", timeout=LOAD_TIMEOUT)


def replace_text(page, text):
    page.locator(".cm-content").press("ControlOrMeta+a")
    page.keyboard.insert_text(text)


def expect_total_params(page, count):
    expect(page.locator("#table .total")).to_contain_text(f"{count:,}", timeout=LOAD_TIMEOUT)
    wait_for_update(page)


def download_file(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return Path(download.value.path()).read_bytes()


def test_spec_updates_table_steps_figure_and_downloads(open_playground):
    page = open_playground()
    expect_total_params(page, 223)
    assert "3×3×3×4 = 108" in page.inner_text("#steps")
    assert "6×6×4" in download_file(page, "#download-svg").decode()
    assert download_file(page, "#download-png").startswith(b"\x89PNG")

    page.select_option("#examples", "resnet18")
    page.select_option("#depth", "all")
    page.fill("#inputs", "3x160x160")
    page.fill("#variables", "classes=10")
    wait_for_update(page)
    arguments = ("resnet18", "--input", "3x160x160", "--set", "classes=10")
    expected = run_json("params", *arguments)
    rows = page.eval_on_selector_all("#table tbody tr", "rows => rows.map(row => [row.dataset.name, row.innerText])")
    cells = {name: text.split("\t") for name, text in rows}
    for layer in expected["layers"]:
        _, output, _, params, _, macs, _ = cells[layer["name"]]
        assert (output, params, macs) == (
            "×".join(map(str, layer["output"])),
            f"{layer['params']:,}",
            f"{layer['macs']:,}",
        )
    assert json.loads(download_file(page, "[data-format=json]")) == expected
    assert download_file(page, "[data-format=csv]") == run_cli("params", *arguments, "--format", "csv").stdout_bytes

    page.select_option("#examples", "small-cnn")
    text = make_spec("3x8x8", "relu name=<img>", "{type: max_pool, kernel: 9}", "relu")
    (error,) = run_json("params", text=text, status=1)["diagnostics"]
    replace_text(page, text)
    wait_for_update(page)
    assert page.locator(".cm-line", has=page.locator(".cm-lintRange-error")).inner_text().endswith("kernel: 9}")
    assert all(line in page.inner_text("#diagnostics") for line in (error["message"], *error["help"].split("\n")))
    assert "<img>" in page.inner_text("#table") and not page.locator("#table img").count()

    replace_text(page, make_spec("3xHxW", "conv 4 3"))
    expect(page.locator("#table")).to_contain_text("H-2", timeout=LOAD_TIMEOUT)
    expect(page.locator("#figure")).to_contain_text("numeric sizes")


def test_python_code_notebooks_and_an_endless_loop_on_a_phone(open_playground):
    page = open_playground(viewport={"width": 380, "height": 700}, color_scheme="dark")
    for example, params in (("pytorch_resnet18.py", 11_689_512), ("keras_cnn.py", KERAS_PARAMS)):
        page.select_option("#examples", example)
        expect_total_params(page, params)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    replace_text(page, TORCH_CODE.replace("32 * 6 * 6", "32 * 7 * 7"))
    expect(page.locator("#diagnostics")).to_contain_text(re.compile("1,?152"), timeout=LOAD_TIMEOUT)
    page.click("#diagnostics button")
    assert "self.fc" in page.locator(".cm-line", has=page.locator(".cm-lintRange-error")).inner_text()

    replace_text(page, "import torchvision\nmodel = torchvision.models.resnet18()\n")
    expect(page.locator("#diagnostics")).to_contain_text("cannot install", timeout=LOAD_TIMEOUT)

    replace_text(page, "import torch\nwhile True:\n    pass\n")
    expect(page.locator("#diagnostics")).to_contain_text("endless loop", timeout=LOAD_TIMEOUT)

    sources = ["%%bash\nls -l data", "!pip install torch", *TORCH_CODE.split("\n\n\n")]
    notebook = {"nbformat": 4, "cells": [{"cell_type": "code", "source": source} for source in sources]}
    script = "text => { const data = new DataTransfer(); data.items.add(new File([text], 'a.ipynb')); return data; }"
    page.dispatch_event(".cm-content", "drop", {"dataTransfer": page.evaluate_handle(script, json.dumps(notebook))})
    expect_total_params(page, TORCH_PARAMS)


def test_link_carries_the_text_and_its_code_runs_only_after_a_click(open_playground, page_opener, playground_url):
    page = page_opener.open(playground_url, urljoin(playground_url, "/"))
    expect(page.locator(".cm-content")).to_contain_text("Small CNN")
    replace_text(page, TORCH_CODE + "# 卷积\n")
    page.fill("#inputs", "1x29x29")
    page.click("#share")
    expect(page.locator("#status")).to_contain_text("ink")
    url = page.url
    page.close()

    page = open_playground(url)
    assert "# 卷积" in page.inner_text(".cm-content") and page.input_value("#inputs") == "1x29x29"
    page.locator(".cm-content").press("Space")
    page.locator(".cm-content").press("Backspace")
    wait_for_update(page)
    assert page.is_visible("#run") and page.inner_text("#table") == ""
    page.locator("#run").press("Enter")
    expect_total_params(page, TORCH_PARAMS)
    assert "16×29×29" in page.inner_text("#table")

    page.goto(url[:-40])
    expect(page.locator("#diagnostics")).to_contain_text("truncated")

    # The test's own server under another host name is another origin, which the worker must not reach.
    assert page_opener.errors == []
    script = "url => fetch(url, { mode: 'no-cors' }).then(() => true, () => false)"
    urls = (playground_url, playground_url.replace("127.0.0.1", "localhost"))
    assert [page.workers[0].evaluate(script, url) for url in urls] == [True, False]
    page.close()
    page_opener.errors.clear()


def test_build_refuses_a_directory_with_other_files():
    Path("index.html").write_text("mine")
    result = subprocess.run([sys.executable, ROOT / "playground" / "build", "."], capture_output=True, timeout=60)
    assert result.returncode == 2 and Path("index.html").read_text() == "mine"
