"""Options that several commands share. Each is defined once, so that it has the same meaning everywhere."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from cnncalc.ir.shape import LAYOUTS
from cnncalc.ir.tensor import COUNTING_DTYPES
from cnncalc.ir.training import DEVICES, LOSSES, OPTIMIZER_STATE_COUNTS
from cnncalc.readers.spec.bundled import list_bundled_specs
from cnncalc.render.formats.documents import TABLE_FORMATS
from cnncalc.render.outline import ALL_LEVELS
from cnncalc.support import limits, literals

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]


class ParsedType(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A parameter type whose `parse` function raises `literals.Invalid`. `expected` describes the valid values."""

    def __init__(self, name: str, expected: str, parse: Callable[[str], object]) -> None:
        self.name, self.expected, self.parse = name, expected, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self.parse(value)
        except literals.InvalidValueError:
            self.fail(f"{value!r} is not {self.expected}", param, ctx)


def parse_assignment(text: str) -> tuple[str, str]:
    """Split `NAME=VALUE` into its name and value."""
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise literals.InvalidValueError
    return name.strip(), value.strip()


def _parse_depth(text: str) -> int:
    if text == "all":
        return ALL_LEVELS
    return literals.parse_integer(text, 0)


def _parse_column_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def complete_source(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str] | list[CompletionItem]:
    """Return the shell completions of a network argument: bundled specs' names, and paths."""
    from glob import escape, glob

    from click.shell_completion import CompletionItem

    if names := [name for name in list_bundled_specs() if name.startswith(prefix)]:
        return names + glob(escape(prefix) + "*")
    return [CompletionItem(prefix, type="file")]


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators`, so that --help lists their options in this order."""

    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def make_format_option(*names: str) -> Decorator:
    """Return a --format option that accepts `names`. The first is the default."""
    return click.option("-f", "--format", type=click.Choice(names), default=names[0], help="The output format.")


COUNT = ParsedType("N", "a positive integer", literals.parse_integer)
NEW_FILE = click.Path(dir_okay=False, readable=False)
AMOUNT = ParsedType("AMOUNT", "an amount such as 5000 or 1.5M", literals.parse_amount)
BYTES = ParsedType("BYTES", "a size such as 2MB or 256KiB", partial(literals.parse_amount, in_bytes=True))

# The network's source.
inputs = click.option(
    "--input", "inputs", multiple=True, metavar="SHAPE", help="The input's shape: 3x224x224, or NAME=SHAPE."
)
variables = click.option(
    "--set",
    "variables",
    multiple=True,
    type=ParsedType("NAME=VALUE", "NAME=VALUE", parse_assignment),
    help="Override a spec's variable, or an argument or variable in Python code.",
)
layers = click.option(
    "-l", "--layer", "layers", multiple=True, metavar="LAYER", help='Add a layer: "conv 6 5x5" or "Conv2D(6, 5)".'
)
_torch_option = partial(
    click.option, "--torch", metavar="CODE:NAME", help="Trace this PyTorch model, running its code without the sandbox."
)
torch_target = _torch_option()
torch_targets = _torch_option(multiple=True)
trust = click.option("--trust", is_flag=True, help="Run a Python file with the installed libraries and no sandbox.")
network_source = combine_options(
    click.argument("spec", required=False, shell_complete=complete_source),
    *(inputs, variables, layers, torch_target, trust),
)

# Presentation.
table_formats = make_format_option(*TABLE_FORMATS)
layout = click.option("--layout", type=click.Choice(LAYOUTS), help="The axis order of shapes. Default: the source's.")
depth = click.option(
    "--depth",
    type=ParsedType("N|all", "a number of levels or `all`", _parse_depth),
    help="Expand this many levels of blocks. Default: as many as fit a page.",
)
explain = click.option("--explain", is_flag=True, help="Show the arithmetic, step by step.")
units = click.option("--units", is_flag=True, help="Round counts, as in 25.6M and 4.09G.")
columns = click.option(
    "--columns",
    type=ParsedType("NAMES", "a list of columns", _parse_column_names),
    help="The columns to show: output,params,macs, or all.",
)
watch = click.option("--watch", is_flag=True, help="Print again whenever the network's source is saved.")
output_file = click.option("-o", "--out", type=NEW_FILE, help="Write this file. Default: standard output.")

# Memory and budgets.
dtype = click.option(
    "--dtype", type=click.Choice(COUNTING_DTYPES), help="The data type that memory is counted in. Default: as stored."
)
train = click.option("--train", is_flag=True, help="Report the memory of one training step.")
target = click.option(
    "--target", type=click.Choice(["tflite-micro"]), help="Report flash and arena on a microcontroller."
)
training = combine_options(
    click.option("--batch", type=COUNT, help="The batch size. Default: 1."),
    click.option("--optimizer", type=click.Choice(list(OPTIMIZER_STATE_COUNTS)), help="For training. Default: adam."),
    click.option("--fused", is_flag=True, help="Use the optimizer's fused kernel."),
    click.option("--amp", is_flag=True, help="Train in mixed precision."),
    click.option("--loss", type=click.Choice(LOSSES), help="The loss on the first output. Default: cross-entropy."),
    click.option("--device", type=click.Choice(DEVICES), help="The training device. Default: cuda."),
    click.option("--checkpoint", multiple=True, metavar="PATTERN", help="Checkpoint blocks with this name or type."),
    click.option("--freeze", multiple=True, metavar="PATTERN", help="Freeze layers and blocks with this name or type."),
    click.option("--context", type=BYTES, help="The CUDA context's size; 0 excludes it. Default: 800MiB."),
)
max_training_memory = click.option(
    "--max-training-memory", type=BYTES, help="Budget for a training step: the GPU's memory, such as 24GiB."
)
budgets = combine_options(
    click.option("--max-params", type=AMOUNT, help="Budget for parameters, such as 1.5M."),
    click.option("--max-macs", type=AMOUNT, help="Budget for MACs."),
    max_training_memory,
    click.option("--max-flash", type=BYTES, help="Budget for the .tflite file, such as 1MiB."),
    click.option("--max-arena", type=BYTES, help="Budget for TFLite Micro's arena."),
    click.option("--max-weight-memory", type=BYTES, help="Budget for the weights alone."),
    click.option("--max-activation-memory", type=BYTES, help="Budget for one batch's activations at inference."),
    training,
    dtype,
)
required_output = click.option("--output", metavar="SHAPE", help="The required output shape: 96x55x55, or just 55x55.")

# Execution.
seed = click.option("--seed", type=int, default=0, help="The seed for random values. Default: 0.")
max_memory = click.option(
    "--max-memory", type=BYTES, default=limits.EXECUTOR_BYTES, help="The executor's memory limit. Default: 2GiB."
)
show = click.option(
    "--show", multiple=True, metavar="LAYER", help="A layer whose feature maps to show in full. Default: a selection."
)
weights = click.option("--weights", metavar="FILE", help="A checkpoint: .safetensors, .pth, .ckpt or .weights.h5.")
execution_inputs = combine_options(
    click.option(
        "--data",
        multiple=True,
        metavar="FILE|MATRIX",
        help='An image, a .npy file, or a matrix such as "[[1,2],[3,4]]". NAME=FILE for several inputs.',
    ),
    weights,
    click.option(
        "--normalize",
        type=click.Choice(["unit", "imagenet", "signed", "none"]),
        help="Default: unit (0..1) for an image, unless the network scales pixels itself; none for an array.",
    ),
    click.option("--labels", metavar="FILE", help="Class names, one on each line. Default: the model's own."),
)
