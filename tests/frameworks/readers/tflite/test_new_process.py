import subprocess
import sys
from pathlib import Path

from support import run_json


def test_summary_reads_a_file_in_a_process_that_has_imported_nothing_else():
    path = min(Path(__file__).parent.glob("converted/*.tflite"))
    code = "import cnncalc, sys; print(cnncalc.summary(sys.argv[1]).total.params)"
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == str(run_json("params", path)["total"]["params"]), result.stderr
