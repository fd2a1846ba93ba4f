"""Times cnncalc beside its peers, and prints the tables in docs/performance.md.

pip install ".[benchmark]"
python benchmarks/run.py [--runs N] [--only TEXT] [peers] [in_process] [watch] [commands] [scaling] [limits]
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import inputs
from timing import make_command, make_python_command, measure_commands, print_header, print_row

ONNX_TOOL = "import onnx_tool; onnx_tool.model_profile({!r})"
TORCHINFO = "import torchinfo, {0}; torchinfo.summary({0}.{1}, (1, 3, 224, 224), depth=9)"
TORCHINFO_RESNET = TORCHINFO.format("torchvision", "models.resnet50()")
TORCH_LOAD = """
import torch
for name, tensor in torch.load({!r}, mmap=True).items():
    print(name, tensor.shape)
"""
ONNX_RUNTIME = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession({!r})
(model_input,) = session.get_inputs()
session.run(None, {{model_input.name: numpy.random.rand(*model_input.shape).astype("float32")}})
"""
TRAINING_STEP = """
import torch, torchvision
from torch.distributed._tools.mem_tracker import MemTracker
model, x, tracker = torchvision.models.resnet50(), torch.rand(8, 3, 224, 224), MemTracker()
optimizer = torch.optim.Adam(model.parameters())
tracker.track_external(model, optimizer, x)
with tracker:
    model(x).sum().backward()
    optimizer.step()
print(tracker.get_tracker_snapshot("peak"))
"""
IN_PROCESS_MODELS = "mobilenet_v3_small shufflenet_v2_x1_0 efficientnet_b0 resnet50 densenet121 vit_b_16"


def iterate_peer_jobs():
    """Yield the arguments of each job, and its peers' commands by name. This writes each job's input first."""
    class_file, script = inputs.write_class_file(), inputs.write_torchvision_script()
    yield (
        f"params {class_file} --input 3x224x224",
        {
            "importing it, and torchinfo": make_python_command(TORCHINFO.format("net", "Net()")),
            "pyrefly check": make_command(f"check {class_file}", "pyrefly"),
        },
    )
    yield (
        f"params {script} --input 3x224x224",
        {"importing it, and torchinfo": make_python_command(TORCHINFO.format("finetune", "model"))},
    )
    resnet = inputs.copy_light_resnet50()
    onnx_tool = {"onnx-tool": make_python_command(ONNX_TOOL.format(resnet))}
    yield "params resnet50", {**onnx_tool, "import click, yaml": make_python_command("import click, yaml")}
    yield f"params {resnet}", onnx_tool
    training_step = make_python_command(TRAINING_STEP)
    yield "solve resnet50 --max-training-memory 24GiB", {"one step in PyTorch, on the CPU": training_step}
    tflite = inputs.copy_tflite_file()
    yield f"memory {tflite} --target tflite-micro", {"mcufit": make_command(f"check {tflite} --board esp32", "mcufit")}
    yield f"check {inputs.write_small_specs('small', 1000)}", {"yamllint": make_command("small", "yamllint")}
    yield "verify resnet50", {"onnxruntime": make_python_command(ONNX_RUNTIME.format(resnet))}
    yield "verify unet", {"onnxruntime": make_python_command(ONNX_RUNTIME.format(inputs.write_light_onnx("unet")))}
    checkpoint = inputs.write_checkpoint()
    yield f"params {checkpoint}", {"torch.load(mmap=True)": make_python_command(TORCH_LOAD.format(checkpoint))}
    large_onnx = inputs.export_onnx("vgg16", "vgg16.onnx")
    yield f"params {large_onnx}", {"onnx-tool": make_python_command(ONNX_TOOL.format(large_onnx))}


def time_peers(options):
    print_header("job", "cnncalc", "peer", "its cost", "speed-up")
    for job, peers in iterate_peer_jobs():
        if options.only in job:
            cost, *peer_costs = measure_commands([make_command(job), *peers.values()], options.runs)
            for name, peer_cost in zip(peers, peer_costs):
                print_row(f"`{job}`", cost, name, peer_cost, f"{peer_cost.seconds / cost.seconds:.1f}x")


def time_in_process(options):
    """Time each tool on a model that is already built, with every library loaded."""
    import ptflops
    import thop
    import torch
    import torchinfo
    import torchvision

    import cnncalc

    shape = (3, 224, 224)
    tools = {
        "cnncalc": lambda model: str(cnncalc.summary(model, shape)),
        "ptflops": lambda model: ptflops.get_model_complexity_info(model, shape, print_per_layer_stat=False),
        "thop": lambda model: thop.profile(model, (torch.zeros(1, *shape),), verbose=False),
        "torchinfo": lambda model: str(torchinfo.summary(model, (1, *shape), verbose=0)),
    }
    print_header("model", *tools, "speed-up on the fastest")
    for name in IN_PROCESS_MODELS.split():
        models = {tool: torchvision.models.get_model(name).eval() for tool in tools}
        samples = {tool: [] for tool in tools}
        for _ in range(options.runs + 1):
            for tool, summarize in tools.items():
                with contextlib.redirect_stdout(io.StringIO()):
                    start = time.perf_counter()
                    summarize(models[tool])
                    samples[tool].append(time.perf_counter() - start)
        medians = [statistics.median(durations[1:]) for durations in samples.values()]
        print_row(name, *(f"{1000 * median:.0f} ms" for median in medians), f"{min(medians[1:]) / medians[0]:.1f}x")


def time_watch(options):
    """Time the interval from saving a model's source to the last line of its new table."""
    source = "import torchvision\n\ndef net():\n    return torchvision.models.resnet50(num_classes={})\n"
    Path("watched.py").write_text(source.format(1))
    command, durations = make_command("params --torch watched.py:net --input 3x224x224 --watch"), []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as watcher:
        for class_count in range(2, options.runs + 4):
            start = time.perf_counter()
            if class_count > 2:
                Path("watched.py").write_text(source.format(class_count))
            next(line for line in watcher.stderr if "Watching" in line)
            durations.append(time.perf_counter() - start)
        watcher.kill()
    seconds = statistics.median(durations[2:])
    (peer_cost,) = measure_commands([make_python_command(TORCHINFO_RESNET)], options.runs)
    print_header("job", "cnncalc", "torchinfo again", "speed-up")
    print_row("`--watch` on ResNet-50", f"{seconds:.3f} s", peer_cost, f"{peer_cost.seconds / seconds:.1f}x")


def time_commands(options):
    image, class_file = inputs.write_image(), inputs.write_class_file()
    jobs = [
        "list",
        "shapes yolov8n --explain",
        "params resnet50 --input 3xHxW",
        "sizes unet",
        "sizes lenet5 --max 1000000",
        f"sizes {inputs.write_dense_block(40)}",
        f"sizes {inputs.write_dense_block(400)}",
        f"sizes {class_file} --input 3x224x224",
        "memory resnet50 --train --batch 64",
        "memory mobilenet-v2 --target tflite-micro",
        "diff resnet50 densenet121",
        "compare alexnet vgg16 resnet50",
        "solve mobilenet-v2 --vary alpha=0.251..1.25:0.001 --max-params 2M",
        "draw resnet50",
        "convert resnet50 --to torch",
        f"explore resnet50 --data {image} -o page.html",
        f"run resnet50 --data {image} --save maps.png",
        "verify vit-b16",
    ]
    print_header("job", "cost")
    for job in jobs:
        if options.only in job:
            print_row(f"`{job}`", *measure_commands([make_command(job)], min(options.runs, 5)))


def time_scaling(options):
    """Time each job on networks of three sizes. `explore` has a lower limit on layers."""
    layer_counts = (1_000, 10_000, 100_000)
    print_header("job", *(f"{count:,} layers" for count in layer_counts))
    jobs = [("params {}", structure) for structure in ("listed", "blocks", "wide")]
    commands = ("shapes {} --depth all", "sizes {}", "verify {}", "draw {}", "memory {} --train", "explore {}")
    jobs += [(command, "blocks") for command in commands]
    jobs += [("shapes {}", "wide"), ("sizes {}", "wide"), ("diff {0} edited-{0}", "listed")]
    for job, structure in jobs:
        if options.only not in job:
            continue
        counts = layer_counts[:2] if job.startswith("explore") else layer_counts
        paths = [inputs.write_large_spec(structure, count) for count in counts]
        costs = measure_commands([make_command(job.format(path)) for path in paths], 1)
        name = " ".join(job.format("").replace("edited-", "").split())
        print_row(f"`{name}`, {structure}", *[*costs, "over the limit"][: len(layer_counts)])


def time_limits(options):
    print_header("input past the limit on", "refused in")
    jobs = {
        "values to solve for": "solve resnet50 --vary classes=1..999999",
        "a page": f"explore {inputs.write_large_spec('blocks', 24_000)}",
    }
    for index, (name, text) in enumerate(inputs.build_oversized_specs().items()):
        Path(f"oversized-{index}.yaml").write_text(text)
        jobs[name] = f"verify oversized-{index}.yaml"
    for name, job in jobs.items():
        print_row(name, *measure_commands([make_command(job)], min(options.runs, 3), expected_status=1))


def main():
    functions = (time_peers, time_in_process, time_watch, time_commands, time_scaling, time_limits)
    benchmarks = {function.__name__.removeprefix("time_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the jobs that contain TEXT")
    options = parser.parse_args()
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in options.benchmarks:
            benchmarks[name](options)


if __name__ == "__main__":
    main()
