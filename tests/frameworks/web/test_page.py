"""The page of `explore`, in Chromium."""

import re
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from support import make_spec, run_cli, run_json

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def explore(page_opener):
    def open_page(*args, text=None, status=0, **settings):
        result = run_cli("explore", *args, "-o", "net.html", text=text)
        assert result.exit_code == status, result.output
        url = Path("net.html").resolve().as_uri()
        page = page_opener.open(url, url, **settings)
        page.wait_for_selector("#panel h2")
        return page

    return open_page


def select_item(page, name):
    page.evaluate("fragment => location.hash = fragment", urlencode({"layer": name}))
    expect(page.locator("#panel h2")).to_have_text(name)


def select_element(page, **indices):
    for axis, index in indices.items():
        page.fill(f"#{axis}", str(index))


def get_facts(page):
    return dict(zip(*(page.locator(f".facts {tag}").all_inner_texts() for tag in ("dt", "dd"))))


def get_canvas_point(page, selector, x_fraction, y_fraction):
    page.locator(selector).scroll_into_view_if_needed()
    bounds = page.locator(selector).bounding_box()
    return bounds["x"] + bounds["width"] * x_fraction, bounds["y"] + bounds["height"] * y_fraction


def read_cell_colors(page, selector, row_count, column_count):
    """Return the RGB color near the top left corner of each cell of a board, clear of its outline and its number."""
    script = """(canvas, [rows, columns]) => {
      const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const locate = (index, count, size) => Math.floor(((index + 0.2) * size) / count);
      return Array.from({ length: rows * columns }, (_, cell) => {
        const y = locate(Math.floor(cell / columns), rows, height);
        const offset = 4 * (y * width + locate(cell % columns, columns, width));
        return [...data.subarray(offset, offset + 3)];
      });
    }"""
    return np.reshape(page.eval_on_selector(selector, script, [row_count, column_count]), (row_count, column_count, 3))


def test_panels_have_the_numbers_of_the_json(explore):
    page = explore("resnet18")
    for layer in run_json("params", "resnet18")["layers"][::5]:
        select_item(page, layer["name"])
        facts = get_facts(page)
        assert (facts["parameters"], facts["MACs"]) == (f"{layer['params']:,}", f"{layer['macs']:,}")
        assert facts["output"] == "×".join(map(str, layer["output"]))
        assert facts["receptive field"] == "×".join(map(str, layer["receptive_field"] or ["global"]))


def test_collapsing_skips_and_keyboard_navigation(explore):
    page = explore("unet")
    page.click("#collapse")
    assert (page.locator(".row").count(), page.locator("#edges .skip").count()) == (11, 4)
    page.focus("#layers")
    for key in ("Home", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    facts = get_facts(page)
    assert facts["parameters"] == f"{(9 * 64 + 1) * 128 + (9 * 128 + 1) * 128:,}"
    assert (facts["input"], facts["output"]) == ("64×568×568", "128×280×280")
    for key, row_count in (("ArrowRight", 13), ("ArrowRight", 13), ("ArrowLeft", 13), ("ArrowLeft", 11)):
        page.keyboard.press(key)
        assert page.locator(".row").count() == row_count


def test_block_that_ends_in_a_reshape_shows_the_reshaped_output(explore):
    pytest.importorskip("torch")
    Path("patches.py").write_text(
        "from torch import nn\n"
        "class Embed(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.proj, self.act = nn.Conv2d(3, 8, 4, 4), nn.ReLU()\n"
        "    def forward(self, x):\n"
        "        return self.act(self.proj(x)).flatten(2).transpose(1, 2)\n"
        "net = nn.Sequential(Embed(), nn.Sequential(nn.Linear(8, 2), nn.ReLU()))\n"
    )
    page = explore("--torch", "patches.py:net", "--input", "3x12x12")
    select_item(page, "0")
    assert get_facts(page)["output"] == "9×8"
    select_item(page, "1")
    assert get_facts(page)["input"] == "9×8"


def test_search_counts_matches_and_moves_in_both_directions(explore):
    page = explore("resnet50")
    original = page.inner_text("#panel h2")
    page.keyboard.press("/")
    page.keyboard.type("skip/conv")
    for key, position in (("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", 4)):
        page.keyboard.press(key)
        assert page.inner_text("#match-count") == f"{position} of 4"
        expected = f"stage{position}/bottleneck1/skip/conv1"
        assert page.inner_text("#panel h2") == page.get_attribute("[aria-selected=true]", "title") == expected
        expect(page.locator("[aria-selected=true]")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    assert page.inner_text("#panel h2") == original


@pytest.mark.parametrize(("query", "expected"), [("branch3x3", "branch3x3"), ("5x5", "wide"), ("5×5", "wide")])
def test_search_treats_x_and_the_multiplication_sign_alike(explore, query, expected):
    page = explore(text=make_spec("1x9x9", "conv 1 1", "conv 1 3 name=branch3x3", "conv 1 5 name=wide"))
    page.fill("#search", query)
    assert page.inner_text("#panel h2") == expected


def test_join_links_to_its_sources_and_back_returns(explore):
    page = explore(text=make_spec("1x4x4", "relu name=a", "tanh name=b", "{type: add, from: [a, b], name: sum}"))
    page.click('.row[title="sum"]')
    assert page.locator("#sources a").all_inner_texts() == ["a", "b"]
    page.click("#sources a >> nth=0")
    assert page.locator("#consumers a").all_inner_texts() == ["b", "sum"]
    page.go_back()
    expect(page.locator("#panel h2")).to_have_text("sum")


def test_warnings_and_frozen_layers_are_marked(explore):
    page = explore(text=make_spec("1x4x4", "conv 1 1 trainable=false name=a", "relu name=b", "tanh from=a"))
    assert page.locator('.row[title="a"] .badge').all_inner_texts() == ["frozen"]
    assert page.locator('.row[title="b"] .badge').all_inner_texts() == ["warning"]


def test_bars_are_proportional_and_select_their_layers(explore):
    page = explore("lenet5")
    layers = run_json("params", "lenet5")["layers"]
    bars = page.locator("#bars figure").first.locator("g")
    heights = [float(bar.locator(".bar").get_attribute("height")) for bar in bars.all()][1:]
    assert heights == pytest.approx([layer["params"] and max(100 * layer["params"] / 48_120, 2) for layer in layers])
    bars.nth(4).click()
    assert page.inner_text("#panel h2") == layers[3]["name"] and page.locator("#bars .selected").count() == 3


def test_bars_of_2000_layers_are_binned_and_reach_the_largest(explore):
    page = explore(text=make_spec("2x8x8", *["conv 2 1"] * 1234, "conv 2 7 padding=3 name=big", *["conv 2 1"] * 765))
    chart = page.locator("#bars figure").first
    assert chart.locator("figcaption a").inner_text() == "big" and page.locator(".row").count() < 100
    tallest = chart.locator('.bar[height="100"]')
    assert tallest.bounding_box()["width"] > 4
    tallest.click()
    assert page.inner_text("#panel h2") == "big"
    chart.locator("svg").press("ArrowRight")
    assert page.inner_text("#panel h2") != "big"
    chart.locator("svg").press("Enter")
    assert page.inner_text("#panel h2") == "big"


def test_pointing_shows_the_value_and_the_receptive_field(explore):
    text = make_spec("1x16x16", "conv 2 3 padding=1", "{type: max_pool, kernel: 2, name: pool}")
    values = run_json("run", text=text)["layers"][1]["values"]
    page = explore(text=text)
    select_item(page, "pool")
    page.mouse.move(*get_canvas_point(page, "#output", 2.5 / 8, 0.5 / 8))
    pattern = r"Channel 0, row 0, column 2 is (\S+)\. It depends on rows 0 to 2 and columns 3 to 6 of input\."
    assert float(re.fullmatch(pattern, page.inner_text("#reading"))[1]) == pytest.approx(values[0][0][2], abs=1e-4)
    page.mouse.down()
    page.mouse.up()
    assert "rows 0 to 1 and columns 4 to 5" in page.inner_text("#window-text")
    page.locator("#output").press("ArrowDown")
    assert "It depends on rows 1 to 4 and columns 3 to 6" in page.inner_text("#reading")


def test_dilated_receptive_field_has_exact_positions(explore):
    page = explore(text=make_spec("1x6x6", "conv 1 3 dilation=2 padding=2", data=[[0] * 6] * 6))
    select_element(page, row=1, column=2)
    assert "It depends on rows 1, 3 and columns 0, 2, 4 of input." in page.inner_text("#reading")
    is_marked = read_cell_colors(page, "#field-0", 6, 6)[..., 0] > 50
    assert np.argwhere(is_marked).tolist() == [[row, column] for row in (1, 3) for column in (0, 2, 4)]


def test_depthwise_receptive_field_is_on_the_selected_channel(explore):
    page = explore(text=make_spec("3x5x5", "depthwise_conv 3"))
    select_element(page, channel=2)
    assert "It depends on channel 2, rows 0 to 2 and columns 0 to 2 of input." in page.inner_text("#reading")
    assert "Receptive field on input, channel 2" in page.inner_text(".boards")


def test_receptive_field_on_a_second_input(explore):
    page = explore(
        text="inputs: {left: 1x4x4, right: 1x6x6}\nlayers:\n"
        "  - {type: conv, filters: 1, kernel: 3, from: right, name: branch}\n"
        "  - {type: add, from: [left, branch], name: sum}\n"
    )
    assert "rows 0 to 2 and columns 0 to 2 of right." in page.inner_text("#reading")
    select_item(page, "sum")
    assert "row 0 and column 0 of left" in page.inner_text("#reading") and page.locator("[id^=field-]").count() == 2


def test_long_signal_has_its_own_positions(explore):
    np.save("signal.npy", np.arange(16_000, dtype=np.float32)[None])
    page = explore("--data", "signal.npy", text=make_spec("1x16000", "max_pool 101 stride=1"))
    select_element(page, position=15_899)
    assert "position 15899 is 15999. It depends on positions 15899 to 15999" in page.inner_text("#reading")


def test_nan_is_shown_as_nan(explore):
    np.save("data.npy", np.array([[[np.nan, 1], [2, 3]]], np.float32))
    page = explore("--data", "data.npy", text=make_spec("1x2x2", "max_pool 1"))
    assert "column 0 is NaN" in page.inner_text("#reading") and "1 NaN or infinite" in page.inner_text("#panel")
    select_element(page, row=1)
    assert read_cell_colors(page, "#output", 2, 2)[0, 0].tolist() == [0, 200, 83]


def test_stepping_and_playing_a_convolution(explore):
    weights = "[[[[1, 2], [3, 4]], [[0, 1], [1, 0]]]]"
    layer = f"{{type: conv, filters: 1, kernel: 2, padding: 1, stride: 2, weights: {weights}}}"
    text = make_spec("2x2x2", layer, data="[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]")
    page = explore(text=text)
    assert page.locator(".term").first.locator("td").all_inner_texts() == list("000112340004")
    assert page.locator(".term").first.locator("td.padding").count() == 3
    values = np.ravel(run_json("run", text=text)["layers"][0]["values"])
    for value, subtotals in zip(values, ((4, 0), (6, 6), (6, 7), (4, 0))):
        assert page.locator(".subtotal").all_inner_texts() == [f"sum {subtotal}" for subtotal in subtotals]
        assert page.inner_text(".arithmetic").endswith(f"= {value:g}")
        page.click("#step")
    page.click("#back")
    expect(page.locator("#reading")).to_contain_text("row 1, column 1")
    page.click("#play")
    expect(page.locator("#reading")).to_contain_text("row 0, column 1")
    page.click("#play")
    assert page.inner_text("#play") == "Play"


def test_stepping_a_pool(explore):
    page = explore("pooling")
    page.click("#step")
    assert page.inner_text(".arithmetic") == "max(2, 0, 1, 4) = 4"


@pytest.mark.parametrize(
    ("shape", "layer", "element"),
    [
        ("4x4x4", "conv_transpose 6 3 stride=2 padding=1 groups=2", {"channel": 4, "row": 3, "column": 2}),
        ("3x6x6", "separable_conv 4 3 multiplier=2", {"channel": 3, "row": 1, "column": 2}),
        ("2x4x5x6", "conv 3 2 padding=1", {"channel": 2, "slice": 4, "row": 1, "column": 2}),
        ("2x300", "conv 3 101 stride=7", {"channel": 1, "position": 20}),
        ("9x5x5", "conv 2 3 padding=2 dilation=2 padding_mode=reflect", {"channel": 1, "row": 0, "column": 4}),
        ("2x5x5", "avg_pool 3 stride=2 padding=1", {"channel": 1, "row": 0, "column": 2}),
    ],
)
def test_arithmetic_of_any_element_adds_up_to_the_executors_value(explore, shape, layer, element):
    text = make_spec(shape, layer)
    expected = np.array(run_json("run", text=text)["layers"][0]["values"])[tuple(element.values())]
    page = explore(text=text)
    select_element(page, **element)
    expression, result = page.inner_text(".arithmetic").replace("bias", "").split(" = ")
    addends, _, divisor = expression.partition(" / ")
    total = sum(float(addend.strip("( )")) for addend in addends.split(" + ")) / float(divisor or 1)
    assert [total, float(result)] == pytest.approx([expected, expected], abs=1e-3)


def test_volume_names_its_slice(explore):
    page = explore(text=make_spec("1x4x3x3", "conv 1 1"))
    select_element(page, slice=3)
    assert "slice 3 of 0 to 3" in page.inner_text(".boards")


def test_top_classes_are_in_the_header(explore):
    Path("labels.txt").write_text("cat\n<b>dog</b>\nbird\n")
    page = explore("--labels", "labels.txt", text=make_spec(3, "softmax", data=np.log([1, 7, 2]).tolist()))
    assert page.locator("#predictions li").all_inner_texts() == ["<b>dog</b> 70.0%", "bird 20.0%", "cat 10.0%"]


def test_large_network_stays_small_and_show_adds_every_channel(explore):
    pillow = pytest.importorskip("PIL.Image")
    pillow.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)).save("photo.jpg")
    layer = "stage4/bottleneck1/skip/conv1"
    assert run_cli("explore", "resnet50", "--data", "photo.jpg", "-o", "small.html").exit_code == 0
    assert Path("small.html").stat().st_size < 5_000_000
    page = explore("resnet50", "--data", "photo.jpg", "--show", layer)
    assert "Random values" in page.inner_text("#summary")
    before = page.evaluate("document.getElementById('output').toDataURL()")
    page.locator(".channels button[aria-pressed=false]").first.click()
    assert page.evaluate("document.getElementById('output').toDataURL()") != before
    assert "about" in page.inner_text("#reading")
    select_item(page, layer)
    page.click("#previous-channels")
    assert page.inner_text("#channel-page") == "2017 to 2048 of 2048"
    select_element(page, channel=2047)
    assert "1021 more channels" in page.inner_text("#arithmetic")


def test_error_is_shown_on_its_layer_with_its_fixes(explore):
    page = explore("unet", "--input", "1x100x100", status=1)
    (error,) = run_json("params", "unet", "--input", "1x100x100", status=1)["diagnostics"]
    assert page.get_attribute(".row.failed[aria-selected=true]", "title") == error["layer"]
    panel_text = page.inner_text("#panel")
    assert all(text in panel_text for text in (error["message"], *error["notes"], *error["help"].split("\n")))
    page.locator("#layers").press("End")
    assert "unknown" in page.inner_text("#panel")


def test_names_are_escaped(explore):
    name = "</script><img src=x onerror=alert(1)><!--$data"
    page = explore(text=make_spec(3, f"{{type: relu, name: '{name}'}}", name=f"'{name}'"))
    page.locator(".row").last.click()
    assert page.title() == page.inner_text("#panel h2") == name and not page.locator("img").count()


@pytest.mark.parametrize(("width", "height"), [(360, 700), (1280, 800)])
def test_selected_row_and_panel_are_both_in_the_window(explore, width, height):
    page = explore("resnet50", viewport={"width": width, "height": height}, color_scheme="dark")
    page.locator("#layers").press("End")
    expect(page.locator("[aria-selected=true]")).to_be_in_viewport(ratio=1)
    expect(page.locator(".facts")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
