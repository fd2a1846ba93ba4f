"""Receptive field sizes, exact input regions and tile overlaps."""

from random import Random

import numpy as np
import pytest
from support import analyze_spec, execute_spec_network, make_spec

from cnncalc.analysis.receptive_field.index_sets import IndexSet
from cnncalc.analysis.receptive_field.regions import RegionFinder
from cnncalc.analysis.receptive_field.tiling import find_tiling
from cnncalc.ir.tensor import create_feature_map


def get_last_field(input_shape, *layers):
    report = analyze_spec(make_spec(input_shape, *layers))
    return report.receptive_fields[report.layers[-1].name]


def test_patchgan_has_a_receptive_field_of_70():
    layers = [f"{{type: conv, filters: 1, kernel: 4, stride: {stride}, padding: 1}}" for stride in (2, 2, 2, 1, 1)]
    assert get_last_field("1x256x256", *layers) == (70, 70)


def test_size_is_per_axis_and_not_clipped():
    layer = "{type: conv, filters: 1, kernel: 5x1, padding: same, dilation: 2, repeat: 2}"
    assert get_last_field("1x3x9", layer) == (17, 1)


@pytest.mark.parametrize(
    "mixer", ["{type: global_avg_pool, keep_dims: true}", "{type: adaptive_max_pool, size: 1}", "instance_norm"]
)
def test_size_is_none_once_positions_are_mixed(mixer):
    assert get_last_field("1x8x8", mixer, "{type: mul, from: [input, prev]}", "relu") is None


def draw_conv(rng, **fields):
    kernel, dilation = rng.randint(1, 4), rng.randint(1, 2)
    return {"type": "conv", "filters": 1, "kernel": kernel, "dilation": dilation, "bias": False} | fields


def draw_resampling(rng):
    stride = rng.randint(1, 3)
    return rng.choice(
        [
            draw_conv(rng, stride=stride, padding=rng.choice([0, 1, "same", "causal"])),
            draw_conv(rng, type="conv_transpose", stride=stride, padding=rng.choice([0, 1, "same"])),
            {"type": "avg_pool", "kernel": rng.randint(2, 3), "stride": stride},
            {"type": "upsample", "scale": rng.choice([2, 3, 1.5]), "mode": rng.choice(["nearest", "linear"])},
            {"type": "pad", "padding": [[rng.randint(0, 3), 1]]},
            {"type": "crop", "cropping": [[rng.randint(0, 3), rng.randint(0, 3)]]},
        ]
    )


def draw_spec(seed, size):
    """Return a 1-D network with skip connections, whose weights are all 1."""
    rng, layers = Random(seed), []
    for number in range(rng.randint(1, 3)):
        fork = f"fork{number}"
        layers.append(draw_resampling(rng) | {"name": fork})
        if rng.random() < 0.6:
            stride = rng.randint(1, 3)
            transposed = draw_conv(rng, type="conv_transpose", stride=stride, padding="same")
            upsampling = rng.choice([transposed, {"type": "upsample", "scale": stride}])
            layers += [draw_conv(rng, stride=stride, padding="same"), upsampling, {"type": "crop", "like": fork}]
            layers.append({"type": "add", "from": [fork, "prev"]})
    layers = [layer | {"weights": [1] * layer["kernel"]} if "filters" in layer else layer for layer in layers]
    return {"layout": "channels_first", "input": [1, size], "layers": layers}


@pytest.mark.parametrize("seed", range(60))
def test_size_matches_the_impulse_response(seed):
    """Each channel of a depthwise copy of the network gets an impulse at another input position."""
    size = 360
    narrow_spec = draw_spec(seed, size)
    report = analyze_spec(narrow_spec)
    depthwise_layers = [
        layer | {"filters": size, "groups": size, "weights": [[layer["weights"]]] * size}
        if "filters" in layer
        else layer
        for layer in narrow_spec["layers"]
    ]
    depthwise = analyze_spec(narrow_spec | {"input": [size, size], "layers": depthwise_layers}).network
    for row, result in zip(report.all_rows, execute_spec_network(depthwise, {"input": np.eye(size)})):
        responses = [np.flatnonzero(column > 1e-9) for column in result.values.T]
        expected = max((indices[-1] - indices[0] + 1 for indices in responses if len(indices)), default=0)
        assert report.receptive_fields[row.name] == (expected,)


def list_read_indices(text, element, windows_only=False):
    """Return, for each region of the last layer's `element` that is not empty, its input and its indices by axis."""
    report = analyze_spec(text)
    regions = RegionFinder(report, windows_only).get_regions(len(report.rows) - 1)
    assert all(region.is_exact for region in regions)
    listed = []
    for region in regions:
        index_sets = [table.get_index_set((0, *element)) for table in region.axes[1:]]
        indices = [[index for run in index_set.to_ranges() for index in run] for index_set in index_sets]
        if all(indices):
            listed.append((region.input_index, *indices))
    return sorted(listed)


def test_dilated_window_at_an_edge_skips_positions():
    text = make_spec("1x8x8", "{type: conv, filters: 1, kernel: 3, dilation: 2, padding: 2}")
    assert list_read_indices(text, (0, 1, 1)) == [(0, [0], [1, 3], [1, 3])]


def test_row_that_a_pool_drops_is_never_read():
    text = make_spec("1x5", "{type: max_pool, kernel: 2}", "{type: conv, filters: 1, kernel: 3, padding: 1}")
    assert list_read_indices(text, (0, 1)) == [(0, [0], [0, 1, 2, 3])]


def test_crossed_branches_give_a_cross():
    text = make_spec(
        "1x5x5",
        "{name: tall, type: conv, filters: 1, kernel: 3x1, padding: same}",
        "{type: conv, filters: 1, kernel: 1x3, padding: same, from: input}",
        "{type: add, from: [tall, prev]}",
    )
    assert list_read_indices(text, (0, 2, 2)) == [(0, [0], [1, 2, 3], [2]), (0, [0], [2], [1, 2, 3])]


def test_each_input_has_its_own_region():
    layers = [{"type": "depthwise_conv", "kernel": 1, "from": "b"}, {"type": "concat", "from": ["a", "prev"]}]
    text = {"layout": "channels_first", "inputs": {"a": [2, 6], "b": [3, 6]}, "layers": layers}
    assert list_read_indices(text, (1, 4)) == [(0, [1], [4])]
    assert list_read_indices(text, (4, 4)) == [(1, [2], [4])]


@pytest.mark.parametrize(
    ("layer", "channels", "positions"),
    [
        ("instance_norm", [2], [0, 1, 2, 3, 4]),
        ("{type: group_norm, groups: 2}", [0, 1, 2], [0, 1, 2, 3, 4]),
        ("layer_norm", [0, 1, 2, 3, 4, 5], [1]),
        ("softmax", [0, 1, 2, 3, 4, 5], [1]),
        ("batch_norm", [2], [1]),
        ("{type: lrn, size: 4}", [0, 1, 2, 3], [1]),
        ("{type: flip, axis: 2}", [2], [3]),
        ("{type: roll, axis: [1, 2], shift: [1, 2]}", [1], [4]),
        ("{type: tile, copies: [1, 1, 2]}", [2], [1]),
        ("{type: slice, axis: 2, start: 1, step: 2}", [2], [3]),
        ("{type: pad_axis, axis: 2, before: 3, mode: reflect}", [2], [2]),
        ("{type: pad, padding: 3, mode: circular}", [2], [3]),
        ("{type: upsample, scale: 2, mode: linear}", [2], [0, 1]),
        ("{type: max_pool, kernel: 2, stride: 1, dilation: 3}", [2], [1, 4]),
        ("{type: conv, filters: 3, kernel: 1, connections: [[0], [1], [5, 3]]}", [3, 5], [1]),
    ],
)
def test_region_of_channel_2_at_position_1(layer, channels, positions):
    assert list_read_indices(make_spec("6x5", layer), (2, 1)) == [(0, channels, positions)]


def test_windows_only_ignores_statistics_and_gates():
    layers = ["{name: a, type: conv, filters: 1, kernel: 3}", "instance_norm", "{type: global_avg_pool, keep_dims: on}"]
    text = make_spec("1x9", *layers, "{type: mul, from: [a, prev]}")
    assert list_read_indices(text, (0, 2), windows_only=True) == [(0, [0], [2, 3, 4])]
    assert list_read_indices(text, (0, 2)) == [(0, [0], list(range(9)))]


def test_region_through_an_opaque_layer_is_an_upper_bound():
    (region,) = RegionFinder(analyze_spec(make_spec("1x9", "{type: opaque, function: sort}"))).get_regions(1)
    assert not region.is_exact and region.axes[2].index_sets[0].to_ranges() == (range(9),)


def test_index_set_merges_evenly_spaced_indices():
    assert IndexSet(3, 0b1110010101).to_ranges() == (range(3, 8, 2), range(10, 13))


@pytest.mark.parametrize(
    ("layers", "overlap", "period"),
    [
        (["conv 1 3"], 2, 1),
        (["conv 1 3 p=1", "conv 1 5 p=2"], 6, 1),
        # Output 0 reads padding, so the first exact output is 1, and the previous tile must reach position 1.
        (["conv 1 3 s=2 p=1"], 2, 2),
        (["conv 1 3 s=2 p=1", "conv 1 3 s=2 p=1"], 4, 4),
        (["crop cropping=2", "conv 1 3 p=1"], 6, 1),
    ],
)
def test_tile_overlap_by_hand(layers, overlap, period):
    assert find_tiling(analyze_spec(make_spec("1x32", *layers))) == ((overlap,), (period,), False)


@pytest.mark.parametrize(
    "layer",
    [
        "{type: upsample, scale: 2, mode: linear, align_corners: true}",
        "{type: upsample, size: 64}",
        "{type: adaptive_avg_pool, size: 16}",
        "{type: conv, filters: 1, kernel: 3, padding: 1, padding_mode: circular}",
        "{type: pad, padding: 1, mode: circular}",
        "{type: slice, axis: 2, stop: 20}",
        "{type: flip, axis: 2}",
        "global_avg_pool",
    ],
)
def test_no_overlap_is_given_where_tiling_cannot_work(layer):
    assert find_tiling(analyze_spec(make_spec("1x32", "conv 1 3", layer))) is None


def test_tiling_reports_global_statistics():
    assert find_tiling(analyze_spec(make_spec("1x32", "conv 1 3", "instance_norm"))) == ((2,), (1,), True)


def run_last_layer(network, signal):
    network = network.with_inputs({"input": create_feature_map((1, len(signal)))})
    *_, result = execute_spec_network(network, {"input": signal[None]})
    return result.values[0]


@pytest.mark.parametrize("seed", range(60))
def test_two_overlapping_tiles_reproduce_the_whole_output(seed):
    tile_size = 700 + seed
    report = analyze_spec(draw_spec(seed, tile_size))
    tiling = find_tiling(report)
    start = tile_size - tiling.overlap[0] if tiling else tile_size
    if tiling:
        assert start % tiling.period[0] == 0
    signal = np.random.default_rng(seed).integers(1, 1000, start + tile_size).astype(float)
    whole, left, right = (run_last_layer(report.network, part) for part in (signal, signal[:tile_size], signal[start:]))
    is_covered = np.zeros(len(whole), bool)
    is_covered[: len(left)] |= np.isclose(whole[: len(left)], left, rtol=1e-4)
    is_covered[-len(right) :] |= np.isclose(whole[-len(right) :], right, rtol=1e-4)
    assert is_covered.all()


def test_size_is_followed_through_a_reshape_to_tokens_and_back():
    to_tokens = "{type: reshape, shape: [2, 48], layout: plain}"
    to_map = "{type: reshape, shape: [1, 2, 6, 8], with_batch: true}"
    assert get_last_field("2x8x10", "conv 2 3", to_tokens, "relu", to_map, "conv 1 3x1") == (5, 3)


def test_region_is_exact_again_after_flatten_and_dense():
    text = make_spec("1x5x5", "max_pool 2", "flatten", "dense 3")
    assert list_read_indices(text, (1,)) == [(0, [0], [0, 1, 2, 3], [0, 1, 2, 3])]
    assert not RegionFinder(analyze_spec(text)).get_regions(2)[0].is_exact


def test_branches_that_differ_on_one_axis_form_one_region():
    left, right = "{name: left, type: crop, cropping: [0, 4]}", "{type: crop, cropping: [4, 0], from: input}"
    assert list_read_indices(make_spec("1x9", left, right, "{type: add, from: [left, prev]}"), (0, 1)) == [
        (0, [0], [1, 5])
    ]


def test_assigned_range_no_longer_reads_the_first_input():
    layers = [{"type": "assign", "axis": 2, "start": 1, "step": 2, "from": ["a", "b"]}]
    report = analyze_spec({"layout": "channels_first", "inputs": {"a": [1, 4], "b": [1, 2]}, "layers": layers})
    region = RegionFinder(report).get_regions(2)[0]
    assert [index_set.to_ranges() for index_set in region.axes[2].index_sets] == [(range(1),), (), (range(2, 3),), ()]
