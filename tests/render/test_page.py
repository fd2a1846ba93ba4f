"""The data that `explore` embeds. tests/frameworks/web/ tests how a browser shows it."""

import json
import re
import zlib
from base64 import b64decode

import numpy as np
import pytest
from random_networks import generate_random_spec
from support import make_spec, run_cli

from cnncalc.render.page import values


def explore(*args, text=None, status=0):
    result = run_cli("explore", *args, "-o", "-", text=text)
    assert result.exit_code == status, result.output
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', result.stdout)[1])
    return data, zlib.decompress(b64decode(data["binary"]))


def test_layers_after_a_failing_layer_are_listed_without_shapes():
    data, _ = explore(text=make_spec("3x8x8", "relu", "max_pool 9", "conv 2 1", "flatten"), status=1)
    assert [item["family"] for item in data["items"]] == ["input", "activation", "failed", "unknown", "unknown"]
    assert [diagnostic["item"] for diagnostic in data["diagnostics"]] == [2]


@pytest.mark.parametrize("seed", range(15))
def test_small_networks_have_exact_values_and_steps_for_every_channel(seed):
    data, _ = explore(text=json.dumps(generate_random_spec(seed)))
    for item in data["items"]:
        tensor = data["tensors"].get(str(item.get("node")), {})
        if "shape" in tensor:
            assert len(tensor["exact"]) == tensor["shape"][0]
        if window := item.get("window"):
            assert "stepMessage" in window or len(window["steps"]["filters"]) == tensor["shape"][0]


def test_previews_hold_the_most_active_channels_as_block_means(monkeypatch):
    for name in ("_MAX_EXACT_NETWORK", "_MAX_EXACT_INPUT", "_MAX_COMPLETE_PREVIEWS"):
        monkeypatch.setattr(values, name, 0)
    monkeypatch.setattr(values, "_PREVIEW_BUDGET", 2 * 12 * (7 * 7 + 12))
    ramp = np.arange(14 * 14, dtype=np.float32).reshape(14, 14)
    np.save("x.npy", np.arange(20, dtype=np.float32)[:, None, None] * ramp)
    data, binary = explore("--data", "x.npy", text=make_spec("20x14x14", "relu"))
    tensor = data["tensors"]["1"]
    assert tensor["channels"] == list(range(19, 7, -1)) and tensor["previews"]["sizes"] == [1, 7, 7]
    low, high = np.frombuffer(binary, "<f4", 2, tensor["previews"]["ranges"])
    levels = np.frombuffer(binary, np.uint8, 49, tensor["previews"]["levels"])
    expected = 19 * ramp.reshape(7, 2, 7, 2).mean((1, 3))
    assert low + (high - low) * levels / 254 == pytest.approx(expected.ravel(), abs=float(high - low) / 254)


def test_channels_last_axes_map_to_channel_row_and_column():
    data, _ = explore(text=make_spec("5x6x3", "depthwise_conv 2", layout="channels_last"))
    (region,) = data["items"][1]["receptiveField"]["regions"]
    assert data["tensors"]["1"]["shape"] == [3, 1, 4, 5]
    assert [axis[:2] for axis in region["axes"]] == [[None, None], [2, 2], [3, 3], [0, 0]]


def test_window_padding_includes_the_overhang_of_ceil_mode():
    data, _ = explore(text=make_spec("1x5x6", "max_pool 2 ceil_mode=true"))
    assert [axis["padding"] for axis in data["items"][1]["window"]["axes"]] == [[0, 0], [0, 1], [0, 0]]


def test_show_rejects_an_unknown_layer():
    result = run_cli("explore", "lenet5", "--show", "conv9", "-o", "net.html")
    assert result.exit_code == 2 and "did you mean" in result.stderr
