import gc
from html.parser import HTMLParser

import pytest
from support import run_cli, run_json

import cnncalc


def test_summary_prints_as_the_table():
    report = cnncalc.summary("small-cnn")
    assert f"{report}\n" == run_cli("params", "small-cnn").stdout and report.to_dict() == run_json(
        "params", "small-cnn"
    )
    assert {"load", "analyze", "summary", "memory"} <= set(dir(cnncalc))


def test_summary_takes_a_shape_vars_and_a_view():
    text = str(cnncalc.summary("resnet50", (3, 224, 224), classes=1000, units=True, columns="params,macs", depth=0))
    assert "25.6M" in text and "4.09G" in text and "output" not in text


def test_html_folds_and_keeps_names_as_text():
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    layers = [{"type": "pair", "name": "<script>"}]
    parser.feed(cnncalc.summary({"input": 3, "blocks": {"pair": ["relu", "tanh"]}, "layers": layers})._repr_html_())
    assert "details" in tags and "script" not in tags
    assert run_cli("params", "resnet18", "--format", "html").stdout == cnncalc.summary("resnet18")._repr_html_()


@pytest.mark.parametrize("is_enabled", [True, False])
def test_collector_state_is_restored(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        cnncalc.summary("lenet5")
        with pytest.raises(cnncalc.SpecError):
            cnncalc.load("no-such-network")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
