"""Runs the chunks of one layer on several threads.

BLAS threads parallelize each matrix product, but leave the gathering of windows on one core. The command line therefore
disables them, and whole chunks run concurrently instead. Where BLAS threads are enabled, chunks run sequentially.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_MAX_THREADS = 8
THREAD_COUNT = 1
if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
    THREAD_COUNT = min(os.process_cpu_count() or 1, _MAX_THREADS)
_POOL = ThreadPoolExecutor(_MAX_THREADS - 1)


def run_in_parallel[T](function: Callable[[T], object], chunks: Sequence[T]) -> None:
    """Call `function` on each chunk. The calling thread takes chunks too."""
    pending = iter(chunks)

    def consume_chunks() -> None:
        with np.errstate(all="ignore"):
            for chunk in pending:
                function(chunk)

    futures = [_POOL.submit(consume_chunks) for _ in range(min(THREAD_COUNT, len(chunks)) - 1)]
    consume_chunks()
    for future in futures:
        future.result()


def split_range(length: int, count: int) -> list[slice]:
    """Split `range(length)` into about `count` equal slices. A count above 1 is rounded up to use every thread."""
    if count > 1:
        count = -(-count // THREAD_COUNT) * THREAD_COUNT
    count = min(count, length) or 1
    return [slice(length * index // count, length * (index + 1) // count) for index in range(count)]
