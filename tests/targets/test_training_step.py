"""A training step on small cases, by hand arithmetic. tests/frameworks/targets has PyTorch's own figures."""

import re

import pytest
from support import analyze_spec, make_spec, run_cli, run_json

import cnncalc

# 2×4×4 → conv → 3×4×4 → relu → pool → 3×2×2 → dense. The conv has 9 parameters, and the dense layer 26.
SMALL = make_spec("2x4x4", "{type: conv, filters: 3, kernel: 1, name: conv}", "relu", "maxpool 2", "flatten", "fc 2")
TENSORS_ONLY = {"loss": "none", "fused": True}
BLOCKS = make_spec(1000, "{type: unit, repeat: 4}", blocks="{unit: [bias, gelu, gelu, gelu]}")
MIB = 2**20


def estimate(text, **settings):
    return cnncalc.memory(analyze_spec(text), train=True, **settings)


@pytest.mark.parametrize(("optimizer", "state_count"), [("sgd", 0), ("momentum", 1), ("adam", 2), ("adamw", 2)])
def test_totals_of_a_small_network(optimizer, state_count):
    memory = estimate(SMALL, batch=10, optimizer=optimizer, **TENSORS_ONLY)
    # The input, the ReLU's output, the pool's int64 indices, and the dense layer's input.
    saved = 10 * (4 * 32 + 4 * 48 + 8 * 12 + 4 * 12)
    assert (memory.weights, memory.gradients, memory.optimizer, memory.saved) == (140, 140, 140 * state_count, saved)
    # The first layer needs no gradient for its input.
    assert memory.backward_macs == 96 + 2 * 24
    # In the ReLU's backward kernel: the input, the ReLU's output, two gradients, and the dense layer's gradients.
    assert memory.peak == 140 * (1 + state_count) + 10 * 4 * (32 + 3 * 48) + 4 * 26


@pytest.mark.parametrize(("text", "freeze"), [(SMALL.replace("name: conv", "trainable: false"), ()), (SMALL, "conv")])
def test_frozen_first_layers_save_nothing(text, freeze):
    memory = estimate(text, freeze=freeze, loss="none")
    assert (memory.gradients, memory.saved, memory.backward_macs) == (4 * 26, 4 * 12, 24)


def test_mixed_precision_saves_half_precision_casts():
    # The casts of the input and of both layers' weights are saved too.
    assert estimate(SMALL, amp=True, loss="none").saved == 2 * (32 + 48 + 12) + 8 * 12 + 2 * (6 + 24)


@pytest.mark.parametrize(
    ("layer", "device", "amp", "bytes_per_element"),
    [
        ("dropout 0.5", "cuda", False, 1),
        ("dropout 0.5", "cpu", False, 4),
        ("softplus", "cuda", True, 4),
        ("softplus", "cpu", True, 2),
        ("softmax", "cuda", True, 4),
        ("gelu", "cuda", True, 2),
        ("math function=exp", "cuda", True, 4),
        ("math function=softsign", "cuda", False, 8),
        ("math function=log_sigmoid", "cuda", False, 4),
        ("math function=log_sigmoid", "cpu", False, 8),
    ],
)
def test_saved_bytes_depend_on_device_and_autocast(layer, device, amp, bytes_per_element):
    memory = estimate(make_spec(1, "dense 100", layer), batch=3, device=device, amp=amp, loss="none")
    assert memory.saved_by_node[2] == 300 * bytes_per_element


@pytest.mark.parametrize(
    ("loss", "amp", "bytes_per_sample"),
    [
        # The logits, their log-softmax, and the gradient of each; then the input and one label.
        ("cross-entropy", False, 1000 * 4 * 4 + 4 + 8),
        # Half-precision logits and log-softmax, a full-precision cast of that, and its gradient.
        ("cross-entropy", True, 1000 * (2 + 2 + 4 + 4) + 4 + 2 + 8),
        # The output, the labels and the output's gradient.
        ("mse", False, 1000 * 4 * 3 + 4),
    ],
)
def test_loss_sets_the_peak_of_a_wide_output(loss, amp, bytes_per_sample):
    peaks = [estimate(make_spec(1, "dense 1000"), batch=batch, loss=loss, amp=amp).peak for batch in (1000, 1001)]
    assert peaks[1] - peaks[0] == bytes_per_sample


@pytest.mark.parametrize(("settings", "copies"), [({}, 5), ({"fused": True}, 4), ({"optimizer": "momentum"}, 3)])
def test_foreach_adam_copies_the_weights_once_more(settings, copies):
    text = make_spec(100, "{type: dense, units: 100, bias: false, repeat: 3}")
    assert estimate(text, **settings).peak == pytest.approx(copies * 3 * 4 * 100**2, rel=0.01)


def test_shared_weight_has_one_gradient():
    text = make_spec(10, "{type: dense, units: 10, name: first}", "{type: dense, units: 10, share: first}")
    assert estimate(text).gradients == 4 * 110


def test_checkpoint_saves_block_inputs_and_recomputes_one_block():
    plain, checkpointed = (estimate(BLOCKS, batch=100, checkpoint=names, **TENSORS_ONLY) for names in ((), "unit"))
    tensor_bytes = 100 * 4 * 1000
    assert (plain.saved, checkpointed.saved) == (12 * tensor_bytes, 4 * tensor_bytes)
    # The four inputs, the last block's three saved tensors, and one more: its output, and then a gradient.
    assert checkpointed.peak == pytest.approx(8 * tensor_bytes, rel=0.02)


def test_checkpoint_adds_the_forward_macs_to_the_backward_pass():
    assert estimate(SMALL, checkpoint="conv").backward_macs == estimate(SMALL).backward_macs + 96


def test_pattern_without_a_match_is_an_error():
    (diagnostic,) = run_json("memory", "resnet18", "--train", "--checkpoint", "stag1", status=2)["diagnostics"]
    assert "stag1" in diagnostic["message"] and "`stage1`" in diagnostic["help"]


def test_budget_settings_equal_the_options():
    budget = "budget: {batch: 4, loss: mse, fused: true, context: 1MiB, checkpoint: unit, freeze: ['*1]*'], amp: true}"
    options = "--batch 4 --loss mse --fused --context 1MiB --checkpoint unit --freeze *1]* --amp".split()
    document = run_json("memory", "--train", text=BLOCKS + budget)
    assert document == run_json("memory", "--train", *options, text=BLOCKS)
    assert (document["memory"]["context"], document["memory"]["gradients"]) == (MIB, 3 * 4 * 1000)


def test_attention_saves_no_scores_on_cuda():
    text = make_spec("{tokens: 512, features: 32}", "bias", "{type: attention, heads: 2, dropout: 0.1}")
    score_bytes = 2 * 2 * 512**2 * 4
    assert estimate(text, batch=2).saved < score_bytes / 4
    assert estimate(text, batch=2, device="cpu").saved > 3 * score_bytes


def test_cpu_has_no_allocator_overhead_and_no_context():
    memory = estimate(SMALL, device="cpu")
    assert (memory.required, memory.context) == (memory.peak, 0)


def test_batch_norm_on_one_value_is_an_error():
    text = make_spec("3x4x4", "global_avg_pool", "batch_norm")
    (diagnostic,) = run_json("memory", "--train", text=text, status=1)["diagnostics"]
    assert (diagnostic["code"], diagnostic["line"]) == ("invalid-batch", 5)
    assert run_cli("memory", "--train", "--batch", 2, text=text).exit_code == 0


def test_each_suggested_saving_has_the_stated_figure():
    arguments = ["memory", "resnet18", "--train", "--batch", 256, "--max-training-memory", "5GiB"]
    (diagnostic,) = run_json(*arguments, status=1)["diagnostics"]
    suggestions = re.findall(r"with `([^`]+)` it (fits, at|still needs) ([\d,]+)", diagnostic["help"])
    assert sorted(option.split()[0] for option, _, _ in suggestions) == ["--amp", "--batch", "--checkpoint"]
    for option, verdict, amount in suggestions:
        memory = run_json(*arguments, *option.split(), status=int(verdict == "still needs"))["memory"]
        assert f"{memory['required'] + memory['context']:,}" == amount
