"""Compares `memory --target tflite-micro` with the real converter and runtime, and prints the errors in docs/memory.md.

pip install . tensorflow tflite-micro
python benchmarks/micro.py [FIRST_SEED [COUNT]]
python benchmarks/micro.py samples  # writes the files that the tests read
"""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from timing import print_header, print_row

import cnncalc

ALLOCATION_SCRIPT = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=2**26).print_allocations()
"""
# The estimates were fitted on seeds below this.
FIRST_TEST_SEED = 1000
# Seeds that give small files, and whether each is quantized.
SAMPLES = {5: True, 6: True, 9: True, 11: True, 28: True, 32: True, 10: True, 24: False}


def convert_model(model, is_int8=True):
    import tensorflow as tf

    rng = np.random.default_rng(0)
    # As after training: the converter drops a bias of zeros, and stores equal arrays once.
    model.set_weights([array + rng.uniform(0.01, 0.05, array.shape) for array in model.get_weights()])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if is_int8:
        samples = [[rng.random((1, *model.input_shape[1:]), np.float32)] for _ in range(2)]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: samples
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def measure_arena(path):
    """Return the arena and its planned part, or None if the runtime refuses the file."""
    text = subprocess.run([sys.executable, "-c", ALLOCATION_SCRIPT, path], capture_output=True, text=True).stderr
    matches = [re.search(rf"Arena allocation {part} (\d+)", text) for part in ("total", "head")]
    return [int(match[1]) for match in matches] if all(matches) else None


def run_interpreter(path):
    """Return the interpreter's first outputs for a seeded input, as real numbers, and their scale."""
    import tensorflow as tf

    interpreter = tf.lite.Interpreter(str(path))
    interpreter.allocate_tensors()
    (first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
    x, (scale, zero) = np.random.default_rng(0).random(first["shape"], np.float32), first["quantization"]
    interpreter.set_tensor(
        first["index"], np.clip(np.rint(x / scale + zero), -128, 127).astype(np.int8) if scale else x
    )
    interpreter.invoke()
    y, (step, zero) = interpreter.get_tensor(last["index"]).ravel()[:12].astype(float), last["quantization"]
    return {"input": first["shape"].tolist(), "output": ((y - zero) * (step or 1)).round(6).tolist(), "step": step}


def write_samples():
    import keras
    from micro_networks import create_network

    directory, measured = Path(__file__).parent.parent / "tests/frameworks/readers/tflite/converted", {}
    directory.mkdir(exist_ok=True)
    for seed, is_int8 in SAMPLES.items():
        keras.utils.set_random_seed(seed)
        model = create_network(seed)
        path = directory / f"{model.name}{'' if is_int8 else '_float'}.tflite"
        path.write_bytes(convert_model(model, is_int8))
        path.with_suffix(".json").write_text(model.to_json())
        measured[path.stem] = dict(zip(("arena", "planned"), measure_arena(path))) | run_interpreter(path)
    (directory / "measured.json").write_text(json.dumps(measured).replace("}, ", "},\n") + "\n")


def main(first=FIRST_TEST_SEED, count=48):
    import keras
    from micro_networks import create_network

    errors = {"flash": [], "arena": [], "a file's arena": [], "a file's planned part": []}
    print_header("network", "flash", "arena", *errors)
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(first, first + count):
            keras.backend.clear_session()
            model, path = create_network(seed), Path(directory, "model.tflite")
            flash = path.write_bytes(convert_model(model))
            if not (arena_sizes := measure_arena(path)):
                print_row(model.name, "the runtime refuses it")
                continue
            before, after = (cnncalc.memory(cnncalc.load(source), target="tflite-micro") for source in (model, path))
            pairs = zip(
                (before.flash, before.arena, after.arena, after.arena_tensors), (flash, arena_sizes[0], *arena_sizes)
            )
            for relative_errors, (actual, expected) in zip(errors.values(), pairs):
                relative_errors.append(actual / expected - 1)
            print_row(
                model.name,
                f"{flash:,}",
                f"{arena_sizes[0]:,}",
                *(f"{relative_errors[-1]:+.1%}" for relative_errors in errors.values()),
            )
    for key, values in errors.items():
        print(f"{key}: median {median(values):+.1%}, from {min(values):+.1%} to {max(values):+.1%}")


if __name__ == "__main__":
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if sys.argv[1:] == ["samples"]:
        write_samples()
    else:
        main(*map(int, sys.argv[1:]))
