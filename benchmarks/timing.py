"""Measures whole processes, and prints Markdown tables."""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BIN_DIRECTORY = Path(sys.executable).parent
# This parent process is small, since a child's peak memory starts at that of the process that forks it.
MEASUREMENT_SCRIPT = """
import os, sys, time
start = time.perf_counter()
pid = os.fork()
if not pid:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1), os.dup2(null, 2)
    os.execv(sys.argv[1], sys.argv[1:])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))
"""
SLOW_COMMAND_RUNS = 3


class Cost(NamedTuple):
    seconds: float
    mebibytes: float

    def __str__(self):
        return f"{self.seconds:.3f} s, {self.mebibytes:.0f} MiB"


def make_command(arguments, program="cnncalc"):
    return [str(BIN_DIRECTORY / program), *arguments.split()]


def make_python_command(code):
    return [sys.executable, "-c", code]


def measure_once(command, expected_status):
    output = subprocess.check_output([sys.executable, "-S", "-c", MEASUREMENT_SCRIPT, *command])
    seconds, mebibytes, status = output.split()
    if int(status) != expected_status:
        sys.exit(f"exit status {int(status)}, expected {expected_status}, from {command}")
    return Cost(float(seconds), float(mebibytes))


def measure_commands(commands, run_count, expected_status=0):
    """Return each command's median cost after a warm-up. The commands alternate, so that noise affects all alike."""
    samples = [[] for _ in commands]
    for _ in range(run_count + 1):
        for command, costs in zip(commands, samples):
            if len(costs) <= SLOW_COMMAND_RUNS or costs[-1].seconds < 1:
                costs.append(measure_once(command, expected_status))
    return [Cost(*map(statistics.median, zip(*costs[1:]))) for costs in samples]


def print_header(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
