"""The redirection of imports that `diff --base` uses, for each way in which Python can find the working tree."""

import sys
from importlib import import_module
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest

from cnncalc.support.checkout import Checkout, redirect_imports


class EditableFinder:
    """Maps a package's name to its directory, as the finder of a setuptools editable install does."""

    def __init__(self, directory):
        self.directory = directory

    def find_spec(self, name, path=None, target=None):
        if name == "shop":
            return spec_from_file_location(name, self.directory / "__init__.py")
        return None


@pytest.fixture
def checkout(tmp_path):
    for tree, width, own_module in (("now", 9, "added"), ("base", 8, "removed")):
        package = tmp_path / tree / "src/shop"
        package.mkdir(parents=True)
        for name in ("__init__", "sizes", own_module):
            (package / f"{name}.py").write_text(f"WIDTH = {width}\n")
    yield Checkout(str((tmp_path / "now").resolve()), str((tmp_path / "base").resolve()))
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]


@pytest.mark.parametrize("method", ["path", "namespace", "finder"])
def test_modules_come_from_the_checkout_and_are_restored(checkout, monkeypatch, method):
    if method == "finder":
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder(Path("now/src/shop").absolute())])
    else:
        monkeypatch.syspath_prepend(Path("now/src").absolute())
    if method == "namespace":
        for path in Path().rglob("__init__.py"):
            path.unlink()
    current_module = import_module("shop.sizes")
    with redirect_imports(checkout):
        assert import_module("shop.sizes").WIDTH == import_module("shop.removed").WIDTH == 8
        with pytest.raises(ModuleNotFoundError):
            import_module("shop.added")
    assert import_module("shop.sizes") is current_module and import_module("shop.added").WIDTH == 9


def test_virtual_environment_in_the_working_tree_is_not_redirected(checkout, monkeypatch):
    site_packages = Path("now/.venv/lib/site-packages").absolute()
    site_packages.mkdir(parents=True)
    (site_packages / "shop_library.py").write_text("VERSION = 1\n")
    monkeypatch.syspath_prepend(site_packages)
    with redirect_imports(checkout):
        assert import_module("shop_library").VERSION == 1
