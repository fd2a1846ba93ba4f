"""Sets the process up, and runs the command line."""

import errno
import gc
import os


def run() -> None:
    """Configure the collector and BLAS threads, run the command line, and exit without freeing objects."""
    # Modules and networks are many small objects that live to the end. The collector would scan them again and again.
    gc.set_threshold(2_000_000, 100, 100)
    # The executor has threads of its own: see execute/parallel.py.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from cnncalc.cli import main
    from cnncalc.render.terminal import OutputError, Terminal

    try:
        main(prog_name="cnncalc")
    except SystemExit as exit_request:
        # All our output is flushed, so freeing each object is wasted time.
        if isinstance(exit_request.code, int):
            os._exit(exit_request.code)
        raise
    except (OutputError, OSError) as error:
        if isinstance(error, OSError) and (error.filename or error.errno not in (errno.ENOSPC, errno.EBADF)):
            raise
        Terminal(errors=True).print([f"error[unwritable]: cannot write to standard output: {error}"])
        os._exit(2)  # a plain exit would try to flush it again
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
