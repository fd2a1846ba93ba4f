import queue
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import make_spec

MODEL = "from torch import nn\nfrom sizes import WIDTH\n\ndef net():\n    return nn.Sequential(nn.Linear(3, WIDTH))\n"
SOURCES = {
    "spec": (["net.yaml"], "net.yaml", lambda width: make_spec(3, f"fc {width}")),
    "source": (["model.py"], "sizes.py", lambda width: f"WIDTH = {width}\n"),
    "torch": (["--torch", "model.py:net", "--input", "3"], "sizes.py", lambda width: f"WIDTH = {width}\n"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_watch_rereads_each_save_and_survives_an_error(source):
    if source == "torch":
        pytest.importorskip("torch")
    arguments, path, format_text = SOURCES[source]
    Path("model.py").write_text(MODEL)
    Path(path).write_text(format_text(100))
    command = [sys.executable, "-m", "cnncalc", "params", *arguments, "--watch", "--format", "json"]
    lines = queue.Queue()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        threading.Thread(target=lambda: [lines.put(line) for line in watcher.stdout], daemon=True).start()
        try:
            for content, expected_text in (
                (None, '"params": 400'),
                (format_text("("), '"severity": "error"'),
                (format_text(200), '"params": 800'),
            ):
                if content:
                    Path(path).write_text(content)
                while expected_text not in lines.get(timeout=120):
                    pass
            assert watcher.poll() is None
        finally:
            watcher.kill()
