"""Distributes many small tasks over forked worker processes."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BufferedReader

_THREAD_DIRECTORY = "/proc/self/task"


@contextmanager
def _fork_worker[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[BufferedReader]:
    """Apply `function` to `items` in a child process, and yield the stream of pickled results.

    It calls `os.fork` directly, since importing a process pool takes as long as checking 100 files.
    """
    import pickle
    import signal

    read_descriptor, write_descriptor = os.pipe()
    child_pid = os.fork()
    if child_pid == 0:
        try:
            os.close(read_descriptor)
            with open(write_descriptor, "wb") as pipe:
                for item in items:
                    pipe.write(pickle.dumps(function(item)))
                    pipe.flush()
        finally:
            os._exit(0)
    os.close(write_descriptor)
    try:
        with open(read_descriptor, "rb") as results:
            yield results
    finally:
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)


def _can_fork() -> bool:
    """Return whether this is Linux and the process has a single thread, counting native libraries' threads."""
    return sys.platform == "linux" and os.path.isdir(_THREAD_DIRECTORY) and len(os.listdir(_THREAD_DIRECTORY)) == 1


def map_in_parallel[T, R](function: Callable[[T], R], items: Sequence[T], min_items_per_worker: int) -> Iterator[R]:
    """Yield `function(item)` for each item, in order. This process is worker 0, and takes over from a failed worker."""
    worker_count = 1
    if _can_fork():
        worker_count = min(len(os.sched_getaffinity(0)), len(items) // min_items_per_worker)
    if worker_count < 2:
        yield from map(function, items)
        return
    import pickle

    with ExitStack() as stack:
        streams = {
            worker: stack.enter_context(_fork_worker(function, items[worker::worker_count]))
            for worker in range(1, worker_count)
        }
        for index, item in enumerate(items):
            stream = streams.get(index % worker_count)
            if stream and stream.peek(1):
                yield pickle.load(stream)
            else:
                yield function(item)
