"""A training trace records the autograd state of each call, with the stubs and with PyTorch."""

import pytest

from cnncalc.ir.network import TraceOptions
from cnncalc.readers.python.stubs.torch import MODULES
from cnncalc.readers.torch.reader import read_module

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils.checkpoint")
from frameworks.random_modules import create_wrapper_class  # noqa: E402

pytestmark = pytest.mark.parametrize("library", [MODULES["torch"], torch], ids=["stubs", "installed"])


def trace_states(library, function):
    """Return the state of each of the linear layers `a` to `d` that `function` calls, traced at a batch of 2."""
    model = create_wrapper_class(library)(function, **{name: library.nn.Linear(3, 3) for name in "abcd"})
    draft = read_module(model, ["3"], name="model", file="model.py")
    inputs = {"input": draft.builder.tensors[0].with_size(0, 2)}
    draft = draft.retrace(TraceOptions(inputs, training=True))
    assert not [diagnostic for diagnostic in draft.network.import_diagnostics if diagnostic.severity == "error"]
    return [node.call_state for node in draft.builder.nodes if node.layer.layer_type == "dense"]


def test_no_grad_regions(library):
    def forward(module, x):
        with library.no_grad():
            x = module.a(x)
            with library.enable_grad():
                x = module.b(x)
        return module.d(library.no_grad()(module.c)(x))

    assert [state.no_grad for state in trace_states(library, forward)] == [True, False, True, False]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint_regions(library, use_reentrant):
    def checkpoint(function, x):
        return library.utils.checkpoint.checkpoint(function, x, use_reentrant=use_reentrant)

    def forward(module, x):
        if not (library.is_grad_enabled() and x.requires_grad):
            return module.a(x)
        x = checkpoint(lambda y: checkpoint(module.b, module.a(y)), x)
        return module.d(checkpoint(module.c, x))

    states = trace_states(library, forward)
    assert [state.is_reentrant for state in states] == [use_reentrant] * 3 + [False]
    assert [(state.checkpoint_index, state.no_grad) for state in states] == [
        (1, False),
        (1, False),
        (2, False),
        (0, False),
    ]


def test_regions_without_autocast(library):
    def forward(module, x):
        with library.autocast("cuda"):
            x = module.a(x)
            with library.autocast("cuda", enabled=False):
                x = module.b(x)
        return module.c(x)

    assert [state.no_autocast for state in trace_states(library, forward)] == [False, True, False]


def test_an_output_is_released_with_its_last_reference(library):
    def forward(module, x):
        retained = module.a(x)
        x = module.b(retained)
        x = module.c(x)
        return module.d(x)

    states = trace_states(library, forward)
    assert [(state.call_index, state.release_index) for state in states] == [(1, 4), (2, 3), (3, 4), (4, 0)]


def test_a_batch_norm_in_eval_mode_is_marked(library):
    model = library.nn.Sequential(library.nn.BatchNorm1d(3), library.nn.BatchNorm1d(3).eval())
    draft = read_module(model, ["3"], name="model", file="model.py")
    draft = draft.retrace(TraceOptions({"input": draft.builder.tensors[0].with_size(0, 2)}, training=True))
    assert [node.call_state.uses_running_statistics for node in draft.builder.nodes[1:]] == [False, True]
