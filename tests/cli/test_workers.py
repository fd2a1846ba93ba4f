"""The fork pool. Each test runs in a subprocess, since other threads would disable forking."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")
PRELUDE = """
import os
from cnncalc.cli.workers import map_in_parallel
os.sched_getaffinity = lambda _: {0, 1, 2}
parent = os.getpid()
"""


def run_code(code):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + code], text=True, timeout=60).strip()


def test_results_of_all_workers_are_in_order():
    code = """
results = list(map_in_parallel(lambda n: (n, os.getpid(), "x" * 9000), range(100), 10))
print([result[0] for result in results] == list(range(100)), len({result[1] for result in results}))
"""
    assert run_code(code) == "True 3"


def test_parent_takes_over_from_a_failed_worker():
    code = (
        "print(sum(map_in_parallel(lambda n: os._exit(1) if n > 40 and os.getpid() != parent else n, range(100), 10)))"
    )
    assert run_code(code) == "4950"


def test_an_exception_reaches_the_caller():
    code = """
try:
    list(map_in_parallel(lambda n: 1 / (n - 50), range(100), 10))
except ZeroDivisionError:
    print("raised")
"""
    assert run_code(code) == "raised"
