import json
import re
from io import BytesIO
from itertools import combinations, pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from random_networks import generate_random_spec
from support import BUNDLED, analyze_spec, make_spec, run_cli

import cnncalc
from cnncalc.render.svg.graph import GraphBuilder
from cnncalc.render.svg.primitives import SKIP
from cnncalc.render.svg.structure import Skip

SVG = "{http://www.w3.org/2000/svg}"
PIXELS_PER_CM = 96 / 2.54
ADD, PROJECTED_ADD, CONCAT = Skip("add"), Skip("add", has_projection=True), Skip("concat")
CONV = "conv 4 3 padding=1"


def draw(*args, text=None):
    result = run_cli("draw", *args, text=text)
    assert result.exit_code == 0, result.output
    return ElementTree.fromstring(result.stdout)


def list_texts(root):
    return [element.text for element in root.iter(f"{SVG}text")]


def list_text_bounds(element, offset_x=0.0, offset_y=0.0):
    """Yield each text's left, top, right and bottom, with approximately Helvetica's character widths."""
    if transform := element.get("transform"):
        x, y = map(float, transform.removeprefix("translate(").removesuffix(")").split())
        offset_x, offset_y = offset_x + x, offset_y + y
    if element.tag == f"{SVG}text":
        size, x, y = (float(element.get(name)) for name in ("font-size", "x", "y"))
        width = size * sum(0.28 if character in " ,.:fijlrt" else 0.55 for character in element.text)
        left = offset_x + x - width * {"start": 0, "middle": 0.5, "end": 1}[element.get("text-anchor")]
        yield left, offset_y + y - 0.8 * size, left + width, offset_y + y + 0.2 * size
    for child in element:
        yield from list_text_bounds(child, offset_x, offset_y)


def assert_labels_are_inside_and_apart(root):
    width, height = map(float, root.get("viewBox").split()[2:])
    bounds = list(list_text_bounds(root))
    assert all(0 <= left < right <= width and 0 <= top < bottom <= height for left, top, right, bottom in bounds)
    assert not any(a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for a, b in combinations(bounds, 2))


def get_boxes(report):
    return {box.title: box for box in GraphBuilder(report, "channels_first").build_network(0)}


@pytest.mark.parametrize("options", [[], ["--depth", "2"], ["--style", "blocks"]])
@pytest.mark.parametrize("name", BUNDLED)
def test_labels_neither_overlap_nor_leave_the_figure(name, options):
    assert_labels_are_inside_and_apart(draw(name, *options))


@pytest.mark.parametrize("seed", range(40))
def test_labels_of_random_networks_neither_overlap_nor_leave_the_figure(seed):
    result = run_cli("draw", "--width", "12cm", text=json.dumps(generate_random_spec(seed, may_fail=True)))
    assert_labels_are_inside_and_apart(ElementTree.fromstring(result.stdout))


@pytest.mark.parametrize("style", ["sheets", "blocks"])
@pytest.mark.parametrize("name", BUNDLED)
def test_figure_of_12_cm_has_exact_width_and_7_pt_text_and_fits_a_page(name, style):
    root = draw(name, "--width", "12cm", "--style", style)
    assert float(root.get("width")) == pytest.approx(12 * PIXELS_PER_CM, abs=0.01)
    scale = float(root.get("width")) / float(root.get("viewBox").split()[2])
    assert min(float(text.get("font-size")) for text in root.iter(f"{SVG}text")) * scale * 72 / 96 >= 7
    assert float(root.get("height")) <= 22 * PIXELS_PER_CM
    assert_labels_are_inside_and_apart(root)


def test_too_narrow_width_is_refused_with_one_that_works():
    result = run_cli("draw", "resnet18", "--width", "2cm")
    assert result.exit_code == 2 and "7 pt" in result.stderr
    width = re.search(r"--width (\d+)", result.stderr)[1]
    assert draw("resnet18", "--width", width).get("width") == width


def test_pdf_and_png_have_the_requested_physical_width():
    pytest.importorskip("vl_convert")
    pillow = pytest.importorskip("PIL.Image")
    for name in ("a.pdf", "a.png"):
        assert run_cli("draw", "lenet5", "--width", "12cm", "-o", name).exit_code == 0
    points = float(re.search(rb"MediaBox \[0 0 ([\d.]+)", Path("a.pdf").read_bytes())[1])
    assert points / 72 * 2.54 == pytest.approx(12, abs=0.001)
    with pillow.open("a.png") as image:
        assert image.width / image.info["dpi"][0] * 2.54 == pytest.approx(12, abs=0.01)


def test_labels_show_operation_shape_and_parameters():
    assert {"conv", "6×6×4", "4 filters 3×3", "112 params", "111 params"} <= set(list_texts(draw("small-cnn")))


@pytest.mark.parametrize(
    ("name", "title", "skips", "repeat_count"),
    [
        ("vit-b16", "encoder", (ADD, ADD), 12),
        ("resnet18", "stage1", (ADD,), 2),
        ("resnet50", "stage3", (ADD,), 6),
        ("densenet121", "block3", (CONCAT,), 24),
        ("tcn", "level", (ADD,), 8),
        # Each of these has skips inside, but none that spans it.
        ("yolov8n", "c2f1", (), 1),
        ("mobilenet-v2", "stage3", (), 1),
        ("convnext-tiny", "stage2", (), 1),
        ("googlenet", "3a", (), 1),
    ],
)
def test_collapsed_block_shows_the_skips_of_its_repeated_unit(name, title, skips, repeat_count):
    box = get_boxes(cnncalc.analyze(cnncalc.load(name)))[title]
    assert (box.skips, box.repeat_count) == (skips, repeat_count)


@pytest.mark.parametrize(
    ("layers", "skips"),
    [
        (f"{CONV}, {{type: add, from: [input, prev]}}, relu", (ADD,)),
        (
            f"{CONV}, {CONV} name=a, {{type: conv, filters: 4, kernel: 1, from: input}}, add from=[a prev]",
            (PROJECTED_ADD,),
        ),
        (f"{CONV}, {CONV} name=a, {CONV} from=input, add from=[a prev]", ()),
        (f"{CONV}, {{type: add, from: [input, prev]}}, max_pool 2", ()),
        (f"{CONV} name=a, {CONV}, add from=[a prev]", ()),
        (f"{CONV}, {{type: mul, from: [input, prev]}}", ()),
    ],
)
def test_skip_is_drawn_only_if_it_spans_the_block(layers, skips):
    layers = layers.replace("add from=[a prev]", "{type: add, from: [a, prev]}")
    report = analyze_spec(make_spec("4x8x8", "{type: unit, name: b}", blocks=f"{{unit: [{layers}]}}"))
    assert get_boxes(report)["b"].skips == skips


def test_differences_of_the_first_repetition_are_named():
    details = get_boxes(cnncalc.analyze(cnncalc.load("resnet18")))["stage2"].details
    assert [detail.text for detail in details] == ["3×3, 3×3", "first: stride 2", "1×1 on skip 1"]


def test_parallel_layers_are_counted_and_not_listed_as_a_series():
    layers = "conv 2 1 name=a, conv 2 1 name=b, conv 2 3 padding=1 from=a, {type: concat, from: [b, prev]}"
    box = get_boxes(analyze_spec(make_spec("4x8x8", "{type: fire, name: f}", blocks=f"{{fire: [{layers}]}}")))["f"]
    assert [detail.text for detail in box.details] == ["3 convs"]


def test_only_equal_layers_are_merged():
    texts = list_texts(draw(text=make_spec("4x8x8", CONV, CONV, CONV, "conv 5 3 padding=1")))
    assert texts.count("conv") == 2 and "×3" in texts and f"{3 * (36 + 1) * 4} params" in texts


def test_merged_layers_show_the_last_output():
    texts = list_texts(draw(text=make_spec("4x8x8", "conv 4 3", "conv 4 3")))
    assert "4×4×4" in texts and "4×6×6" not in texts


def test_activation_is_not_merged_into_a_layer_that_a_skip_also_reads():
    texts = list_texts(draw(text=make_spec("4x8x8", f"{CONV} name=a", "relu", "{type: add, from: [a, prev]}")))
    assert "relu" in texts and "+ relu" not in texts


@pytest.mark.parametrize(("source", "expected"), [("prev", True), ("input", False)])
def test_block_is_densely_connected_only_if_each_concat_extends_the_last(source, expected):
    layers = [f"{CONV} name=a", "{type: concat, from: [input, a], name: j0}"]
    for index in (1, 2):
        first = {"prev": f"j{index - 1}", "input": "input"}[source]
        layers += [CONV, f"{{type: concat, from: [{first}, prev], name: j{index}}}"]
    layers.append("max_pool 2")
    box = get_boxes(
        analyze_spec(make_spec("4x8x8", "{type: unit, name: b}", blocks=f"{{unit: [{', '.join(layers)}]}}"))
    )["b"]
    assert ("densely connected" in [detail.text for detail in box.details]) == expected


def test_u_net_is_a_u_with_pooling_crops_and_concatenations():
    root = draw("unet", "--width", "12cm", "--no-legend")
    texts = list_texts(root)
    assert [texts.count(title) for title in ("max pool", "crop", "concat")] == [4, 4, 4]
    assert sum(path.get("fill") == SKIP for path in root.iter(f"{SVG}path")) == 2 * 4
    heights = {text.text.partition(":")[0]: float(text.get("y")) for text in root.iter(f"{SVG}text")}
    encoder = [heights[name] for name in ("enc1", "enc2", "enc3", "enc4", "bottom")]
    decoder = [heights[f"dec{level}"] for level in (1, 2, 3, 4)]
    assert encoder == sorted(set(encoder)) and decoder == sorted(set(decoder))


def test_each_edge_between_strips_has_two_connectors_with_one_number():
    numbers = [text for text in list_texts(draw("yolov8n", "--width", "12cm")) if text.isdecimal()]
    assert len(set(numbers)) > 3 and all(numbers.count(number) >= 2 for number in numbers)


def test_each_channel_of_a_small_feature_map_has_a_sheet():
    groups = draw("lenet5").iter(f"{SVG}g")
    assert [len(group) for group in groups if group.get("stroke-linejoin")][:5] == [1, 6, 6, 16, 16]


@pytest.mark.parametrize(
    ("name", "expected"), [("mobilenet-v2", "depthwise"), ("densenet121", "concatenate"), ("lenet5", "window")]
)
def test_characteristic_feature_is_named(name, expected):
    assert expected in list_texts(draw(name))


def test_padding_is_drawn_without_data():
    def count_outlines(layer):
        root = draw("--no-legend", text=make_spec("1x8x8", layer))
        return sum("stroke-dasharray" in rectangle.attrib for rectangle in root.iter(f"{SVG}rect"))

    assert (count_outlines("conv 1 3 padding=1"), count_outlines("conv 1 3")) == (1, 0)


def test_title_counts_and_legend_can_be_omitted():
    root = draw("vgg16", "--style", "blocks", "--width", "2in", "--no-title", "--no-counts", "--no-legend")
    assert root.get("width") == "192"
    assert not any(word in text for text in list_texts(root) for word in ("VGG", "param", "pooling", "scale"))


def list_grid_cells(root):
    """Return the fill and the text of each cell that has a value."""
    children = [child for group in root.iter(f"{SVG}g") for child in group]
    return [
        (rectangle.get("fill"), text.text)
        for rectangle, text in pairwise(children)
        if rectangle.tag == f"{SVG}rect" and text.tag == f"{SVG}text"
    ]


def test_window_and_its_result_have_one_color():
    cells = list_grid_cells(draw("pooling"))
    assert len(cells) == 2 * (16 + 4)
    for color, maximum in cells[16:20]:
        window = [int(value) for fill, value in cells[:16] if fill == color]
        assert len(window) == 4 and max(window) == int(maximum)


def test_value_grids_show_every_filter_the_biases_and_the_padding():
    weights = [[[[1, 1], [1, 1]]] * 3, [[[2, 2], [2, 2]]] * 3]
    layer = f"{{type: conv, filters: 2, kernel: 2, stride: 2, padding: 1, weights: {weights}, biases: [7, 9]}}"
    root = draw("--width", "12cm", text=make_spec("3x2x2", layer, data=[[[3, 4], [5, 6]]] * 3))
    padded = [0, 0, 0, 0, 0, 3, 4, 0, 0, 5, 6, 0, 0, 0, 0, 0]
    first, second = [*[1] * 12, 7, 16, 19, 22, 25], [*[2] * 12, 9, 27, 33, 39, 45]
    assert [int(value) for _, value in list_grid_cells(root)] == padded * 3 + first + second


@pytest.mark.parametrize(("name", "signature"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")])
def test_suffix_selects_the_format(name, signature):
    assert run_cli("draw", "lenet5", "-o", "a.jpg").exit_code == 2 and not Path("a.jpg").exists()
    pytest.importorskip("vl_convert")
    assert run_cli("draw", "lenet5", "-o", name).exit_code == 0 and Path(name).read_bytes().startswith(signature)


def test_failing_layer_is_marked():
    result = run_cli("draw", text=make_spec("3x8x8", "relu", "{type: max_pool, kernel: 9}", "relu"))
    assert result.exit_code == 1 and "fails" in list_texts(ElementTree.fromstring(result.stdout))


def test_names_are_escaped():
    text = make_spec("3x8x8", "{type: conv, filters: 1, kernel: 1, name: '=1+1|<b>&_%'}", name='"</svg>\\x01"')
    assert "=1+1|<b>&_%" in "".join(list_texts(draw(text=text))).replace(" ", "")


@pytest.mark.parametrize("target", ["net.svg", "link.svg", "./net.svg"])
def test_input_file_is_never_overwritten(target):
    Path("net.svg").write_text(text := make_spec(3, "relu"))
    Path("link.svg").symlink_to("net.svg")
    assert run_cli("draw", "net.svg", "-o", target).exit_code == 2 and Path("net.svg").read_text() == text


def test_output_file_is_replaced_atomically(monkeypatch):
    def raise_disk_full(*args):
        raise OSError(28, "No space left on device")

    Path("old.svg").write_text("old")
    assert run_cli("draw", "-o", "old.svg", text="layers: [").exit_code == 1
    monkeypatch.setattr("os.replace", raise_disk_full)
    assert "No space left" in run_cli("draw", "small-cnn", "-o", "old.svg").stderr
    assert Path("old.svg").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["net.yaml", "old.svg"]


def test_contact_sheet_draws_chinese_names_as_glyphs():
    pillow, fonts = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageFont")
    try:
        fonts.truetype("NotoSansCJK-Regular.ttc")
    except OSError:
        pytest.skip("the Noto CJK fonts are not installed")

    def render_title(name):
        assert run_cli("run", "--save", "maps.png", text=make_spec("1x4x4", "relu", name=name)).exit_code == 0
        return np.asarray(pillow.open(BytesIO(Path("maps.png").read_bytes())).convert("L"))[:38] < 128

    # Two glyphs of 16 pixels follow the margin of 20. Their escapes would be three times as wide.
    title = render_title("卷积")
    assert 45 < np.flatnonzero(title.any(axis=0))[-1] < 55 and (title != render_title("池化")).any()
