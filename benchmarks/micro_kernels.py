"""Runs one small use of each operator, in each dtype, on TFLite Micro, and records its arena for the tests.

pip install ai-edge-litert tflite-micro
python benchmarks/micro_kernels.py
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime

TEST_DIRECTORY = Path(__file__).parent.parent / "tests/frameworks/readers/tflite"
sys.path.insert(0, str(TEST_DIRECTORY))
from sample_operators import create_model, list_samples, serialize_model  # noqa: E402

DTYPES = ("float32", "int8", "int16", "int32", "int64", "uint8", "uint32", "float16", "bool")


def measure_arena(model):
    """Return the arena's size and its planned part, or None if the runtime rejects the model's types."""
    with tempfile.TemporaryFile("w+") as log:
        # A kernel may abort on an unsupported type, and the runtime prints only to the standard error descriptor.
        if not (process_id := os.fork()):
            os.dup2(log.fileno(), 2)
            try:
                interpreter = runtime.Interpreter.from_bytes(serialize_model(model), arena_size=2**20)
                interpreter.print_allocations()
                for index in range(len(model.subgraphs[0].inputs)):
                    details = interpreter.get_input_details(index)
                    interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
                interpreter.invoke()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(process_id, 0)[1]
        log.seek(0)
        text = log.read()
    if status:
        return None
    return [int(re.search(rf"Arena allocation {part} (\d+)", text)[1]) for part in ("total", "head")]


def main():
    lines = []
    for name, operator in list_samples().items():
        arenas = {dtype: measure_arena(create_model([operator], dtype)) for dtype in DTYPES}
        lines.append(f"{json.dumps(name)}: {json.dumps({dtype: arena for dtype, arena in arenas.items() if arena})}")
    (TEST_DIRECTORY / "measured_kernels.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
