import json
import pickle
import struct
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import pytest
from checkpoint_files import (
    WRITERS,
    Reduce,
    encode_pickle,
    make_state,
    write_archive,
    write_safetensors,
    write_torch_zip,
)
from support import run_cli, run_json

from cnncalc.readers.checkpoints import pickles
from cnncalc.readers.checkpoints.reader import read_checkpoint, translate_format_errors
from cnncalc.render.views.checkpoint import build_checkpoint_table, serialize_checkpoint
from cnncalc.render.views.layers import View
from cnncalc.support.diagnostics import UsageError

OPTIMIZER = {"state": {0: {"exp_avg": np.ones((4, 3, 3, 3), np.float32)}}, "param_groups": [{"lr": 0.1}]}


def list_object(value):
    write_torch_zip("net.pth", value)
    return run_json("params", "net.pth")


def get_error(path):
    (diagnostic,) = run_json("params", path, status=2)["diagnostics"]
    return diagnostic["message"]


@pytest.mark.parametrize("path", WRITERS)
def test_every_format_gives_the_same_tensors(path):
    state = make_state()
    WRITERS[path](path, state)
    document = run_json("params", path)
    listed = {tensor["name"]: (tuple(tensor["shape"]), tensor["dtype"]) for tensor in document["tensors"]}
    assert listed == {name: (array.shape, array.dtype.name) for name, array in state.items()}
    assert document["total"] == {"params": 170, "buffers": 9}
    assert document["suggested"] == {"input_channels": 3, "classes": 10, "widths": [4], "kernel_sizes": [[3, 3]]}
    assert all(np.array_equal(tensor.load(), state[tensor.name]) for tensor in read_checkpoint(path).model.tensors)


@pytest.mark.parametrize(
    ("value", "section", "params"),
    [
        ({"epoch": 3, "optimizer": OPTIMIZER, "model_state_dict": make_state()}, "model_state_dict", 170),
        ({"model_ema": make_state(), "model": make_state(), "loss": np.ones((), np.float32)}, "model", 170),
        ({"params_ema": make_state()}, "params_ema", 170),
        ({"model": None, "ema": make_state()}, "ema", 170),
        ({"model": {"state_dict": make_state()}, "optimizers": [OPTIMIZER]}, "model.state_dict", 170),
        ({"state_dict": make_state(prefix="model.") | make_state(prefix="model_ema.module.")}, "state_dict", 170),
        ({"generator": make_state(), "critic": make_state(), "rng": np.ones(9, np.float32)}, "", 340),
        ([make_state(), OPTIMIZER], "0", 170),
        (make_state() | {"ema.conv.weight": np.ones((2, 4, 1, 1), np.float32)}, "", 178),
    ],
)
def test_wrappers_and_copies_are_not_counted(value, section, params):
    document = list_object(value)
    assert (document["section"], document["total"]["params"]) == (section, params)


def test_tied_storage_is_counted_once():
    shared = np.ones((5, 4), np.float32)
    document = list_object({"embed.weight": shared, "head.weight": shared, "other.weight": shared.copy()})
    assert document["total"]["params"] == 40
    assert [tensor["role"] for tensor in document["tensors"]] == ["parameter", "tied", "parameter"]


def test_nothing_in_the_pickle_is_called():
    document = list_object({"state_dict": make_state(), "hook": Reduce("os mkdir", ("created",))})
    assert document["total"]["params"] == 170 and not Path("created").exists()


def test_sharded_directory_is_read_through_its_index():
    state, weight_map = make_state(), {}
    Path("model").mkdir()
    for index, names in enumerate((list(state)[:4], list(state)[4:])):
        write_safetensors(f"model/part{index}.safetensors", {name: state[name] for name in names})
        weight_map |= dict.fromkeys(names, f"part{index}.safetensors")
    index_path = Path("model/model.safetensors.index.json")
    index_path.write_text(json.dumps({"weight_map": weight_map}))
    assert run_json("params", "model")["total"]["params"] == 170
    Path("model/part1.safetensors").rename("part1.safetensors")
    assert "part1.safetensors" in get_error("model")
    index_path.write_text(json.dumps({"weight_map": {"head.bias": "../part1.safetensors"}}))
    assert "same directory" in get_error("model")


def test_listing_reads_no_values():
    header = json.dumps({"fc.weight": {"dtype": "F32", "shape": [2**20, 2**12], "data_offsets": [0, 2**34]}}).encode()
    with open("huge.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(8 + len(header) + 2**34)  # a sparse file of 16 GiB
    assert run_json("params", "huge.safetensors")["total"]["params"] == 2**32


def test_table_is_a_tree_that_depth_collapses():
    write_torch_zip("net.pth", make_state(prefix="net."))
    assert "\n conv\n  weight " in run_cli("params", "net.pth").stdout
    lines = [line.split() for line in run_cli("params", "net.pth", "--depth", 1).stdout.splitlines()]
    assert ["conv", "(2", "tensors)", "4×3×3×3", "float32", "112"] in lines
    assert run_cli("params", "net.pth", "--format", "csv").stdout.count(",net.") == 9


def test_depthwise_kernel_is_not_taken_for_the_input():
    shapes = {"a_block.weight": (8, 1, 3, 3), "b_block.weight": (16, 8, 1, 1), "stem.weight": (8, 3, 3, 3)}
    write_safetensors("net.safetensors", {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    suggested = run_json("params", "net.safetensors")["suggested"]
    assert (suggested["input_channels"], suggested["classes"]) == (3, None)


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize("removed_bytes", [1, 900])
def test_truncated_file_is_reported(path, removed_bytes):
    WRITERS[path](path, make_state())
    Path(path).write_bytes(Path(path).read_bytes()[:-removed_bytes])
    assert "truncated" in get_error(path)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "empty"),
        (b"plain text, and more of it", "not in a known checkpoint format"),
        (pickle.dumps({"a": 1}), "torch.save did not write"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html><title>Quota exceeded</title>", "HTML"),
    ],
)
def test_other_content_is_named(data, expected):
    Path("net.pth").write_bytes(data)
    assert expected in get_error("net.pth")


def make_doubling_pickle(levels):
    """A list that contains the previous list twice, `levels` times over."""
    return b"]q\x00" + b"0(h\x00h\x00lq\x00" * levels + b"."


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (make_doubling_pickle(60), "limit"),
        (b"]" * 1000 + b"a" * 999 + b".", "nesting"),
        (b"N" + b"20" * 6000 + b".", "opcodes"),
        (b"\x8e" + struct.pack("<Q", 2**60) + b".", "corrupt"),
        (b"]r\xff\xff\xff\xff.", "no model weights"),
        (b"]q\x00h\x00a.", "no model weights"),
        (b"})" + b"2\x86" * 100 + b"Ns.", "no model weights"),
    ],
    ids=["exponential", "deep", "long", "huge-bytes", "huge-memo", "cycle", "exponential-key"],
)
def test_pathological_pickle_is_refused(monkeypatch, data, expected):
    monkeypatch.setattr(pickles, "MAX_OPCODES", 10_000)
    write_archive("net.pth", data)
    assert expected in get_error("net.pth")


def test_oversized_pickle_is_refused_before_decompression():
    with zipfile.ZipFile("net.pth", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", bytes(64 * 2**20 + 1))
    assert "limit of 67,108,864 bytes" in get_error("net.pth")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_parser_agrees_with_pickle_on_plain_data(protocol):
    shared = [1.5, None]
    value = {"a": (True, -(2**70), "é"), 3: [shared, shared, (), (1,), (1, 2, 3, 4)], "b": {"c": list(range(1100))}}
    assert pickles.parse_pickle(pickle.dumps(value, protocol)).root == value


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(data))
        source = rng.randrange(len(data))
        replacements = [
            rng.randbytes(1),
            b"",
            data[source : source + rng.randrange(30)],
            rng.choice(b"019-").to_bytes(),
        ]
        data[start : start + rng.choice([0, 1, 1, 8])] = rng.choice(replacements)
    return bytes(data)


@pytest.mark.parametrize("path", [*WRITERS, "pickle.pth"])
def test_fuzzed_file_is_listed_or_gives_a_usage_error(path):
    value = make_state() if "safetensors" in path else {"state_dict": make_state(), "optimizer": OPTIMIZER}
    original, storages = encode_pickle(value)
    if path in WRITERS:
        WRITERS[path](path, value)
        original = Path(path).read_bytes()
    rng, listed_count = Random(path), 0
    for _ in range(400):
        if path in WRITERS:
            Path(path).write_bytes(mutate_bytes(original, rng))
        else:
            write_archive(path, mutate_bytes(original, rng), storages)
        try:
            checkpoint = read_checkpoint(path)
            json.dumps(serialize_checkpoint(checkpoint))
            build_checkpoint_table(checkpoint, View("channels_first"))
            listed_count += 1
            with translate_format_errors(path):
                arrays = [tensor.load() for tensor in checkpoint.model.tensors if tensor.load]
            assert all(isinstance(array, np.ndarray) for array in arrays)
        except UsageError:
            pass
    assert 0 < listed_count < 400


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        # A decoder that ends in a transposed convolution, whose bias shows which axis is the output.
        ({"stem.weight": (8, 1, 3, 3), "out.weight": (8, 2, 4, 4), "out.bias": (2,)}, (1, 2)),
        # A backbone alone: the dense layers inside its blocks are not a head.
        ({"stem.weight": (8, 3, 3, 3), "blocks.0.mlp.fc.weight": (8, 32), "blocks.0.mlp.fc.bias": (8,)}, (3, None)),
        # A generator: its first kernel is transposed and has no bias, so it shows nothing.
        ({"main.0.weight": (100, 64, 4, 4), "main.3.weight": (64, 3, 4, 4)}, (None, None)),
        ({"0.weight": (30, 784), "0.bias": (30,), "2.weight": (10, 30), "2.bias": (10,)}, (784, 10)),
    ],
)
def test_input_and_output_sizes_are_suggested_only_where_shapes_show_them(shapes, expected):
    suggested = list_object({name: np.ones(shape, np.float32) for name, shape in shapes.items()})["suggested"]
    assert (suggested["input_channels"], suggested["classes"]) == expected


def test_excluded_sections_are_described():
    document = list_object({"model": make_state(), "opt": OPTIMIZER, "teacher": make_state()})
    sections = [tuple(section.values()) for section in document["other_sections"]]
    assert sections == [("opt", "optimizer state", 108), ("teacher", "weights", 179)]
