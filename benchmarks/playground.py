"""Times the playground in Chromium: its first load, and each edit of ResNet-18 until the table shows the new count.

playground/build site
python benchmarks/playground.py site [--edits N]

It exits with status 1 if a median exceeds the target.
"""

import argparse
import shutil
import statistics
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import Page, sync_playwright

TARGET_MILLISECONDS = 300
EXAMPLES = ("resnet18", "pytorch_resnet18.py")
IDLE_SELECTOR = "#results[aria-busy=false]"
BACKBONE_PARAMS, FEATURE_COUNT = 11_176_512, 512
MOVE_CURSOR_AFTER = """text => {
  const walker = document.createTreeWalker(document.querySelector(".cm-content"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && !walker.currentNode.data.includes(text));
  getSelection().collapse(walker.currentNode, walker.currentNode.data.indexOf(text) + text.length);
}"""
# Records the time from the next keystroke to the first frame in which the table has the expected total.
START_TIMER = """expected => {
  window.latency = new Promise((resolve) => {
    let start;
    document.addEventListener("keydown", (event) => (start = event.timeStamp), { once: true, capture: true });
    const observer = new MutationObserver(() => {
      if (!document.querySelector("#table .total").textContent.includes(expected)) return;
      observer.disconnect();
      requestAnimationFrame(() => resolve(performance.now() - start));
    });
    observer.observe(document.getElementById("table"), { childList: true });
  });
}"""


class QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        pass


def measure_edits(page: Page, example: str, edit_count: int) -> list[float]:
    """Retype the last digit of the class count in `example`, and return each update's latency in milliseconds."""
    page.select_option("#examples", example)
    page.wait_for_selector(IDLE_SELECTOR)
    page.focus(".cm-content")
    page.evaluate(MOVE_CURSOR_AFTER, "1000")
    latencies = []
    for edit_number in range(1, edit_count + 1):
        digit = edit_number % 10
        page.keyboard.press("Shift+ArrowLeft")
        page.evaluate(START_TIMER, f"{BACKBONE_PARAMS + (FEATURE_COUNT + 1) * (1000 + digit):,}")
        page.keyboard.press(str(digit))
        latencies.append(page.evaluate("window.latency"))
        page.wait_for_selector(IDLE_SELECTOR)
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("site", help="the directory that playground/build wrote")
    parser.add_argument("--edits", type=int, default=20)
    arguments = parser.parse_args()
    handler = partial(QuietRequestHandler, directory=arguments.site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        executable = shutil.which("chromium") or shutil.which("google-chrome")
        page = playwright.chromium.launch(
            executable_path=executable, args=["--disable-background-networking"]
        ).new_page()
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.wait_for_selector("#table .total")
        print(f"First table after {time.perf_counter() - start:.1f} s\n")
        print("| example | median | slowest |\n|---|--:|--:|")
        medians = []
        for example in EXAMPLES:
            latencies = measure_edits(page, example, arguments.edits)
            medians.append(statistics.median(latencies))
            print(f"| `{example}` | {medians[-1]:.0f} ms | {max(latencies):.0f} ms |")
        server.shutdown()
    sys.exit(max(medians) > TARGET_MILLISECONDS)


if __name__ == "__main__":
    main()
